package sandbox

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"time"

	"box/sandbox/internal/state/boxes"
	"box/sandbox/internal/supervisor"
	"box/sandbox/internal/wire"
)

// ErrNoBox is in the error for a box that does not exist, or whose time to live has ended.
var ErrNoBox = boxes.ErrUnknown

// Labels returns what the box's maker stored with it.
func (b *Box) Labels() map[string]string { return maps.Clone(b.stored.Labels) }

// Amend replaces the box's labels, and gives it a time to live from now on, or with zero none.
func (b *Box) Amend(labels map[string]string, ttl time.Duration) error {
	expires, err := expiryAfter(ttl)
	if err != nil {
		return err
	}
	return b.locked(func(stored *boxes.Box) error {
		stored.Labels = labels
		return stored.SaveWithExpiry(expires)
	})
}

// Freeze holds the box's processes still until Thaw. New commands still run, and timeouts go on.
func (b *Box) Freeze() error { return b.tell(supervisor.Freeze) }

// Thaw continues the box's processes.
func (b *Box) Thaw() error { return b.tell(supervisor.Thaw) }

func (b *Box) tell(what supervisor.Control) error {
	status, hangUp := control(b.stored, what, "")
	if hangUp(); status != nil && status.Protocol < supervisor.TakesFreeze {
		return fmt.Errorf("an earlier release of box is still running box %s, and lacks this call", b.Name())
	}
	return nil
}

// Usage is what a box's processes use.
type Usage struct {
	// CPU is the time so far, since the box last started. Memory counts a page once for each process that has it.
	CPU          time.Duration
	Memory, Disk int64
}

// Usage is zero for a box that is stopped.
func (b *Box) Usage() Usage {
	status, hangUp := control(b.stored, supervisor.Measure, "")
	if hangUp(); status == nil {
		return Usage{}
	}
	return Usage(status.Usage)
}

// Dial connects to a TCP server on the box's loopback.
func (b *Box) Dial(port uint16) (net.Conn, error) {
	closed := fmt.Errorf("box %s has no server on port %d", b.Name(), port)
	client := supervisor.Dial(b.stored.Dir())
	if client == nil {
		return nil, closed
	}
	defer client.Leave()
	ours, theirs, err := wire.Pair()
	if err != nil {
		return nil, err
	}
	defer ours.Close()
	client.Send(supervisor.Order{Control: supervisor.Connect, Port: port}, theirs)
	_ = theirs.Close()
	// The socket is sent before the answer, so none comes after it.
	if status := (<-client.Reports).Status; status == nil || status.Failure != "" || status.Protocol < supervisor.TakesFreeze {
		return nil, closed
	}
	_, attached, err := wire.Receive(ours, make([]byte, 1))
	socket := attached.One()
	if socket == nil {
		return nil, errors.Join(closed, err)
	}
	defer socket.Close()
	return net.FileConn(socket)
}

package supervisor

import (
	"bytes"
	"encoding/gob"
	"encoding/json"
	"fmt"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/jail/helper"
	"box/sandbox/internal/jail/idmap"
	"box/sandbox/internal/jail/pid1"
	"box/sandbox/internal/wire"
)

// Client is the caller's handle on a supervisor.
type Client struct {
	// Reports closes when the supervisor is gone, or has hung up.
	Reports <-chan Report

	// pid is 0 unless the supervisor is this process's child.
	pid  int
	link *wire.Link
	mu   sync.Mutex
	// orders is nil after Renew.
	orders *gob.Encoder
	unsent *bytes.Buffer
}

func newClient(socket *os.File, pid int) *Client {
	c := &Client{link: &wire.Link{Socket: socket}, pid: pid, unsent: &bytes.Buffer{}}
	if c.orders = gob.NewEncoder(c.unsent); pid == 0 {
		c.listen()
	}
	return c
}

func (c *Client) listen() {
	if c.Reports == nil {
		c.Reports = receive[Report](json.NewDecoder(c.link.Socket))
	}
}

// MapIDs gives a new supervisor the caller's ids, and those of its image.
func (c *Client) MapIDs(image idmap.Owners) error {
	defer c.listen()
	return helper.MapIDs(c.pid, c.link.Socket, image)
}

// Start starts a supervisor, which then waits for MapIDs and its Setup.
func Start(outlasts bool) (*Client, error) {
	if !outlasts {
		if pid, socket := pid1.TakeEarlySupervisor(); socket != nil {
			return newClient(socket, pid), nil
		}
	}
	pid, socket, err := helper.StartAlone(pid1.SupervisorName, outlasts)
	if err != nil {
		return nil, err
	}
	return newClient(socket, pid), nil
}

// Dial returns nil if no supervisor listens in a folder.
func Dial(home string) *Client {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	if atSocket(home, func(path string) error { return unix.Connect(fd, &unix.SockaddrUnix{Name: path}) }) != nil || unix.SetNonblock(fd, true) != nil {
		_ = unix.Close(fd)
		return nil
	}
	return newClient(os.NewFile(uintptr(fd), "supervisor"), 0)
}

// atSocket gives the socket in a folder a path that is short enough for an address.
func atSocket(home string, use func(path string) error) error {
	dir, err := unix.Open(home, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	return use(fmt.Sprintf("/proc/self/fd/%d/socket", dir))
}

// Send sends the parts of a Setup, and then Orders. A supervisor that is gone shows in Reports, not here.
func (c *Client) Send(message any, attached ...*os.File) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.orders == nil {
		return
	}
	if c.orders.Encode(message) == nil {
		_ = wire.Send(c.link.Socket, c.unsent.Bytes(), attached...)
	}
	*c.unsent = bytes.Buffer{}
}

// Renew returns the connection for another command. What is still sent through c, such as a late signal, is dropped.
func (c *Client) Renew() *Client {
	c.Send(Order{Done: true}) // guard: a kept connection's outputs are drained
	c.mu.Lock()
	defer c.mu.Unlock()
	next := &Client{Reports: c.Reports, pid: c.pid, link: c.link, orders: c.orders, unsent: c.unsent}
	c.orders = nil // guard: a late signal reaches no other command
	return next
}

// Control returns nil if the supervisor is gone.
func (c *Client) Control(order Order) *BoxStatus {
	c.Send(order)
	return (<-c.Reports).Status
}

// Close ends a command that is still going, and waits until the supervisor has done with this connection.
func (c *Client) Close() (leftBehind []string) {
	c.link.CloseWrite()
	c.listen()
	for report := range c.Reports {
		leftBehind = append(leftBehind, report.LeftBehind...)
	}
	helper.Reap(c.pid)
	_ = c.link.Close()
	return leftBehind
}

// Leave hangs up on a supervisor that goes on.
func (c *Client) Leave() {
	_ = c.link.Close()
	go func() {
		for range c.Reports {
		}
		helper.Reap(c.pid)
	}()
}

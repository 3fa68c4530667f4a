package supervisor

import (
	"bytes"
	"encoding/gob"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/jail/pid1"
	"box/sandbox/internal/wire"
)

// Client is the caller's handle on a supervisor.
type Client struct {
	// Reports closes when the supervisor is gone, or has hung up.
	Reports <-chan Report

	// pid is 0 unless the supervisor is this process's child.
	pid    int
	link   *wire.Link
	mu     sync.Mutex
	orders *gob.Encoder
	unsent bytes.Buffer
}

func newClient(socket *os.File, pid int) *Client {
	c := &Client{link: &wire.Link{Socket: socket}, pid: pid, Reports: receive[Report](json.NewDecoder(socket))}
	c.orders = gob.NewEncoder(&c.unsent)
	return c
}

// Start starts a supervisor, which then waits for its opening. It writes to stderr
// only if it crashes, and one that may outlast the caller must not hold that open.
func Start(outlasts bool) (*Client, error) {
	if !outlasts {
		if pid, socket := pid1.TakeEarlySupervisor(); socket != nil {
			return newClient(socket, pid), nil
		}
	}
	ours, theirs, err := wire.Pair()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	const closed = ^uintptr(0)
	files := []uintptr{closed, closed, uintptr(unix.Stderr), theirs.Fd()}
	if outlasts {
		files[2] = closed
	}
	pid, err := syscall.ForkExec("/proc/self/exe", []string{pid1.SupervisorName}, &syscall.ProcAttr{
		Dir: "/", Files: files, Env: pid1.SupervisorEnv,
		// In its own session, the supervisor gets no signal from the terminal.
		Sys: &syscall.SysProcAttr{Setsid: true},
	})
	if err != nil {
		_ = ours.Close()
		return nil, fmt.Errorf("start box's supervisor process: %w", err)
	}
	return newClient(ours, pid), nil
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

// Send sends an Opening or an Order. A supervisor that is gone shows in Reports, not here.
func (c *Client) Send(message any, attached ...*os.File) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.orders.Encode(message) == nil {
		_ = wire.Send(c.link.Socket, c.unsent.Bytes(), attached...)
	}
	c.unsent = bytes.Buffer{}
}

// Control returns nil if the supervisor is gone.
func (c *Client) Control(control Control, layer string) *BoxStatus {
	c.Send(Order{Control: control, Layer: layer})
	return (<-c.Reports).Status
}

// Close ends a command that is still going, and waits until the supervisor has done with this connection.
func (c *Client) Close() {
	c.link.CloseWrite()
	for range c.Reports {
	}
	c.reap()
	_ = c.link.Socket.Close()
}

// Leave hangs up on a supervisor that goes on.
func (c *Client) Leave() {
	_ = c.link.Socket.Close()
	go func() {
		for range c.Reports {
		}
		c.reap()
	}()
}

func (c *Client) reap() {
	for c.pid != 0 {
		if _, err := unix.Wait4(c.pid, nil, 0, nil); !errors.Is(err, unix.EINTR) {
			return
		}
	}
}

package keeper

import (
	"bufio"
	"encoding/gob"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/pid1"
)

// Client is the caller's handle on a keeper.
type Client struct {
	// Reports closes when the keeper is gone.
	Reports <-chan Report

	pid    int
	socket *os.File
	mu     sync.Mutex
	orders *gob.Encoder
	unsent *bufio.Writer
}

// Start starts a keeper, which then waits for its plan. Any file may be nil.
func Start(stdio [3]*os.File, terminal *os.File) (*Client, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, fmt.Errorf("create the keeper's socket: %w", err)
	}
	defer unix.Close(pair[1])
	c := &Client{socket: os.NewFile(uintptr(pair[0]), "keeper")}
	const closed = ^uintptr(0)
	files := []uintptr{closed, closed, uintptr(unix.Stderr), uintptr(pair[1]), stdio[0].Fd(), stdio[1].Fd(), stdio[2].Fd(), terminal.Fd()}
	// The keeper writes to stderr only if it crashes. One with no streams may
	// outlive the caller, and must not hold theirs open.
	if stdio[1] == nil {
		files[2] = closed
	}
	c.pid, err = syscall.ForkExec("/proc/self/exe", []string{"box-keeper"}, &syscall.ProcAttr{
		Dir: "/", Files: files, Env: append([]string{"GOMAXPROCS=2"}, pid1.KeeperEnv...),
		// In its own session, the keeper gets no signal from the terminal.
		Sys: &syscall.SysProcAttr{Setsid: true},
	})
	if err != nil {
		_ = c.socket.Close()
		return nil, fmt.Errorf("start box's keeper process: %w", err)
	}
	c.unsent = bufio.NewWriter(c.socket)
	c.orders = gob.NewEncoder(c.unsent)
	c.Reports = receive[Report](json.NewDecoder(c.socket))
	return c, nil
}

// receive delivers a stream of messages, and closes the channel at its end.
func receive[T any](decoder interface{ Decode(any) error }) <-chan T {
	messages := make(chan T)
	go func() {
		defer close(messages)
		for {
			var message T
			if decoder.Decode(&message) != nil {
				return
			}
			messages <- message
		}
	}()
	return messages
}

// Send gives an order. A keeper that is gone shows in Reports, not here.
func (c *Client) Send(order Order) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.orders.Encode(order) == nil {
		_ = c.unsent.Flush()
	}
}

// Close ends the run if it is still going, and waits until the keeper is gone.
func (c *Client) Close() {
	_ = unix.Shutdown(int(c.socket.Fd()), unix.SHUT_WR)
	for range c.Reports {
	}
	for {
		if _, err := unix.Wait4(c.pid, nil, 0, nil); !errors.Is(err, unix.EINTR) {
			break
		}
	}
	_ = c.socket.Close()
}

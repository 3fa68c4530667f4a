package supervisor

import (
	"io"
	"os"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/wire"
)

// link is a stream socket that also carries descriptors.
type link struct {
	socket interface {
		syscall.Conn
		io.WriteCloser
	}

	mu       sync.Mutex
	received []*os.File
}

func newPair() (ours *link, theirs *os.File, err error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, nil, err
	}
	return &link{socket: os.NewFile(uintptr(pair[0]), "supervisor")}, os.NewFile(uintptr(pair[1]), "caller"), nil
}

// Read keeps the descriptors that come with the bytes, for take.
func (l *link) Read(into []byte) (int, error) {
	n, attached, err := wire.Receive(l.socket, into)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.received = append(l.received, attached.Files...)
	return n, err
}

// take returns the next n descriptors, or fewer if they were lost.
func (l *link) take(n int) []*os.File {
	l.mu.Lock()
	defer l.mu.Unlock()
	n = min(n, len(l.received))
	files := l.received[:n:n]
	l.received = l.received[n:]
	return files
}

func (l *link) closeWrite() {
	if raw, err := l.socket.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _ = unix.Shutdown(int(fd), unix.SHUT_WR) })
	}
}

func closeAll(files []*os.File) {
	for _, file := range files {
		_ = file.Close()
	}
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

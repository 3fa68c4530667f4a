package wire

import (
	"context"
	"fmt"
	"io"
	"os"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// Socket is a Unix stream socket.
type Socket interface {
	syscall.Conn
	io.ReadWriteCloser
}

// Pair returns two connected sockets.
func Pair() (ours, theirs *os.File, err error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, nil, fmt.Errorf("create a socket: %w", err)
	}
	return os.NewFile(uintptr(pair[0]), "ours"), os.NewFile(uintptr(pair[1]), "theirs"), nil
}

// Link reads a socket for a decoder, and keeps the descriptors that come with the bytes.
type Link struct {
	Socket

	mu       sync.Mutex
	received []*os.File
}

func (l *Link) Read(into []byte) (int, error) {
	n, attached, err := Receive(l.Socket, into)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.received = append(l.received, attached.Files...)
	return n, err
}

// Take returns the next n descriptors, or fewer if they were lost.
func (l *Link) Take(n int) []*os.File {
	l.mu.Lock()
	defer l.mu.Unlock()
	n = min(max(n, 0), len(l.received))
	files := l.received[:n:n]
	l.received = l.received[n:]
	return files
}

// CloseWrite shows the other side the end of the stream.
func (l *Link) CloseWrite() {
	Control(l.Socket, func(fd int) { _ = unix.Shutdown(fd, unix.SHUT_WR) })
}

// Control lends out a socket's descriptor. It does nothing with a socket that is closed.
func Control(socket syscall.Conn, use func(fd int)) {
	if raw, err := socket.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { use(int(fd)) })
	}
}

// CloseAll is for files that were only passed on.
func CloseAll(files []*os.File) {
	for _, file := range files {
		_ = file.Close()
	}
}

// CloseWith closes something when ctx ends, unless the result is called first.
func CloseWith(ctx context.Context, c io.Closer) (closeNow func()) {
	stop := context.AfterFunc(ctx, func() { _ = c.Close() })
	return func() {
		stop()
		_ = c.Close()
	}
}

package supervisor

import (
	"errors"
	"io"
	"os"
	"runtime"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// maxAttached is more descriptors than any message has.
const maxAttached = 16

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
func (l *link) Read(into []byte) (n int, err error) {
	raw, err := l.socket.SyscallConn()
	if err != nil {
		return 0, err
	}
	control := make([]byte, unix.CmsgSpace(4*maxAttached))
	var controlLength int
	closed := raw.Read(func(fd uintptr) bool {
		n, controlLength, _, _, err = unix.Recvmsg(int(fd), into, control, unix.MSG_CMSG_CLOEXEC)
		return !errors.Is(err, unix.EAGAIN)
	})
	if closed != nil || err != nil || n == 0 {
		return 0, io.EOF
	}
	messages, _ := unix.ParseSocketControlMessage(control[:controlLength]) // the kernel wrote them
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, message := range messages {
		fds, _ := unix.ParseUnixRights(&message)
		for _, fd := range fds {
			l.received = append(l.received, os.NewFile(uintptr(fd), "stream"))
		}
	}
	return n, nil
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

func (l *link) write(data []byte, files []*os.File) error {
	raw, err := l.socket.SyscallConn()
	if err != nil {
		return err
	}
	var rights []byte
	if len(files) > 0 {
		fds := make([]int, len(files))
		for i, file := range files {
			fds[i] = int(file.Fd())
		}
		rights = unix.UnixRights(fds...)
	}
	defer runtime.KeepAlive(files)
	for len(data) > 0 && err == nil {
		var n int
		closed := raw.Write(func(fd uintptr) bool {
			n, err = unix.SendmsgN(int(fd), data, rights, nil, unix.MSG_NOSIGNAL)
			return !errors.Is(err, unix.EAGAIN)
		})
		data, rights, err = data[max(n, 0):], nil, errors.Join(closed, err)
	}
	return err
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

// Package wire passes bytes and descriptors between box's processes, over Unix sockets.
package wire

import (
	"cmp"
	"errors"
	"io"
	"os"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

// MostFiles is more descriptors than any message to a Go process has.
const MostFiles = 16

// Send attaches the files to the first byte, and waits while the socket is full.
func Send(socket syscall.Conn, data []byte, files ...*os.File) error {
	return send(socket, data, files, true)
}

// TrySend fails with EAGAIN where Send would wait.
func TrySend(socket syscall.Conn, data []byte) error { return send(socket, data, nil, false) }

func send(socket syscall.Conn, data []byte, files []*os.File, wait bool) error {
	raw, err := socket.SyscallConn()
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
			return !wait || !errors.Is(err, unix.EAGAIN)
		})
		data, rights, err = data[max(n, 0):], nil, cmp.Or(closed, err)
	}
	return err
}

// Attached is what came with some bytes.
type Attached struct {
	Files []*os.File
	// Sender is a pid in the receiver's namespace. It is 0 unless the socket has SO_PASSCRED.
	Sender int
}

// Receive waits for some bytes, or for one packet. Every failure is io.EOF, since the peer is then as good as gone.
func Receive(socket syscall.Conn, into []byte) (n int, attached Attached, err error) {
	raw, err := socket.SyscallConn()
	if err != nil {
		return 0, attached, io.EOF
	}
	control, length := make([]byte, unix.CmsgSpace(4*MostFiles)+unix.CmsgSpace(unix.SizeofUcred)), 0
	closed := raw.Read(func(fd uintptr) bool {
		n, length, _, _, err = unix.Recvmsg(int(fd), into, control, unix.MSG_CMSG_CLOEXEC)
		// A peer that ends with a packet unread resets the socket. That is reported once, ahead of its last packets.
		if errors.Is(err, unix.ECONNRESET) { // guard: a reset loses no packet
			n, length, _, _, err = unix.Recvmsg(int(fd), into, control, unix.MSG_CMSG_CLOEXEC)
		}
		return !errors.Is(err, unix.EAGAIN)
	})
	if closed != nil || err != nil || n == 0 {
		return 0, attached, io.EOF
	}
	messages, _ := unix.ParseSocketControlMessage(control[:length]) // the kernel wrote them
	for _, message := range messages {
		fds, _ := unix.ParseUnixRights(&message) // another kind has none
		for _, fd := range fds {
			attached.Files = append(attached.Files, os.NewFile(uintptr(fd), "received"))
		}
		if credentials, err := unix.ParseUnixCredentials(&message); err == nil {
			attached.Sender = int(credentials.Pid)
		}
	}
	return n, attached, nil
}

// One returns the first file, or nil, and closes any others.
func (a Attached) One() *os.File {
	if len(a.Files) == 0 {
		return nil
	}
	for _, extra := range a.Files[1:] {
		_ = extra.Close()
	}
	return a.Files[0]
}

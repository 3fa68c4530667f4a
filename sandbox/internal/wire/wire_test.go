package wire

import (
	"errors"
	"io"
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

func pair(t *testing.T, kind int) (a, b *os.File) {
	fds, err := unix.Socketpair(unix.AF_UNIX, kind|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		t.Fatal(err)
	}
	a, b = os.NewFile(uintptr(fds[0]), "a"), os.NewFile(uintptr(fds[1]), "b")
	t.Cleanup(func() { _, _ = a.Close(), b.Close() })
	return a, b
}

func TestALongMessageCarriesItsFilesOnce(t *testing.T) {
	a, b := pair(t, unix.SOCK_STREAM)
	const size = 4 << 20
	go func() { _, _ = Send(a, make([]byte, size), os.Stderr, os.Stderr), a.Close() }()
	bytes, files := 0, 0
	for into := make([]byte, 1<<16); ; {
		n, attached, err := Receive(b, into)
		if errors.Is(err, io.EOF) {
			break
		}
		bytes, files = bytes+n, files+len(attached.Files)
	}
	if bytes != size || files != 2 {
		t.Errorf("got %d bytes and %d files", bytes, files)
	}
}

func TestTrySendDoesNotWait(t *testing.T) {
	a, _ := pair(t, unix.SOCK_STREAM)
	if err := TrySend(a, make([]byte, 16<<20)); !errors.Is(err, unix.EAGAIN) {
		t.Errorf("a full socket gives %v", err)
	}
}

func TestLastMessageOutlastsAReset(t *testing.T) {
	for _, kind := range []int{unix.SOCK_STREAM, unix.SOCK_SEQPACKET} {
		a, b := pair(t, kind)
		if err := errors.Join(Send(a, []byte("unread")), Send(b, []byte("last")), b.Close()); err != nil {
			t.Fatal(err)
		}
		into := make([]byte, 16)
		if n, _, err := Receive(a, into); string(into[:n]) != "last" {
			t.Errorf("the last message is lost on a socket of type %d: %v", kind, err)
		}
		if _, _, err := Receive(a, into); !errors.Is(err, io.EOF) {
			t.Errorf("the end of a socket of type %d gives %v", kind, err)
		}
	}
}

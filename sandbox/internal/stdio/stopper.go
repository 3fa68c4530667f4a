package stdio

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"
)

// stopper interrupts waits on the caller's descriptors. Go's own deadlines would need those
// to be non-blocking, which would affect every process that shares them.
type stopper struct{ fd int }

func newStopper() (*stopper, error) {
	fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
	return &stopper{fd}, err
}

func (s *stopper) signal() { _, _ = unix.Write(s.fd, []byte{1, 0, 0, 0, 0, 0, 0, 1}) }

func (s *stopper) close() { _ = unix.Close(s.fd) }

// await reports true when fd is ready, and false when stopped.
func (s *stopper) await(fd int, events int16) bool { return s.poll(fd, events, -1) }

// sleep reports false when stopped.
func (s *stopper) sleep(d time.Duration) bool { return s.poll(-1, 0, int(d.Milliseconds())) }

// wait returns when stopped.
func (s *stopper) wait() { s.poll(-1, 0, -1) }

func (s *stopper) poll(fd int, events int16, milliseconds int) bool {
	watched := []unix.PollFd{{Fd: int32(s.fd), Events: unix.POLLIN}, {Fd: int32(fd), Events: events}}
	for {
		if _, err := unix.Poll(watched, milliseconds); !errors.Is(err, unix.EINTR) {
			return err == nil && watched[0].Revents == 0
		}
	}
}

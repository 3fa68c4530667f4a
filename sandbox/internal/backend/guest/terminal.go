package guest

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// resizePause is the time between checks of a terminal's size. No SIGWINCH reaches the supervisor.
const resizePause = 50 * time.Millisecond

// takeTerminal returns the settings for the guest's pty, and makes the host's pass bytes through unchanged.
// EXTPROC does that for input whatever the ICANON bit says, so showMode can use that bit.
func takeTerminal(fd int) ([]byte, error) {
	modes, err := unix.IoctlGetTermios(fd, unix.TCGETS)
	if err != nil {
		return nil, err
	}
	settings, _ := binary.Append(sizeOf(fd), binary.NativeEndian, modes) // its size is fixed
	modes.Iflag, modes.Oflag, modes.Lflag = 0, 0, modes.Lflag&unix.ICANON|unix.EXTPROC
	return settings, unix.IoctlSetTermios(fd, unix.TCSETS, modes)
}

func sizeOf(fd int) []byte {
	size, _ := unix.IoctlGetWinsize(fd, unix.TIOCGWINSZ) // after a failure it is zero
	encoded, _ := binary.Append(nil, binary.NativeEndian, size)
	return encoded
}

// showMode copies the guest's ICANON bit, by which the caller tells a full-screen program from one that reads lines.
func (c *channel) showMode(flags uint32) {
	if modes, err := unix.IoctlGetTermios(int(c.file.Fd()), unix.TCGETS); err == nil && (modes.Lflag^flags)&unix.ICANON != 0 {
		modes.Lflag ^= unix.ICANON
		_ = unix.IoctlSetTermios(int(c.file.Fd()), unix.TCSETS, modes)
	}
}

func (c *channel) sendKeys() {
	fd, buffer := int(c.file.Fd()), make([]byte, 4096)
	var keys, size []byte
	for open := true; open; {
		if len(keys) == 0 {
			_ = c.file.SetReadDeadline(time.Now().Add(resizePause))
			n, err := c.file.Read(buffer)
			modes, hungUp := unix.IoctlGetTermios(fd, unix.TCGETS)
			if keys = buffer[:n]; hungUp != nil || c.closed.Load() {
				return
			} else if errors.Is(err, io.EOF) {
				keys = []byte{modes.Cc[unix.VEOF]} // EXTPROC turns that key into an empty read
			} else if err != nil && !os.IsTimeout(err) {
				return
			}
		}
		if now := sizeOf(fd); !bytes.Equal(now, size) {
			size = now
			c.send(frame{kind: frameResize, channel: c.id, payload: size})
		}
		if len(keys) > 0 {
			var taken int
			if taken, open = c.offer(keys); taken == 0 {
				time.Sleep(resizePause) // the guest's pty is full
			}
			keys = keys[taken:]
		}
	}
}

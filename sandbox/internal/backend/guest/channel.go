package guest

import (
	"cmp"
	"errors"
	"io"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"box/sandbox/internal/wire"
)

// channel copies between one of the host's descriptors and its counterpart in the guest.
type channel struct {
	*tunnel
	id, kind uint32
	file     *os.File
	info     os.FileInfo
	// data and acks close when the guest closes the channel. done closes once all was dealt with.
	data          chan frame
	acks          chan uint32
	flushed, done chan struct{}
	closed        atomic.Bool
}

// newChannel works on a copy of the descriptor. The caller must start run, after the guest was sent the frameOpen.
func (t *tunnel) newChannel(kind uint32, original *os.File) (*channel, error) {
	info, err := original.Stat()
	fd, dupErr := unix.FcntlInt(original.Fd(), unix.F_DUPFD_CLOEXEC, 3)
	if err = cmp.Or(err, dupErr); err != nil {
		return nil, err
	}
	_ = unix.SetNonblock(fd, true) // so that a deadline can end a read
	c := &channel{
		tunnel: t, kind: kind, file: os.NewFile(uintptr(fd), "channel"), info: info,
		data: make(chan frame, 1), acks: make(chan uint32, 1), flushed: make(chan struct{}, 1), done: make(chan struct{}),
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.lastID++; t.channels == nil {
		c.end()
	} else {
		c.id, t.channels[t.lastID] = t.lastID, c
	}
	return c, nil
}

func (c *channel) end() {
	c.closed.Store(true)
	close(c.data)
	close(c.acks)
	_ = c.file.SetReadDeadline(time.Unix(1, 0))
}

func (c *channel) run() {
	var sending sync.WaitGroup
	if send := map[uint32]func(){packets: c.sendPackets, input: c.sendInput, terminal: c.sendKeys}[c.kind]; send != nil {
		sending.Go(func() {
			send()
			go c.send(frame{kind: frameClose, channel: c.id})
		})
	}
	for f := range c.data {
		if c.kind == terminal {
			c.showMode(f.value)
		}
		answer := frame{kind: frameAck, channel: c.id}
		if _, err := c.file.Write(f.payload); err != nil {
			answer.kind = frameClose // the command then gets SIGPIPE
		}
		c.send(answer)
	}
	sending.Wait()
	_ = c.file.Close()
	close(c.done)
}

func (c *channel) sendPackets() {
	for packet := make([]byte, 4096); ; {
		n, attached, err := wire.Receive(c.file, packet)
		if err != nil {
			return
		}
		frames, opened, err := c.open(attached.Files)
		wire.CloseAll(attached.Files)
		c.send(append(frames, frame{frameData, c.id, packets, packet[:n]})...)
		for _, other := range opened {
			go other.run()
		}
		if err != nil {
			return
		}
	}
}

// open returns the frames that give the guest a counterpart of each file.
func (t *tunnel) open(files []*os.File) (frames []frame, opened []*channel, err error) {
	for i, file := range files {
		f, err := t.describe(file, files[:i])
		if err == nil && f.value <= terminal {
			var c *channel
			if c, err = t.newChannel(f.value, file); err == nil {
				f.channel, opened = c.id, append(opened, c)
			}
		}
		if err != nil {
			return frames, opened, err
		}
		frames = append(frames, f)
	}
	return frames, opened, nil
}

// describe returns a file's frameOpen.
func (t *tunnel) describe(file *os.File, earlier []*os.File) (f frame, err error) {
	info, err := file.Stat()
	flags, _ := unix.FcntlInt(file.Fd(), unix.F_GETFL, 0) // it fails only if Stat does
	f.kind = frameOpen
	switch same := slices.IndexFunc(earlier, func(other *os.File) bool { return isFile(other, info) }); {
	case err != nil:
	case same >= 0:
		f.value, f.channel = duplicate, uint32(same)
	case os.SameFile(info, t.console):
		f.value = console
	case info.Mode().Type() == os.ModeSocket:
		f.value = packets
	case info.Mode().Type() == os.ModeNamedPipe && flags&unix.O_ACCMODE == unix.O_RDONLY:
		f.value = input
	case info.Mode().Type() == os.ModeNamedPipe:
		f.value = output
	case info.Mode().IsRegular():
		offset, _ := file.Seek(0, io.SeekCurrent) // it fails only if Stat does
		f.value, f.channel = content, uint32(min(offset, info.Size()))
		f.payload, err = io.ReadAll(io.NewSectionReader(file, 0, info.Size()))
	case term.IsTerminal(int(file.Fd())):
		f.value = terminal
		f.payload, err = takeTerminal(int(file.Fd()))
	default:
		f.value = nullDevice
	}
	return f, err
}

// offer sends bytes, and returns how many of them the guest took.
func (c *channel) offer(bytes []byte) (taken int, open bool) {
	c.send(frame{frameData, c.id, c.kind, bytes})
	claimed, open := <-c.acks
	return min(int(claimed), len(bytes)), open // guard: a guest takes only what it was offered
}

// sendInput leaves bytes in the pipe until the command has read them, since box gives the caller back the rest.
func (c *channel) sendInput() {
	copies, copying, err := os.Pipe()
	if err != nil {
		return
	}
	defer copies.Close()
	defer copying.Close()
	pipe, _ := c.file.SyscallConn() // the file is open
	for buffer := make([]byte, maxData); ; {
		var n int64
		if pipe.Read(func(fd uintptr) bool {
			n, err = unix.Tee(int(fd), int(copying.Fd()), maxData, unix.SPLICE_F_NONBLOCK)
			return !errors.Is(err, unix.EAGAIN)
		}) != nil || n <= 0 {
			return
		}
		_, _ = io.ReadFull(copies, buffer[:n])
		taken, open := c.offer(buffer[:n])
		if _, err := unix.Read(int(c.file.Fd()), buffer[:taken]); err != nil || !open {
			return
		}
	}
}

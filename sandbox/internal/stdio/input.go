package stdio

import (
	"errors"
	"io"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// exactBytes is how much of a pipe is passed on page by page, consuming only what the command reads.
// A command that has read this much will probably read it all, so the rest is copied in bulk.
const exactBytes = 256 << 10

// input feeds the command's stdin. It consumes only as much of the caller's file or pipe as
// the command read, so that box can run inside a `while read` loop.
type input struct {
	from            io.Reader
	jailEnd, ourEnd *os.File
	stop            *stopper
	feeding         sync.WaitGroup
}

func newInput(from io.Reader) (*input, error) {
	stop, err := newStopper()
	if err != nil {
		return nil, err
	}
	in := &input{from: from, stop: stop}
	in.jailEnd, in.ourEnd, err = os.Pipe()
	return in, err
}

func (in *input) start() {
	file, isFile := in.from.(*os.File)
	if !isFile {
		// A plain reader cannot be interrupted, so close does not wait for it.
		go func() {
			_, _ = io.Copy(in.ourEnd, in.from)
			_ = in.ourEnd.Close()
		}()
		return
	}
	in.feeding.Go(func() {
		defer in.ourEnd.Close()
		from, to := int(file.Fd()), int(in.ourEnd.Fd())
		if unix.SetNonblock(to, true) == nil && in.tee(from, to) {
			in.copy(from, to)
		}
	})
}

// tee copies a pipe's pages to the command with tee(2), which leaves them in the caller's pipe,
// and then consumes as much as the command read. It reports whether there is more to copy.
func (in *input) tee(from, to int) bool {
	if _, err := unix.FcntlInt(uintptr(from), unix.F_GETPIPE_SZ, 0); err != nil {
		return true
	}
	// With room for one page, the pipe is writable only when it is empty.
	page, err := unix.FcntlInt(uintptr(to), unix.F_SETPIPE_SZ, os.Getpagesize())
	if err != nil {
		return true
	}
	taken := make([]byte, page)
	for total := 0; total < exactBytes; {
		if !in.stop.await(from, unix.POLLIN) {
			return false
		}
		copied, err := unix.Tee(from, to, page, unix.SPLICE_F_NONBLOCK)
		if errors.Is(err, unix.EAGAIN) {
			continue
		}
		if copied <= 0 {
			return false
		}
		going := in.stop.await(to, unix.POLLOUT)
		if read := int(copied) - in.unread(); read > 0 && pending(from) >= read {
			_, _ = unix.Read(from, taken[:read])
		}
		if !going {
			return false
		}
		total += int(copied)
	}
	_, _ = unix.FcntlInt(uintptr(to), unix.F_SETPIPE_SZ, bufferSize)
	return true
}

func (in *input) copy(from, to int) {
	buffer := make([]byte, bufferSize)
	var unsent []byte
	for {
		if len(unsent) == 0 && in.stop.await(from, unix.POLLIN) {
			n, err := unix.Read(from, buffer)
			if errors.Is(err, unix.EAGAIN) {
				continue
			}
			unsent = buffer[:max(n, 0)]
		}
		if len(unsent) == 0 || !in.stop.await(to, unix.POLLOUT) {
			break
		}
		n, _ := unix.Write(to, unsent)
		unsent = unsent[max(n, 0):]
	}
	_ = in.ourEnd.Close()
	// Rewind a file to where the command stopped reading. On anything else the seek fails harmlessly.
	in.stop.wait()
	_, _ = unix.Seek(from, -int64(len(unsent)+in.unread()), io.SeekCurrent)
}

func (in *input) unread() int { return pending(int(in.jailEnd.Fd())) }

// pending returns how many bytes wait in a pipe.
func pending(pipe int) int {
	n, _ := unix.IoctlGetUint32(pipe, unix.TIOCINQ)
	return int(n)
}

func (in *input) close() {
	in.stop.signal()
	in.feeding.Wait()
	in.stop.close()
	_ = in.ourEnd.Close()
	_ = in.jailEnd.Close()
}

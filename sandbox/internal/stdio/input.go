package stdio

import (
	"errors"
	"io"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// exactBytes is how much of a pipe is handed over page by page. A command that
// has read that much is reading it all, and wants speed.
const exactBytes = 256 << 10

// input feeds the command's stdin. It takes from the caller's file or pipe only
// what the command read, so that box can stand in a `while read` loop.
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
		if unix.SetNonblock(to, true) == nil && in.lend(from, to) {
			in.copy(from, to)
		}
	})
}

// lend shows the command a pipe's pages without taking them, and takes each
// once it was read. It reports whether there is more to copy.
func (in *input) lend(from, to int) bool {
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
		lent, err := unix.Tee(from, to, page, unix.SPLICE_F_NONBLOCK)
		if errors.Is(err, unix.EAGAIN) {
			continue
		}
		if lent <= 0 {
			return false
		}
		going := in.stop.await(to, unix.POLLOUT)
		if read := int(lent) - in.unread(); read > 0 && pending(from) >= read {
			_, _ = unix.Read(from, taken[:read])
		}
		if !going {
			return false
		}
		total += int(lent)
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
	// A file goes back to where the command stopped reading; anything else fails.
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

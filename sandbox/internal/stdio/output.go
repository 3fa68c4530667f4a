package stdio

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"hash"
	"io"
	"os"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"box/receipt"
)

const (
	bufferSize = 64 << 10
	// largestBacklog bounds what is read after the command has ended, from a pipe that its
	// leftover processes still write to. It is more than a pipe can hold.
	largestBacklog = 2 << 20
)

// budget is the output that all streams together may still pass on.
type budget struct {
	mu       sync.Mutex
	left     int64
	exceeded chan struct{}
	exceed   func()
}

func newBudget(limit int64) *budget {
	b := &budget{left: limit, exceeded: make(chan struct{})}
	b.exceed = sync.OnceFunc(func() { close(b.exceeded) })
	return b
}

// take returns how many of n bytes may pass.
func (b *budget) take(n int) int {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.left < 0 { // guard: output
		return n
	}
	if int64(n) > b.left {
		n = int(b.left)
		b.exceed()
	}
	b.left -= int64(n)
	return n
}

// output passes one stream on, counting and hashing it.
type output struct {
	from         *os.File
	to           io.Writer
	budget       *budget
	commandEnded *stopper
	// broken is nil unless the supervisor holds a copy of from.
	broken func()
	// screenLock holds output back during a question. It is nil without a terminal.
	screenLock *sync.RWMutex

	// mu lets the figures be read while pump is still blocked on a stalled reader.
	mu     sync.Mutex
	stream receipt.Stream
	hash   hash.Hash
	failed error
}

func (s *Streams) newOutput(to io.Writer) *output {
	if s.options.Capture {
		to = &capture{}
	} else if to == nil {
		to = io.Discard
	}
	o := &output{to: to, budget: s.budget, commandEnded: s.commandEnded, hash: sha256.New()}
	// Each gets the whole limit, so that a flood on one does not crowd out the other. Fit then divides it.
	if s.options.Capture && s.options.Truncate {
		o.budget = &budget{left: s.options.Limit, exceed: s.budget.exceed}
	}
	s.outputs = append(s.outputs, o)
	return o
}

func (o *output) pump() {
	// The buffer starts small, since most commands print little and a batch runs very many.
	buffer := make([]byte, 4<<10)
	for left := largestBacklog; left > 0; {
		if o.commandEnded != nil && !o.commandEnded.await(int(o.from.Fd()), unix.POLLIN) {
			// A signal interrupts it only if the pipe is empty, and the read would then wait for a leftover process.
			if ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(o.from.Fd()), Events: unix.POLLIN}}, 0); ready <= 0 {
				return
			}
			left -= len(buffer)
		}
		n, err := o.from.Read(buffer)
		if n > 0 && !o.pass(buffer[:n]) {
			// The command then gets SIGPIPE, as it would without box.
			if _ = o.from.Close(); o.broken != nil {
				o.broken()
			}
			return
		}
		if err != nil {
			return
		}
		if n == len(buffer) && n < bufferSize {
			buffer = make([]byte, bufferSize)
		}
	}
}

func (o *output) pass(data []byte) bool {
	if o.screenLock != nil {
		o.screenLock.RLock()
		defer o.screenLock.RUnlock()
	}
	allowed := data[:o.budget.take(len(data))]
	var written int
	var err error
	if len(allowed) > 0 {
		written, err = o.to.Write(allowed)
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	o.hash.Write(data[:written])
	o.stream.Bytes += int64(written)
	o.stream.Truncated = o.stream.Truncated || written < len(data)
	if written > 0 {
		o.stream.EndsMidLine = data[written-1] != '\n'
	}
	o.failed = err
	return err == nil
}

func (o *output) describe(captured bool) receipt.Stream {
	o.mu.Lock()
	defer o.mu.Unlock()
	stream := o.stream
	stream.SHA256 = hex.EncodeToString(o.hash.Sum(nil))
	if kept, ok := o.to.(*capture); ok && captured {
		stream.EndsMidLine = false
		stream.Text, stream.Base64 = kept.take()
	}
	return stream
}

// warning describes a failed write, unless the reader just left early, as `| head` does.
func (o *output) warning() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.failed == nil || errors.Is(o.failed, syscall.EPIPE) {
		return ""
	}
	return "the command's output was cut off: " + o.failed.Error()
}

package guest

import (
	"bufio"
	"io"
	"os"
	"slices"
	"sync"
	"time"
)

// listTimeout bounds the wait for the list of processes, so that a guest cannot stop the supervisor's clock.
const listTimeout = 2 * time.Second

// tunnel is the host's end of the stream.
type tunnel struct {
	stream  io.ReadWriteCloser
	writing sync.Mutex
	// console describes the terminal that the kernel was booted with, or is nil.
	console os.FileInfo
	queries chan frame
	lists   chan []byte
	// lastList holds the latest list of processes, except while someone is asking for the next.
	lastList chan []byte
	// ended closes with the stream, and err then says why.
	ended chan struct{}
	err   error

	mu sync.Mutex
	// channels is nil once the stream has ended.
	channels map[uint32]*channel
	lastID   uint32
}

// newTunnel carries the packets of init, a socket, as the first channel. Without resolve, the guest gets no resolver.
func newTunnel(stream io.ReadWriteCloser, init *os.File, console os.FileInfo, resolve func([]byte) []byte) (*tunnel, error) {
	t := &tunnel{
		stream: stream, console: console, channels: map[uint32]*channel{}, ended: make(chan struct{}),
		queries: make(chan frame, 64), lists: make(chan []byte, 1), lastList: make(chan []byte, 1),
	}
	t.lastList <- nil
	if resolve != nil {
		t.send(frame{kind: frameDNS, value: 53})
		go func() {
			for query := range t.queries {
				if query.payload = resolve(query.payload); query.payload != nil {
					t.send(query)
				}
			}
		}()
	}
	first, err := t.newChannel(packets, init)
	if err == nil {
		go first.run()
	}
	go t.receive()
	return t, err
}

// send keeps its frames together. A failure shows in receive.
func (t *tunnel) send(frames ...frame) {
	var bytes []byte
	for _, f := range frames {
		bytes = f.appendTo(bytes)
	}
	t.writing.Lock()
	defer t.writing.Unlock()
	_, _ = t.stream.Write(bytes)
}

// receive never waits for anything but the stream.
func (t *tunnel) receive() {
	for stream := bufio.NewReader(t.stream); t.err == nil; {
		var f frame
		if f, t.err = readFrame(stream); t.err == nil && !t.dispatch(f) {
			t.err = errProtocol
		}
	}
	_ = t.stream.Close()
	close(t.ended)
	close(t.queries)
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, c := range t.channels {
		c.end()
	}
	t.channels = nil
}

// dispatch reports whether the guest was allowed to send the frame.
func (t *tunnel) dispatch(f frame) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch c := t.channels[f.channel]; {
	case f.kind == frameDNS:
		trySend(t.queries, f) // if it is dropped, the client asks again
	case f.kind == frameProcesses:
		trySend(t.lists, f.payload)
	case c == nil:
		return false
	case f.kind == frameData:
		return c.kind != input && trySend(c.data, f) // guard: a guest waits for each acknowledgement
	case f.kind == frameAck:
		return trySend(c.acks, f.value)
	case f.kind == frameFlush:
		trySend(c.flushed, struct{}{})
	case f.kind == frameClose:
		delete(t.channels, c.id)
		c.end()
	default:
		return false
	}
	return true
}

func trySend[T any](to chan<- T, value T) bool {
	select {
	case to <- value:
		return true
	default:
		return false
	}
}

// Processes returns the previous list if the guest is slow to answer, and none once it has ended.
func (t *tunnel) Processes() (list []byte) {
	timeout := time.After(listTimeout)
	list = <-t.lastList
	defer func() { t.lastList <- list }()
	if len(t.lists) > 0 {
		list = <-t.lists // it came too late for the last caller
	}
	go t.send(frame{kind: frameProcesses})
	select {
	case list = <-t.lists:
	case <-t.ended:
		list = nil
	case <-timeout: // guard: a silent guest does not stall the supervisor
	}
	return list
}

// Flush also takes from an input what the command has read of it.
func (t *tunnel) Flush(streams []*os.File) <-chan struct{} {
	var flushing []*channel
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, c := range t.channels {
		if slices.ContainsFunc(streams, func(stream *os.File) bool { return isFile(stream, c.info) }) {
			flushing = append(flushing, c)
		}
	}
	flushed := make(chan struct{})
	go func() {
		defer close(flushed)
		for _, c := range flushing {
			t.send(frame{kind: frameFlush, channel: c.id})
		}
		for _, c := range flushing {
			select {
			case <-c.flushed:
			case <-c.done:
			}
		}
	}()
	return flushed
}

func isFile(file *os.File, other os.FileInfo) bool {
	info, err := file.Stat()
	return err == nil && os.SameFile(info, other)
}

package gateway

import (
	"runtime"
	"runtime/metrics"
	"slices"
	"sync"
	"time"
)

// halfClosed lists the connections whose client has sent its last, the oldest
// first. It may be waiting for an answer or long gone, and nothing tells which,
// so they stay until their room is needed.
type halfClosed struct {
	mu     sync.Mutex
	visits []*visit
}

func (h *halfClosed) add(v *visit) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if v.ctx.Err() == nil && !slices.Contains(h.visits, v) {
		h.visits = append(h.visits, v)
	}
}

func (h *halfClosed) remove(v *visit) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.visits = slices.DeleteFunc(h.visits, func(other *visit) bool { return other == v })
}

// evict ends one, and reports whether there was any.
func (h *halfClosed) evict() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.visits) == 0 {
		return false
	}
	_ = h.visits[0].SetLinger(0)
	h.visits[0].end()
	h.visits = slices.Delete(h.visits, 0, 1)
	return true
}

// maxWebMemory bounds what HTTP requests may take together. A header's bytes do
// not bound it, since many small fields take twenty times their size.
const maxWebMemory = 96 << 20

// webMemory measures the heap's growth since there was last no HTTP connection.
type webMemory struct {
	mu          sync.Mutex
	connections int
	before      int64
	collected   time.Time
}

func heapBytes() int64 {
	sample := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
	metrics.Read(sample)
	return int64(sample[0].Value.Uint64())
}

func (m *webMemory) enter() (leave func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.connections++; m.connections == 1 {
		m.before = heapBytes()
	}
	return func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.connections--
	}
}

// isFull collects garbage before it says so.
func (m *webMemory) isFull() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if heapBytes()-m.before > maxWebMemory && time.Since(m.collected) > time.Second {
		runtime.GC()
		m.collected = time.Now()
	}
	return heapBytes()-m.before > maxWebMemory
}

package http

import (
	"runtime"
	"runtime/metrics"
	"sync"
	"time"
)

// maxMemory bounds what HTTP requests may take together. A header's bytes do
// not bound it, since many small fields take twenty times their size.
const maxMemory = 96 << 20

// memory measures the heap's growth since there was last no HTTP connection.
type memory struct {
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

func (m *memory) enter() (leave func()) {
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
func (m *memory) isFull() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if heapBytes()-m.before > maxMemory && time.Since(m.collected) > time.Second {
		runtime.GC()
		m.collected = time.Now()
	}
	return heapBytes()-m.before > maxMemory
}

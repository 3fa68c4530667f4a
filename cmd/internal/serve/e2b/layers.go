package e2b

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"box/sandbox"
)

// collectDelay is how long a killed sandbox's files may stay on disk.
const collectDelay = time.Second

// layerCollector deletes the files of killed sandboxes, many at a time, since each time starts a worker that reads every box.
type layerCollector struct {
	isDue   atomic.Bool
	running sync.Mutex
}

func (c *layerCollector) freeSoon() {
	if c.isDue.CompareAndSwap(false, true) {
		time.AfterFunc(collectDelay, c.free)
	}
}

func (c *layerCollector) free() {
	c.running.Lock()
	defer c.running.Unlock()
	if c.isDue.Swap(false) {
		_ = sandbox.FreeLayers(context.Background()) // the next kill or prune tries again
	}
}

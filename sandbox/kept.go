package sandbox

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"box/sandbox/internal/state/boxes"
	"box/sandbox/internal/state/store"
)

// keptFor is how long this process keeps a named box's record and connections after their last use.
const keptFor = 30 * time.Second

// keptBox is what a program that runs many commands in one box need not make again. Each new gob stream,
// on disk or on a socket, starts with its types, and reading those takes longer than a short command.
type keptBox struct {
	record atomic.Pointer[boxes.Box]
	server server
	expiry *time.Timer
}

// keptBoxes is by the box's folder.
var keptBoxes = struct {
	sync.Mutex
	all map[string]*keptBox
}{all: map[string]*keptBox{}}

// keepBox returns what is kept of a box, and starts its time anew. The name must be valid.
func keepBox(state store.Store, name string) *keptBox {
	b := &Box{stored: &boxes.Box{Store: state, Name: name}}
	home := b.stored.Dir()
	keptBoxes.Lock()
	defer keptBoxes.Unlock()
	kept := keptBoxes.all[home]
	if kept == nil {
		kept = &keptBox{expiry: time.AfterFunc(keptFor, func() { dropBox(home) })}
		kept.server.home, kept.server.start = home, func(ctx context.Context) error {
			return b.locked(func(stored *boxes.Box) error { return start(ctx, stored) })
		}
		keptBoxes.all[home] = kept
	}
	kept.expiry.Reset(keptFor)
	return kept
}

func dropBox(home string) {
	keptBoxes.Lock()
	kept := keptBoxes.all[home]
	delete(keptBoxes.all, home)
	keptBoxes.Unlock()
	if kept != nil {
		kept.expiry.Stop()
		kept.server.close()
	}
}

// loadBox is boxes.Load, but the record's lists and tables may be shared, and must not be written.
func loadBox(state store.Store, name string) (*boxes.Box, error) {
	if err := boxes.CheckName("name for a box", name); err != nil {
		return nil, err
	}
	kept := keepBox(state, name)
	stored := kept.record.Load()
	if stored == nil || !stored.IsCurrent() { // guard: a kept record is never stale
		var err error
		if stored, err = boxes.Load(state, name); err != nil {
			return nil, err
		}
		kept.record.Store(stored)
	}
	return new(*stored), nil
}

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

// recentBox is what a program that runs many commands in one box need not make again. Each new gob stream,
// on disk or on a socket, starts with its types, and reading those takes longer than a short command.
type recentBox struct {
	record atomic.Pointer[boxes.Box]
	server server
	expiry *time.Timer
}

// recentBoxes is by the box's folder.
var recentBoxes = struct {
	sync.Mutex
	all map[string]*recentBox
}{all: map[string]*recentBox{}}

// recent takes a valid name.
func recent(state store.Store, name string) *recentBox {
	b := &Box{stored: &boxes.Box{Store: state, Name: name}}
	home := b.stored.Dir()
	recentBoxes.Lock()
	defer recentBoxes.Unlock()
	kept := recentBoxes.all[home]
	if kept == nil {
		kept = &recentBox{expiry: time.AfterFunc(keptFor, func() { forget(home) })}
		kept.server.home, kept.server.start = home, func(ctx context.Context) error {
			return b.locked(func(stored *boxes.Box) error { return start(ctx, stored) })
		}
		recentBoxes.all[home] = kept
	}
	kept.expiry.Reset(keptFor)
	return kept
}

func forget(home string) {
	recentBoxes.Lock()
	kept := recentBoxes.all[home]
	delete(recentBoxes.all, home)
	recentBoxes.Unlock()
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
	kept := recent(state, name)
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

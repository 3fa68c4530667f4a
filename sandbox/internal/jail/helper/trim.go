package helper

import (
	"runtime/debug"
	"sync"
	"time"
)

const (
	trimDelay = time.Second
	// Go lets even a small heap grow to 4 MB times this percentage between collections.
	usualGCPercent, trimmedGCPercent = 100, 25
)

var trimming struct {
	sync.Mutex
	timer     *time.Timer
	isTrimmed bool
}

// TrimLater gives this process's spare memory back, and keeps its heap small, once it has gone
// trimDelay without another call. It is for the processes of named boxes, which mostly wait.
func TrimLater() {
	t := &trimming
	t.Lock()
	defer t.Unlock()
	if t.isTrimmed {
		t.isTrimmed = false
		debug.SetGCPercent(usualGCPercent)
	}
	if t.timer != nil {
		t.timer.Reset(trimDelay)
		return
	}
	t.timer = time.AfterFunc(trimDelay, func() {
		t.Lock()
		t.isTrimmed = true
		debug.SetGCPercent(trimmedGCPercent)
		t.Unlock()
		debug.FreeOSMemory()
	})
}

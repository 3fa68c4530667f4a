package limits

import (
	"context"
	"slices"
	"time"
)

// repeat samples until ctx ends. In a named box with no process it sleeps until the next command, so that costs no CPU time.
func (w *Watch) repeat(ctx context.Context, sample func() time.Duration) {
	timer := time.NewTimer(shortestPause)
	var woken <-chan struct{}
	for {
		select {
		case <-ctx.Done():
			return
		case <-woken:
			woken = nil
			timer.Reset(shortestPause)
		case <-timer.C:
			// The check comes first, so that the last sample sees all that the last process did.
			begun, isIdle := w.nextCommand()
			pause := sample()
			if woken = nil; isIdle {
				woken = begun
			} else if begun != nil && w.isQuiet.Load() {
				woken = begun
				timer.Reset(pause)
			} else {
				timer.Reset(min(pause, usualPause))
			}
		}
	}
}

// nextCommand returns a channel that closes when a command begins, or nil if one is running. isIdle is true if there is no process to watch.
// A guest kernel's own processes never end, and its word that it has no others is not trusted.
func (w *Watch) nextCommand() (begun <-chan struct{}, isIdle bool) {
	w.mu.Lock()
	if w.jail.Named && len(w.commands) == 0 {
		begun = w.begun
	}
	w.mu.Unlock()
	if begun == nil || !slices.Equal(w.jail.Procs.pids(), []int{1}) { // guard: a box's leftover processes are watched
		return begun, false
	}
	return begun, true
}

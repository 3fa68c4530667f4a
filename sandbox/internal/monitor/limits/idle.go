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
			woken = w.nextCommandIfIdle()
			if pause := sample(); woken == nil {
				timer.Reset(pause)
			}
		}
	}
}

// nextCommandIfIdle returns a channel that closes when a command begins, or nil if there may be a process to watch.
// A guest kernel's own processes never end, and its word that it has no others is not trusted.
func (w *Watch) nextCommandIfIdle() <-chan struct{} {
	w.mu.Lock()
	begun, isUsed := w.begun, !w.jail.Named || len(w.commands) > 0
	w.mu.Unlock()
	if isUsed || !slices.Equal(w.jail.Procs.numbers("."), []int{1}) { // guard: a box's leftover processes are watched
		return nil
	}
	return begun
}

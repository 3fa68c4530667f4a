package supervisor

import (
	"cmp"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"box/policy"
	"box/receipt"
	"box/sandbox/internal/monitor/limits"
	"box/sandbox/internal/workspace/baseline"
	"box/sandbox/internal/workspace/changes"
)

const (
	// A command that ends sooner than watchDelay is spared the watches. Discarded changes
	// need them only for fresh reads, and many short jobs would use up the user's instances.
	watchDelay, lateWatchDelay = 10 * time.Millisecond, 250 * time.Millisecond
	// readingGrace is how long the changed files are still read after the timeout, or a signal.
	readingGrace = 300 * time.Millisecond
)

// record starts a Recorder for each overlay of the workspace.
func (j *jail) record() error {
	discards := j.Policy.Filesystem.Changes == policy.Discard
	for _, layer := range j.root.Layers {
		options := baseline.Options{
			Host: layer.Host, Layers: append([]string{layer.Upper}, layer.Frozen...), Merged: layer.Merged, Copied: layer.Copied,
			Conceals: changes.Conceals(j.plan, layer.Host), Stop: j.reading.hasEnded, Index: j.index.For(layer.Host, layer.Masks),
			Discard: discards, Untracked: discards && j.isLayered(), Delay: watchDelay,
		}
		if discards || j.Clones {
			options.Delay = lateWatchDelay
		}
		if j.lasts() || len(j.Frozen) > 0 {
			options.Box = &baseline.Box{Began: j.Began, Applies: j.Applies, Applied: j.Applied}
		}
		if j.lasts() {
			options.Box.Live = &baseline.Live{
				Busy:     func() bool { left, _ := j.procs.Running(0); return left > 0 },
				Applying: func() bool { return len(j.Store.Pending()) > 0 },
				Commit:   j.plan.Repository.Commit,
			}
		}
		recorder, err := baseline.Open(options)
		if err != nil {
			return err
		}
		j.recorders = append(j.recorders, recorder)
	}
	return nil
}

// stale lists the paths of which the jail has had an old version since some time, from the workspace.
func (j *jail) stale(since time.Time) (paths []string) {
	for _, recorder := range j.recorders {
		for _, at := range recorder.Stale(since) {
			shown, _ := filepath.Rel(j.plan.Workspace, filepath.Join(recorder.Host, at)) // both are absolute
			paths = append(paths, shown)
		}
	}
	return slices.Clip(paths[:min(len(paths), receipt.MaxListed)])
}

// readingTime bounds the reading of changed files, which a command can make take any time.
// Past it they are still listed and kept, by their attributes alone.
type readingTime struct {
	// end is a time in nanoseconds since 1970, or 0 for none.
	end     atomic.Int64
	reached atomic.Bool
}

func (r *readingTime) hasEnded() bool {
	end := r.end.Load()
	if end == 0 || time.Now().UnixNano() < end {
		return false
	}
	r.reached.Store(true)
	return true
}

func (r *readingTime) endIn(wait time.Duration) {
	end := time.Now().Add(max(wait, 0) + readingGrace).UnixNano()
	r.end.Store(min(cmp.Or(r.end.Load(), end), end))
}

// whileListing holds the listing of a command's changes to its timeout, and to its caller's signals. Call done after it.
func (j *jail) whileListing(caller *session, o *Outcome, timeout time.Duration) (done func()) {
	if o.Canceled != 0 || o.Exceeded == limits.Timeout || caller.abandoned {
		j.reading.endIn(0)
	} else if timeout != policy.None && o.Usage.WallMS != nil {
		j.reading.endIn(timeout - time.Duration(*o.Usage.WallMS)*time.Millisecond)
	}
	listed, signal := make(chan struct{}), make(chan Order)
	go func() {
		order, open := Order{}, true
		for open && !order.Cancel {
			select {
			case order, open = <-caller.orders:
			case <-j.terminated:
				order = Order{Signal: j.terminatedBy, Cancel: true}
			case <-listed:
				signal <- Order{}
				return
			}
		}
		j.reading.endIn(0)
		signal <- order
	}()
	return func() {
		close(listed)
		o.Canceled = cmp.Or(o.Canceled, (<-signal).Signal)
		if j.reading.end.Store(0); j.reading.reached.Swap(false) {
			o.warn("box stopped reading the changed files at the timeout or a signal, so some have no sha256")
		}
	}
}

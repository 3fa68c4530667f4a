package baseline

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"box/sandbox/internal/workspace/contents"
	"box/sandbox/internal/workspace/layers"
	"box/sandbox/internal/workspace/stamp"
	"box/sandbox/internal/workspace/tree"
	"box/sandbox/internal/workspace/watch"
)

const (
	// keptBytes bounds the contents that one Recorder keeps, and deletedBytes the deleted files that it hashes.
	keptBytes    = 256 << 20
	deletedBytes = 1 << 30
	// pollInterval spaces the refreshes that no event calls for, and refreshPause those that events do.
	pollInterval = 400 * time.Millisecond
	refreshPause = 25 * time.Millisecond
	// quietPoll takes the place of shorter pauses in a named box that runs no command, since there may be hundreds.
	quietPoll = 2 * pollInterval
)

// Options describe an overlay.
type Options struct {
	Host string
	// Fixed says that the host's folder is box's own, and never changes.
	Fixed bool
	// Layers are the folders over the host, the newest first. The first takes the writes.
	Layers []string
	// Merged is where the overlay is mounted. With "", the layers are only read, and contents go into the file Scratch.
	Merged, Scratch string
	// Conceals reports whether a path is private, so no part of the workspace, or hidden, so deleted for the command.
	Conceals func(at string) (private, hidden bool)
	// Stop, once it returns true, ends all reading of files' contents.
	Stop func() bool

	// Index is the workspace's git index, or nil.
	Index *Index
	// Discard says that the changes will never be applied, and Untracked that they will not be scanned either.
	Discard, Untracked bool
	// Delay is how long a command runs before anything is watched.
	Delay time.Duration
	// Copied is zero unless the overlay lies over a copy of the host's files. It is when the copying began.
	Copied time.Time
	// Start is nil unless the command has started already.
	Start *Start
	// Refresh does layers.Refresh for Merged, which takes a capability.
	Refresh func()
	// Box is nil unless some of the layers are a named box's.
	Box *Box
}

// Box describes the named box that some of the layers belong to.
type Box struct {
	// Began and Applies make the clock for the paths that were first written while no Recorder was running.
	Began   time.Time
	Applies []Span
	// Applied is the folder in which the box's applies are recorded.
	Applied string
	// Live is nil unless the box is running. New baselines are then added to its log.
	Live *Live
}

// Live lets a Recorder ask about a running named box.
type Live struct {
	// Busy reports whether it has processes, and Applying whether an apply or an undo is under way.
	Busy, Applying func() bool
	// Commit returns the workspace's HEAD.
	Commit func() string
}

// Recorder records the baselines of one overlay, and keeps that showing the host's changes.
type Recorder struct {
	Options
	Set

	mu     sync.Mutex
	ending atomic.Bool
	timer  *time.Timer
	// begun wakes a Recorder that has no watcher.
	begun  chan struct{}
	host   *tree.Dir
	layers layers.Stack
	// archive reads the host's files. deleted counts the bytes that it has read of files that the command deleted.
	archive Archive
	deleted int64
	clock   clock
	// late is true while recordEarlier records the paths that were written with no Recorder running.
	late bool
	// seen holds the host's versions that the command is known to have seen, whatever their ctimes say.
	seen map[string]*stamp.Stamp

	watcher *watch.Watcher
	upper   upperWatch
	hostWatch
	refreshState
}

// Open begins to record. The command must not have started yet, unless there is a Start.
func Open(options Options) (r *Recorder, err error) {
	r = &Recorder{Options: options, begun: make(chan struct{}, 1), Set: Set{Top: &Tree{}, slot: filepath.Base(options.Layers[0])}}
	if r.host, err = tree.Open(r.Host); err == nil {
		r.layers, err = layers.Open(r.Layers...)
	}
	if err != nil {
		r.host.Close()
		return nil, err
	}
	r.Contents = contents.Open(cmp.Or(r.Scratch, r.Layers[0]+contents.Suffix))
	if r.archive = (Archive{r.Contents, keptBytes, r.Stop}); r.Discard {
		r.archive.Room, r.deleted = 0, deletedBytes
	}
	r.clock, r.upper.dirty = readClock(r.host, !r.Discard), watch.Everything()
	if r.Start != nil {
		r.clock = clock{since: r.Start.Since, read: r.Start.Read}
	}
	r.refreshState = refreshState{pending: map[string]bool{}, stale: map[string]*staleness{}, ownWrites: map[string]*stamp.Stamp{}, databases: map[string]string{}}
	r.forgetHostChanges()
	if err := r.recordEarlier(); err != nil {
		r.Close()
		return nil, err
	}
	if r.Merged != "" {
		r.start()
	}
	return r, nil
}

func (r *Recorder) isLive() bool { return r.Box != nil && r.Box.Live != nil }

// recordEarlier loads a named box's baselines, and records those that its logs lack.
func (r *Recorder) recordEarlier() error {
	if r.Box == nil || r.Untracked {
		return r.recordTop(true)
	}
	now := r.clock
	r.appliedIn, r.late, r.clock = r.Box.Applied, true, now.back(r.Box.Began)
	r.clock.applies = r.Box.Applies
	// A fixed folder's baselines can be read at any time. So a running box spares the
	// memory for those of its frozen layers, and whoever reads the box fills any gap.
	logged, skipsFrozen := r.Layers, r.Fixed && r.isLive()
	if skipsFrozen {
		logged = logged[:1]
	}
	err := errors.Join(r.load(logged, r.isLive()), r.recordTop(false), r.markComplete(false))
	if !skipsFrozen && (r.Fixed || !r.complete) || r.Index != nil && r.Index.Mask != "" {
		err = errors.Join(err, r.sync())
	}
	r.late, r.clock, r.upper.dirty = false, now, watch.Everything()
	r.forgetHostChanges()
	r.loadApplied()
	r.recordMaskedIndex()
	return err
}

func (r *Recorder) start() {
	if !r.Copied.IsZero() {
		r.clock = r.clock.back(r.Copied)
	}
	if r.isLive() {
		r.watchBoth()
		go r.run()
		return
	}
	r.stampRacyFiles()
	r.timer = time.AfterFunc(r.Delay, func() {
		r.mu.Lock()
		if !r.ending.Load() {
			r.watchBoth()
		}
		r.mu.Unlock()
		r.run()
	})
}

func (r *Recorder) watchBoth() {
	r.watcher = watch.New()
	r.watchUpper()
	r.watchHost()
}

func (r *Recorder) run() {
	r.mu.Lock()
	watcher := r.watcher
	r.mu.Unlock()
	for {
		began := time.Now()
		poll, goesOn := r.step()
		if !goesOn {
			return
		} else if watcher == nil {
			select {
			case <-poll:
			case <-r.begun:
				time.Sleep(pollInterval / 2)
			}
			continue
		}
		// The pause batches a steady stream of events, and holds their cost to a tenth of a CPU.
		time.Sleep(min(10*time.Since(began), refreshPause))
		watcher.Wait()
	}
}

// step does the work that events and time have brought. Without a watcher, it is due again at poll, unless that is nil.
func (r *Recorder) step() (poll <-chan time.Time, goesOn bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ending.Load() {
		return nil, false
	}
	// This comes first, so that the sync sees all that the last process wrote.
	follows := !r.Fixed && (!r.isLive() || r.commands > 0 || r.Box.Live.Busy())
	_ = r.sync() // what failed is tried again, and the last try reports it
	next := r.watchMore()
	if follows {
		next = earliest(next, r.showHost(false))
	}
	if r.watcher.SetAlarm(next); follows && r.watcher == nil {
		poll = time.After(r.pollPause(pollInterval / 2))
	}
	return poll, true
}

func (r *Recorder) pollPause(usual time.Duration) time.Duration {
	if r.isLive() && r.commands == 0 {
		return quietPoll
	}
	return usual
}

func (r *Recorder) wake() {
	select {
	case r.begun <- struct{}{}:
	default:
	}
}

// earliest takes the zero time for never.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

// sync records and stores the baselines of all that has been written so far.
func (r *Recorder) sync() error {
	if r.host == nil {
		return nil // it has ended
	}
	if r.drain(); r.Untracked {
		return nil
	}
	return errors.Join(r.recordDirty(), r.save())
}

// drain handles the events that have come. If some were lost, everything has to be read again.
func (r *Recorder) drain() {
	if r.watcher.Drain() || len(r.changed) > mostChanged {
		r.upper.Drop(".")
		r.upper.dirty, r.upper.written = watch.Everything(), watch.Everything()
		r.rewatchHost()
	}
}

// Hold stores the baselines so far, and then pauses the Recorder until Release, which must follow even an error.
func (r *Recorder) Hold() error {
	r.mu.Lock()
	return r.syncAll()
}

func (r *Recorder) syncAll() error {
	if err := r.sync(); err != nil || r.host == nil {
		return err
	}
	return r.markComplete(true)
}

// Release ends a Hold.
func (r *Recorder) Release() {
	defer r.mu.Unlock()
	if r.host != nil {
		_ = r.markComplete(false) // the next sync stores it, or fails
	}
}

// Finish records the last baselines, once nothing can write to the overlay any more. That must still be mounted.
func (r *Recorder) Finish() error {
	r.ending.Store(true)
	if r.timer != nil {
		r.timer.Stop()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	defer r.closeOverlay()
	return r.syncAll()
}

func (r *Recorder) closeOverlay() {
	r.wake()
	r.unwatchReads()
	r.watcher.Close()
	r.host.Close()
	r.layers.Close()
	r.host, r.layers, r.watcher, r.folders.Watcher, r.upper.Watcher = nil, nil, nil, nil, nil
}

// Close ends the Recorder, and the use of its Set. It may follow Finish.
func (r *Recorder) Close() {
	r.ending.Store(true)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.closeOverlay()
	if r.Contents.Close(); r.Index != nil {
		r.pinIndex(nil)
	}
}

// Index is the workspace's git index. The command may get a masked copy, in which the files that it cannot see are assumed unchanged.
type Index struct {
	// Path is relative to the overlay's top.
	Path string
	// File is the host's index as the command has it, or nil. Git replaces that
	// file and never rewrites it, so holding it open keeps that version for free.
	File *os.File
	// Context is its git.Refs.Context as the command began.
	Context string
	// Masks reports whether a file is one of those.
	Masks func(name string) bool
	// Mask is the layer that holds the masked copy, or "".
	Mask string
}

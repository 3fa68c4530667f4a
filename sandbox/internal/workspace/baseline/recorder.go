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
	// tick spaces the looks that no event calls for, and refreshPause those that events do.
	tick         = 400 * time.Millisecond
	refreshPause = 25 * time.Millisecond
)

// Options describe an overlay.
type Options struct {
	Host string
	// Layers are the folders over the host, the newest first. The first takes the writes.
	Layers []string
	// Merged is where the overlay is mounted. If it is not, the layers are only read, and Scratch is a file for contents.
	Merged, Scratch string
	// Conceals judges a path: a private one is no part of the workspace, and a hidden one is deleted for the command.
	Conceals func(at string) (private, hidden bool)
	// Stop, once it says so, ends all reading of large files.
	Stop func() bool

	// Index is the workspace's git index, or nil.
	Index *Index
	// Discard says that the changes will never be applied, and Untracked that they will not be scanned either.
	Discard, Untracked bool
	// Delay is how long a command runs before anything is watched.
	Delay time.Duration
	// Copied is when the overlay's copy of the host's files was begun, if it lies over such a copy.
	Copied time.Time
	// Box is nil unless some of the layers are a named box's.
	Box *Box
}

// Box is what a Recorder has to know of a named box.
type Box struct {
	// Began and Applies judge the paths that were taken while no Recorder was running.
	Began   time.Time
	Applies []Span
	// Applied is the folder in which the box's applies are recorded.
	Applied string
	// Live is nil unless the baselines are to be added to the box's own.
	Live *Live
}

// Live is a named box that takes commands.
type Live struct {
	// Busy reports whether it has processes, and Applying whether an apply or an undo is under way.
	Busy, Applying func() bool
	Commit         func() string
}

// Recorder serves one overlay.
type Recorder struct {
	Options
	Set

	mu     sync.Mutex
	ending atomic.Bool
	timer  *time.Timer
	host   *tree.Dir
	layers layers.Stack
	// archive reads the host's files. deleted counts the bytes of those that were only deleted.
	archive Archive
	deleted int64
	clock   clock
	// late is true while the takes of an earlier time are made up for.
	late bool
	// seen holds the versions that the command is known to have had before it.
	seen map[string]*stamp.Stamp

	watcher *watch.Watcher
	upper   upperWatch
	hostWatch
	following
}

// Open begins to record. The command must not have started yet.
func Open(options Options) (r *Recorder, err error) {
	r = &Recorder{Options: options, Set: Set{Top: &Tree{}, slot: filepath.Base(options.Layers[0])}}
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
	r.following = following{pending: map[string]bool{}, stale: map[string]*staleness{}, followed: map[string]*stamp.Stamp{}, databases: map[string]string{}}
	r.forgetHostChanges()
	if err := r.takeEarlier(); err != nil {
		r.Close()
		return nil, err
	}
	if r.Merged != "" {
		r.start()
	}
	return r, nil
}

func (r *Recorder) isLive() bool { return r.Box != nil && r.Box.Live != nil }

// takeEarlier loads a named box's baselines, and makes up for those that it lacks.
func (r *Recorder) takeEarlier() error {
	if r.Box == nil || r.Untracked {
		return r.takeTop(true)
	}
	now := r.clock
	r.appliedIn, r.late, r.clock = r.Box.Applied, true, now.back(r.Box.Began)
	r.clock.applies = r.Box.Applies
	err := errors.Join(r.load(r.Layers, r.isLive()), r.takeTop(false), r.mark(false))
	if !r.complete || r.Index != nil && r.Index.Mask != "" {
		err = errors.Join(err, r.sync())
	}
	r.late, r.clock, r.upper.dirty = false, now, watch.Everything()
	r.forgetHostChanges()
	r.loadApplied()
	r.retakeMaskedIndex()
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
	r.seeRacyFiles()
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
	for began := time.Now(); r.step(); began = time.Now() {
		if watcher == nil {
			time.Sleep(tick / 2)
			continue
		}
		// A steady stream of events then comes in batches, and costs a tenth of a CPU.
		time.Sleep(min(10*time.Since(began), refreshPause))
		watcher.Wait()
	}
}

// step reports false once the Recorder has ended.
func (r *Recorder) step() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ending.Load() {
		return false
	}
	_ = r.sync() // what failed is tried again, and the last try reports it
	next := r.watchMore()
	if !r.isLive() || r.Box.Live.Busy() || r.commands > 0 {
		next = earliest(next, r.showHost(false))
	}
	r.watcher.SetAlarm(next)
	return true
}

// earliest passes over the zero time.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

// sync records the takes up to now.
func (r *Recorder) sync() error {
	if r.host == nil {
		return nil // it has ended
	}
	if r.drain(); r.Untracked {
		return nil
	}
	return errors.Join(r.takeDirty(), r.save())
}

func (r *Recorder) drain() {
	if r.watcher.Drain() || len(r.changed) > mostChanged {
		r.upper.Drop(".")
		r.upper.dirty, r.upper.written = watch.Everything(), watch.Everything()
		r.rewatchHost()
	}
}

// Hold stores the takes up to now, and then does nothing until Release, which must follow even an error.
func (r *Recorder) Hold() error {
	r.mu.Lock()
	return r.syncAll()
}

func (r *Recorder) syncAll() error {
	if err := r.sync(); err != nil || r.host == nil {
		return err
	}
	return r.mark(true)
}

// Release is described at Hold.
func (r *Recorder) Release() {
	defer r.mu.Unlock()
	if r.host != nil {
		_ = r.mark(false) // the next sync stores it, or fails
	}
}

// Finish makes the Set whole, once nothing can write to the overlay any more. That must still be mounted.
func (r *Recorder) Finish() error {
	r.ending.Store(true)
	if r.timer != nil {
		r.timer.Stop()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	defer r.letGo()
	return r.syncAll()
}

func (r *Recorder) letGo() {
	r.disarmAll()
	r.watcher.Close()
	r.host.Close()
	r.layers.Close()
	r.host, r.layers, r.watcher, r.folders.Watcher, r.upper.Watcher = nil, nil, nil, nil, nil
}

// Close may follow Finish, and then ends the use of the Set.
func (r *Recorder) Close() {
	r.ending.Store(true)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.letGo()
	if r.Contents.Close(); r.Index != nil {
		r.pinIndex(nil)
	}
}

// Index is a git index that the command may see through a mask.
type Index struct {
	// Path is relative to the overlay's top.
	Path string
	// File is the host's index as the command has it, or nil. Git replaces that
	// file and never rewrites it, so holding it open keeps that version for free.
	File *os.File
	// Context is its git.Refs.Context as the command began.
	Context string
	// Masks reports the files that git is told not to look at.
	Masks func(name string) bool
	// Mask is the layer that holds the masked copy, or "".
	Mask string
}

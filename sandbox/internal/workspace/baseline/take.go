package baseline

import (
	"errors"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/workspace/git"
	"box/sandbox/internal/workspace/layers"
	"box/sandbox/internal/workspace/sqlite"
	"box/sandbox/internal/workspace/stamp"
	"box/sandbox/internal/workspace/tree"
	"box/sandbox/internal/workspace/watch"
)

// folder is one folder in the layers, and on the host.
type folder struct {
	parent *folder
	at     string
	bases  *Tree
	box    layers.Stack
	// host and self are nil where the host has no folder.
	host *tree.Dir
	self *tree.Entry
	// moved is true if the host may have put it here since the command began.
	moved bool
	// whole is true at and below a folder that hides the host's.
	whole bool
	// repository is the git folder that it is in, or nil.
	repository *repository
	commit     func() string
}

// takeTop gives a fresh layer's top no change, whatever the host has done since that was made.
func (r *Recorder) takeTop(fresh bool) error {
	own, ownErr := r.layers[0].Lookup(".")
	top, err := r.host.Lookup(".")
	if own == nil || top == nil {
		return errors.Join(ownErr, err, os.ErrNotExist)
	}
	if r.Top.taken.Take != 0 {
		return nil
	}
	base := &Base{Stamp: stamp.Of(top), Take: lateTake}
	if fresh {
		base.Stamp.Mode = own.Mode
	}
	r.put(".", base)
	return nil
}

func (r *Recorder) takeDirty() error {
	dirty := r.upper.dirty
	for _, at := range r.upper.missed {
		dirty = dirty.Mark(at, true)
	}
	if r.upper.dirty, r.upper.missed = nil, nil; dirty == nil {
		return nil
	}
	top := &folder{at: ".", bases: r.Top, box: r.layers, host: r.host, commit: func() string { return "" }}
	if r.isLive() && !r.late {
		top.commit = sync.OnceValue(r.Box.Live.Commit)
	}
	var err error
	if top.self, err = r.host.Lookup("."); err == nil {
		err = r.takeIn(top, dirty)
	}
	if err != nil {
		r.upper.dirty = watch.Everything()
	}
	return err
}

func (r *Recorder) takeIn(f *folder, dirty *watch.Dirty) (err error) {
	if !r.watchUpperFolder(f.at) {
		dirty = watch.Everything()
	}
	names := dirty.Names()
	if dirty.All() {
		if names, err = r.namesIn(f); err != nil {
			return err
		}
	}
	if len(names) > 0 && git.IsFolder(f.host) {
		f.repository = &repository{at: f.at}
		defer f.repository.close()
	}
	for _, name := range names {
		err = errors.Join(err, r.visit(f, name, dirty.Below(name)))
	}
	return err
}

// namesIn lists where a take may have come or gone. Frozen layers have none but late ones.
func (r *Recorder) namesIn(f *folder) (names []string, err error) {
	if r.late {
		names, err = f.box.Names()
	} else {
		upper := r.layers[0].OpenBelow(f.at)
		defer upper.Close()
		if names, err = upper.Names(); upper == nil {
			names, err = f.box.Names() // the path is too long to open at once
		}
	}
	for _, name := range f.bases.Names() {
		if found, _ := f.box.Lookup(name); found.Top == nil {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names, err
}

func (r *Recorder) visit(f *folder, name string, dirty *watch.Dirty) error {
	at, bases := tree.Join(f.at, name), f.bases.Child(name)
	found, err := f.box.Lookup(name)
	if found.Top == nil {
		// A file that was applied and then deleted may leave no whiteout, so its baseline has to tell.
		if err == nil && bases != nil && !f.whole && !bases.IsApplied() {
			r.put(at, nil)
		}
		return err
	}
	if private, hidden := r.Conceals(at); private || hidden && !found.Exists() {
		return nil
	}
	host, err := f.host.Lookup(name)
	if err != nil {
		return err
	}
	if bases == nil {
		bases = r.take(f, at, host, found.Entry())
	}
	if found.Opaque && bases.Base().Stamp.IsDir() && !bases.taken.Whole {
		err = r.takeWhole(f, bases, at, host)
	}
	// What lies in a run's own folder was absent. A named box must say so, since the host may yet make it.
	if !found.Top.IsDir() || r.Box == nil && (found.Opaque || !host.IsDir() && r.changed[at] == nil && !r.wasMovedAway(at)) {
		return err
	}
	if err != nil {
		return err
	}
	below, err := r.enter(f, bases, at, host, !found.Opaque)
	if err != nil {
		return err
	}
	defer below.host.Close()
	if below.box, err = found.Enter(); err != nil {
		below.box.Close()
		return err
	}
	defer below.box.Close()
	below.whole = f.whole || found.Opaque
	return r.takeIn(below, dirty)
}

// enter leaves the host out unless its folder shows.
func (r *Recorder) enter(f *folder, bases *Tree, at string, host *tree.Entry, shows bool) (below *folder, err error) {
	below = &folder{parent: f, at: at, bases: bases, repository: f.repository, commit: f.commit}
	if shows && host.IsDir() {
		below.self, below.moved = host, f.moved || r.wasMovedIn(at, host, f.self) // guard: a folder that was moved in
		below.host, err = host.Enter()
	}
	return below, err
}

// takeWhole records all that the host has in a folder that the command has deleted or replaced.
func (r *Recorder) takeWhole(f *folder, bases *Tree, at string, host *tree.Entry) error {
	below, err := r.enter(f, bases, at, host, true)
	if err != nil {
		return err
	}
	defer below.host.Close()
	names, err := below.host.Names()
	for _, name := range names {
		path := tree.Join(at, name)
		e, lookupErr := below.host.Lookup(name)
		if err = errors.Join(err, lookupErr); e == nil {
			continue
		}
		child := bases.Child(name)
		if private, hidden := r.Conceals(path); private || hidden {
			if child == nil {
				r.put(path, &Base{Stamp: stamp.Of(e), Take: r.newTake()})
			}
			continue
		}
		if child == nil {
			child = r.take(below, path, e, nil)
		}
		if child.Base().Stamp.IsDir() && !child.taken.Whole {
			err = errors.Join(err, r.takeWhole(below, child, path, e))
		}
	}
	if base := bases.taken; err == nil {
		base.Whole = true
		r.put(at, &base)
	}
	return err
}

func (r *Recorder) newTake() int64 {
	if r.late {
		return lateTake
	}
	return time.Now().UnixNano()
}

// take records the baseline of one path. own is the command's entry there, or nil for a deletion.
func (r *Recorder) take(f *folder, at string, host, own *tree.Entry) *Tree {
	base := &Base{Take: r.newTake(), Commit: f.commit()}
	if !r.takeGit(f, at, host, base) {
		base.Stamp = r.read(f, at, host, own == nil)
		base.Unknown = !r.knows(f, at, host, own)
		r.takeDatabase(f, path.Base(at), host, own, base)
	}
	r.disarm(at)
	if base.Unknown && r.Merged != "" {
		r.pending[at] = true
	}
	// The command's new folder may since have become the host's too.
	for above := f; host != nil && above.bases.Base().Stamp == nil; above = above.parent {
		shared := above.bases.taken
		shared.Stamp = stamp.Of(above.self)
		r.put(above.at, &shared)
	}
	return r.put(at, base)
}

func (r *Recorder) read(f *folder, at string, host *tree.Entry, deleted bool) *stamp.Stamp {
	if host == nil || f.repository.kindOf(at) == git.Object || deleted && r.deleted+host.Allocated() > deletedBytes {
		return stamp.Of(host)
	}
	if deleted {
		r.deleted += host.Allocated()
	}
	return r.archive.Read(host)
}

// knows reports whether the host's entry, which has just been read, is what the command worked from.
func (r *Recorder) knows(f *folder, at string, host, own *tree.Entry) bool {
	if host.IsDir() {
		return !own.IsDir() || own.Mode == host.Mode || r.knowsMode(at, host)
	}
	if again, _ := f.host.Lookup(path.Base(at)); !stamp.Of(host).Untouched(again) || r.isStale(at) { // guard: a stale path
		return false
	}
	if host == nil {
		return r.wasAbsent(f, at, own)
	}
	change := r.changed[at]
	// Neither a read nor the same first bytes show that the command saw a new mode.
	if change != nil && own.IsFile() && own.Mode != host.Mode { // guard: a mode that was looked up earlier
		return false
	}
	if seen := r.seen[at]; seen != nil {
		return r.isVersion(seen, host)
	}
	if change == nil {
		return !f.moved && !r.clock.changed(host)
	}
	// An append reads nothing, and keeps all of the overlay's copy.
	return change.shown != nil && r.isVersion(change.shown, host) && startsWith(own, host) && layers.IsCopy(own) // guard: an older version that looks like an append
}

// wasAbsent reports whether a path that the host lacks was missing for the command too.
func (r *Recorder) wasAbsent(f *folder, at string, own *tree.Entry) bool {
	// A copied-up entry with no host file was either renamed by the command, or deleted by the host. Only the
	// host's events tell which. A folder taken after the fact is exempt: its original may be in a snapshot's layer.
	if (own.IsFile() || own.IsDir() && !r.late) && layers.IsCopy(own) {
		if r.drain(); r.missedEvents(f.at, f.self) { // guard: a deletion that no event has told of
			return false
		}
	}
	return !r.wasDeleted(at) // guard: a file that the host deleted
}

// isVersion compares with a stamp from version.
func (r *Recorder) isVersion(version *stamp.Stamp, host *tree.Entry) bool {
	return version.Untouched(host) && (r.clock.tick == 0 || version.SameContent(host, r.Stop))
}

// version has the content's hash too where a change might leave the times as they are.
func (r *Recorder) version(e *tree.Entry, stop func() bool) *stamp.Stamp {
	s := stamp.Of(e)
	if r.clock.tick > 0 && s.HasContent() {
		s.Hash = stamp.Sum(e, stop)
	}
	return s
}

func startsWith(longer, start *tree.Entry) bool {
	if !longer.IsFile() || !start.IsFile() || start.Size == 0 || longer.Size < start.Size || start.Size > maxText {
		return false
	}
	part := *longer
	part.Size = start.Size
	digest := start.Digest(nil)
	return digest != nil && slices.Equal(digest, part.Digest(nil))
}

// seeRacyFiles serves a filesystem that keeps whole seconds, where a change of this second could
// be followed by another unseen. It reads the files that have one, unless the second passes first.
func (r *Recorder) seeRacyFiles() {
	if r.clock.tick == 0 || r.Discard {
		return
	}
	passed := func() bool { return time.Since(r.clock.read) > r.clock.tick }
	_ = r.host.Walk(func(e *tree.Entry) bool { // what is missed is unknown
		if private, _ := r.Conceals(e.Path); private || passed() || strings.HasSuffix(e.Path, ".git/objects") {
			return false
		}
		if r.clock.changed(e) {
			r.seen[e.Path] = r.version(e, passed)
		}
		return true
	})
	if passed() {
		r.clock = readClock(r.host, true)
		clear(r.seen)
	}
}

// takeDatabase adds what tells later whether an SQLite database was only read.
func (r *Recorder) takeDatabase(f *folder, name string, host, own *tree.Entry, base *Base) {
	if main, isLog := strings.CutSuffix(name, sqlite.Log); isLog && host.IsFile() {
		database, _ := f.host.Lookup(main)
		base.States = sqlite.States(database, host, r.Stop)
	} else if base.Unknown && host != nil && r.isUnwrittenCopy(own) && sqlite.IsDatabase(own) {
		// A server writes too often for the host's file to tell, but SQLite never sets a time back.
		read := r.archive.Read(own)
		if again, _ := own.Parent.Lookup(name); read.Untouched(again) {
			base.Stamp, base.Unknown = read, false
		}
	}
}

// isUnwrittenCopy reports a file that still has the time of a recent version of the host's.
func (r *Recorder) isUnwrittenCopy(own *tree.Entry) bool {
	var born unix.Statx_t
	if !own.IsFile() || !layers.IsCopy(own) || unix.Statx(own.Parent.Fd(), own.Name, unix.AT_SYMLINK_NOFOLLOW, unix.STATX_BTIME, &born) != nil {
		return false
	}
	written := own.Mtim.Nano()
	return written >= r.clock.since-int64(longestTick) && written < born.Btime.Sec*int64(time.Second)+int64(born.Btime.Nsec)
}

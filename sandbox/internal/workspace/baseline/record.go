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
	// host is the host's folder, and self its entry. Both are nil where the host has none.
	host *tree.Dir
	self *tree.Entry
	// moved is true if the host may have renamed it, or a folder above it, to here since the command began.
	moved bool
	// whole is true at and below an opaque folder, which hides the host's.
	whole bool
	// refs is the host's git folder that it is in, or nil.
	refs   *git.Refs
	commit func() string
}

// recordTop records the workspace's own folder. With fresh, the layer's mode counts as the baseline, so that a chmod by the host is no change.
func (r *Recorder) recordTop(fresh bool) error {
	own, ownErr := r.layers[0].Lookup(".")
	top, err := r.host.Lookup(".")
	if own == nil || top == nil {
		return errors.Join(ownErr, err, os.ErrNotExist)
	}
	if r.Top.recorded.Take != 0 {
		return nil
	}
	base := &Base{Stamp: stamp.Of(top), Take: lateTake}
	if r.Start != nil {
		base.Stamp.Mode = r.Start.TopMode // guard: a chmod before the worker starts
	} else if fresh {
		base.Stamp.Mode = own.Mode
	}
	r.put(".", base)
	return nil
}

func (r *Recorder) recordDirty() error {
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
		err = r.recordIn(top, dirty)
	}
	if err != nil {
		r.upper.dirty = watch.Everything()
	}
	return err
}

func (r *Recorder) recordIn(f *folder, dirty *watch.Dirty) (err error) {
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
		f.refs = git.OpenRefs(r.Host, f.at)
		defer f.refs.Tree.Close()
	}
	for _, name := range names {
		err = errors.Join(err, r.visit(f, name, dirty.Below(name)))
	}
	return err
}

// namesIn lists the entries that may need a baseline, or no longer do. Frozen layers matter only for late ones.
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
		if found := f.box.Get(name); found.Top == nil {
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
		// A named box may delete a file that it made and applied, and leave no whiteout. Only the baseline then shows the deletion.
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
		bases = r.recordPath(f, at, host, found.Entry())
	}
	// A folder that was replaced stays so. It reads as a plain, empty one if the command renames it during this visit.
	found.Opaque = found.Opaque || bases.Base().Whole // guard: a replaced folder keeps its baselines
	if found.Opaque && bases.Base().Stamp.IsDir() && !bases.recorded.Whole {
		err = r.recordWhole(f, bases, at, host)
	}
	// For a single run, all in a folder that the command made has an empty baseline. A named box records each path, since the host may yet make it.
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
		return err
	}
	defer below.box.Close()
	below.whole = f.whole || found.Opaque
	return r.recordIn(below, dirty)
}

// enter opens the host's side of a subfolder, if the overlay shows that.
func (r *Recorder) enter(f *folder, bases *Tree, at string, host *tree.Entry, shows bool) (below *folder, err error) {
	below = &folder{parent: f, at: at, bases: bases, refs: f.refs, commit: f.commit}
	if shows && host.IsDir() {
		below.self, below.moved = host, f.moved || r.wasMovedIn(at, host, f.self) // guard: a folder that was moved in
		below.host, err = host.Enter()
	}
	return below, err
}

// recordWhole records all that the host has in a folder that the command has deleted or replaced.
func (r *Recorder) recordWhole(f *folder, bases *Tree, at string, host *tree.Entry) error {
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
			child = r.recordPath(below, path, e, nil)
		}
		if child.Base().Stamp.IsDir() && !child.recorded.Whole {
			err = errors.Join(err, r.recordWhole(below, child, path, e))
		}
	}
	if base := bases.recorded; err == nil {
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

// recordPath records the baseline of one path. own is the command's entry there, or nil for a deletion.
func (r *Recorder) recordPath(f *folder, at string, host, own *tree.Entry) *Tree {
	base := &Base{Take: r.newTake(), Commit: f.commit()}
	if !r.recordGit(f, at, host, base) {
		base.Stamp = r.read(f, at, host, own == nil)
		base.Unknown = !r.Fixed && !r.knows(f, at, host, own)
		r.recordDatabase(f, path.Base(at), host, own, base)
	}
	r.unwatchRead(at)
	if base.Unknown && r.Merged != "" {
		r.pending[at] = true
	}
	// The host has a file here, so the folders above that the command made are now the host's too.
	for above := f; host != nil && above.bases.Base().Stamp == nil; above = above.parent {
		shared := above.bases.recorded
		shared.Stamp = stamp.Of(above.self)
		r.put(above.at, &shared)
	}
	return r.put(at, base)
}

func (r *Recorder) read(f *folder, at string, host *tree.Entry, deleted bool) *stamp.Stamp {
	if host == nil || f.refs.KindOf(at) == git.Object || deleted && r.deleted+host.Allocated() > deletedBytes {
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
	// A read or an append proves that the command had the host's new content, but not its new mode.
	if change != nil && own.IsFile() && own.Mode != host.Mode { // guard: a mode that was looked up earlier
		return false
	}
	if seen := r.seen[at]; seen != nil {
		return r.isVersion(seen, host)
	}
	if change == nil {
		return !f.moved && !r.clock.changed(host)
	}
	// A command that appends causes no read event, but its file is a copy that starts with the host's version.
	return change.shown != nil && r.isVersion(change.shown, host) && startsWith(own, host) && layers.IsCopy(own) // guard: an older version that looks like an append
}

// wasAbsent reports whether a path that the host lacks was missing for the command too.
func (r *Recorder) wasAbsent(f *folder, at string, own *tree.Entry) bool {
	// A copied-up entry with no host file was either renamed by the command, or deleted by the host. Only the
	// host's events tell which. A folder that is recorded late is exempt: its original may be in a snapshot's layer.
	if (own.IsFile() || own.IsDir() && !r.late) && layers.IsCopy(own) {
		if r.drain(); r.missedEvents(f.at, f.self) { // guard: a deletion that no event has told of
			return false
		}
	}
	return !r.wasDeleted(at) // guard: a file that the host deleted
}

// isVersion reports whether the host still has a version that was stamped earlier.
func (r *Recorder) isVersion(version *stamp.Stamp, host *tree.Entry) bool {
	return version.Untouched(host) && (r.clock.resolution == 0 || version.SameContent(host, r.Stop))
}

// version stamps a file. On a filesystem with whole seconds it adds the hash, since a change might leave the times as they are.
func (r *Recorder) version(e *tree.Entry, stop func() bool) *stamp.Stamp {
	s := stamp.Of(e)
	if r.clock.resolution > 0 && s.HasContent() {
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

// stampRacyFiles is for a filesystem that keeps whole seconds, where a file that changed in this second could change
// again with the same ctime. It hashes those files, unless the second passes first; the clock then starts again.
func (r *Recorder) stampRacyFiles() {
	if r.clock.resolution == 0 || r.Discard {
		return
	}
	passed := func() bool { return time.Since(r.clock.read) > r.clock.resolution }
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

// recordDatabase adds what tells later whether an SQLite database was only read.
func (r *Recorder) recordDatabase(f *folder, name string, host, own *tree.Entry, base *Base) {
	if main, isLog := strings.CutSuffix(name, sqlite.Log); isLog && host.IsFile() {
		base.States = sqlite.States(f.host.Get(main), host, r.Stop)
	} else if base.Unknown && host != nil && r.isUnwrittenCopy(own) && sqlite.IsDatabase(own) {
		// A server writes too often for the host's file to be the baseline. The unwritten copy is what the command got.
		read := r.archive.Read(own)
		if again := own.Parent.Get(name); read.Untouched(again) {
			base.Stamp, base.Unknown = read, false
		}
	}
}

// isUnwrittenCopy reports a copied-up file whose modification time is from before the copy. SQLite never sets a time back.
func (r *Recorder) isUnwrittenCopy(own *tree.Entry) bool {
	var born unix.Statx_t
	if !own.IsFile() || !layers.IsCopy(own) || unix.Statx(own.Parent.Fd(), own.Name, unix.AT_SYMLINK_NOFOLLOW, unix.STATX_BTIME, &born) != nil {
		return false
	}
	written := own.Mtim.Nano()
	return written >= r.clock.since-int64(coarsestResolution) && written < born.Btime.Sec*int64(time.Second)+int64(born.Btime.Nsec)
}

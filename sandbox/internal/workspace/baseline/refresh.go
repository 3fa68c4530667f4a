package baseline

import (
	"maps"
	"math"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/workspace/git"
	"box/sandbox/internal/workspace/stamp"
	"box/sandbox/internal/workspace/tree"
	"box/sandbox/internal/workspace/watch"
)

// refreshState is what it takes to keep the overlay showing the host's changes.
type refreshState struct {
	// pending holds the paths that the host has changed, and the overlay may not show yet.
	pending map[string]bool
	stale   map[string]*staleness
	// outdated is true if the overlay needs a refresh, and refreshed if it has had one since the command began.
	outdated, refreshed bool
	lastRefresh         time.Time
	// readWatches counts the watches that watchRead has set.
	readWatches int
	// commands counts those that are running in a named box.
	commands int
	// ownWrites has the files that box itself has put in the upper layer since the last Look, and nil for those it removed.
	ownWrites map[string]*stamp.Stamp
	// databases has those that the command is known to have changed, each with its files' inodes and times then.
	databases map[string]string
	// last caches the folder that was last opened, since paths come sorted.
	last struct {
		Folder
		at     string
		opaque bool
	}
}

// staleness is the time for which the overlay has shown an old version of a path. ended is true once it no longer does.
type staleness struct {
	first, last time.Time
	ended       bool
}

// Begin readies a named box for a command, which then sees the host as it is now. Call End after it.
func (r *Recorder) Begin() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ending.Load() {
		return
	}
	now := readClock(r.host, true)
	_ = r.sync() // the command's end reports it
	r.commands++
	r.outdated = true
	r.showHost(true)
	// Only with no other command running may the host's changes be forgotten: that one may have read older versions.
	if r.commands == 1 {
		changed := r.changed
		r.clock = now
		r.forgetHostChanges()
		r.markSeen(changed)
	}
	if !r.Fixed {
		r.watcher.SetAlarm(r.nextLook())
		r.wake()
	}
}

// End follows each Begin.
func (r *Recorder) End() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.commands--
}

// markSeen notes that the next command starts with the host's present version of the paths that had changed.
func (r *Recorder) markSeen(changed map[string]*hostChange) {
	for at := range changed {
		r.onHost(at, func(e *tree.Entry) {
			if r.clock.resolution == 0 && r.clock.changed(e) && !r.pending[at] {
				r.seen[at] = stamp.Of(e)
			}
		})
	}
	for at := range r.pending {
		r.noteChange(at, true)
	}
	maps.DeleteFunc(r.stale, func(_ string, s *staleness) bool { return s.ended })
	if r.Index != nil && !r.pending[r.Index.Path] {
		r.Index.Context = git.IndexContext(r.Host, r.Index.Path)
		r.onHost(r.Index.Path, func(e *tree.Entry) { r.pinIndex(openFile(e)) })
	}
	r.stampRacyFiles()
}

// Stale lists the paths of which the overlay has shown an old version for at least pollInterval, since a time.
func (r *Recorder) Stale(since time.Time) (paths []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for at, s := range r.stale {
		if s.last.Sub(s.first) >= pollInterval && !s.last.Before(since) {
			paths = append(paths, at)
		}
	}
	slices.Sort(paths)
	return paths
}

func (r *Recorder) isStale(at string) bool {
	for ; at != "." && len(r.stale) > 0; at = path.Dir(at) {
		if r.stale[at] != nil && !r.stale[at].ended {
			return true
		}
	}
	return false
}

// mayMissEvents is true while some folder has no watch, or another machine may write to the filesystem.
func (r *Recorder) mayMissEvents() bool {
	return r.incomplete || len(r.unlisted) > 0 || !r.host.IsLocal()
}

// showHost makes the overlay show the pending paths. It returns when to call it again, if no event comes first.
func (r *Recorder) showHost(starting bool) time.Time {
	defer r.closeFolder()
	age := time.Since(r.lastRefresh)
	if r.lastRefresh.IsZero() {
		age = time.Since(r.clock.read)
	}
	switch {
	case starting:
	case age >= pollInterval && (r.mayMissEvents() || len(r.pending) > 0):
		r.outdated = true
	case r.outdated && age < refreshPause:
		return time.Now().Add(refreshPause - age)
	}
	r.reloadApplied() // an apply that is yet to be read would put off the index, and with it each branch
	// The index goes first. With the host's new ref and the old index, the command's next commit would revert the host's.
	if r.Index != nil && r.pending[r.Index.Path] && r.Top.Find(r.Index.Path) != nil {
		r.showPending(r.Index.Path, starting)
	}
	refreshes := r.outdated
	if refreshes {
		r.refresh()
	}
	// In reverse order, a folder comes after its entries, and may be empty by then.
	for _, at := range slices.Backward(slices.Sorted(maps.Keys(r.pending))) {
		if (refreshes || !r.isStale(at)) && !r.ending.Load() {
			r.showPending(at, starting)
		}
	}
	return r.nextLook()
}

// reloadApplied reports whether a named box has been applied or undone since the last call.
func (r *Recorder) reloadApplied() bool {
	if !r.isLive() || !r.loadApplied() {
		return false
	}
	r.recheck(".")
	return true
}

// recheck makes the paths with baselines pending, at and below one. The upper layer may hold a mere copy of each.
func (r *Recorder) recheck(top string) {
	r.Top.Find(top).walk(top, func(at string, t *Tree) {
		if t.IsApplied() || t.recorded.Stamp != nil {
			r.pending[at] = true
		}
	})
}

// nextLook returns the zero time if events will tell of all that is left to do.
func (r *Recorder) nextLook() time.Time {
	// Recording a baseline can drain inotify, and so leave dirty paths that no new event will wake us for.
	if !r.mayMissEvents() && len(r.pending)+len(r.upper.missed) == 0 && (r.upper.dirty == nil || r.Untracked) {
		return time.Time{}
	}
	next := time.Now().Add(pollInterval / 4)
	if len(r.pending) == 0 && r.upper.dirty == nil {
		next = time.Now().Add(r.pollPause(pollInterval / 4))
	}
	if len(r.unlisted) > 0 {
		return earliest(next, r.nextTurn)
	}
	return next
}

func (r *Recorder) refresh() {
	r.Refresh()
	r.outdated, r.refreshed, r.lastRefresh = false, true, time.Now()
}

// A result says whether the overlay shows the host's version of a path, should be asked later, or shows an old one.
type result int

const (
	shown result = iota
	later
	stale
)

// showPending tries to show a pending path, and keeps track of how long it has been stale.
func (r *Recorder) showPending(at string, starting bool) {
	switch s := r.stale[at]; r.show(at, starting) {
	case shown:
		if delete(r.pending, at); s != nil {
			s.ended = true
		}
	case stale:
		if s == nil || s.ended && s.last.Sub(s.first) < pollInterval {
			s = &staleness{first: time.Now()}
			r.stale[at] = s
		}
		// A command that starts with an old version always has that in its receipt, however soon it ends.
		if s.last, s.ended = time.Now(), false; starting {
			s.first = s.last.Add(-pollInterval)
		}
	}
}

func (r *Recorder) show(at string, starting bool) result {
	if private, hidden := r.Conceals(at); private || hidden || at == "." {
		return shown
	}
	f, opaque := r.openFolder(path.Dir(at))
	name := path.Base(at)
	found, host := f.Box.Get(name), f.Host.Get(name)
	switch {
	case opaque && len(f.Box) == 0:
		return shown // the command has deleted its folder
	case found.Top != nil || opaque:
		return r.showCovered(at, f, found, opaque, starting)
	case !r.shows(at, host):
		return stale
	case r.isIndexBehind(at) || !r.knowsSize(at, host):
		return later
	}
	if f.Bases.Child(name).IsApplied() && !f.Bases.Child(name).Base().Stamp.LooksLike(host) {
		r.put(at, nil)
	}
	if !starting || r.commands > 1 {
		r.watchRead(at, host)
	}
	return shown
}

// isIndexBehind reports a branch that the host has moved, while the command's own index may not match the new commit yet.
func (r *Recorder) isIndexBehind(at string) (behind bool) {
	if r.Index == nil || !strings.Contains("/"+at, "/refs/heads/") || r.Top.Find(r.Index.Path) == nil {
		return false
	}
	r.onHost(r.Index.Path+".lock", func(lock *tree.Entry) { behind = lock != nil && time.Since(time.Unix(lock.Ctim.Unix())) < pollInterval })
	return behind || r.pending[r.Index.Path]
}

// openFolder returns a folder that stays open until the next call, or closeFolder. With opaque, the host's is hidden.
func (r *Recorder) openFolder(at string) (f Folder, opaque bool) {
	if r.last.at != at {
		r.closeFolder()
		box, opaque, _ := r.layers.Descend(at) // what cannot be opened has nothing of the command's
		r.last.Folder, r.last.at, r.last.opaque = Folder{r.Top.Find(at), box, r.host.OpenBelow(at)}, at, opaque
	}
	return r.last.Folder, r.last.opaque
}

func (r *Recorder) closeFolder() {
	r.last.Box.Close()
	r.last.Host.Close()
	r.last.Folder, r.last.at = Folder{}, ""
}

// onHost calls use with the host's entry at a path, or nil, while its folder is open.
func (r *Recorder) onHost(at string, use func(*tree.Entry)) {
	dir := r.host.OpenBelow(path.Dir(at))
	defer dir.Close()
	use(dir.Get(path.Base(at)))
}

// openMerged opens a folder through the overlay. Close it soon: a refresh does not reach what is open.
func (r *Recorder) openMerged(at string) *tree.Dir {
	top, err := tree.Open(r.Merged)
	if err != nil {
		return nil
	}
	defer top.Close()
	return top.OpenBelow(at)
}

// lookMerged looks a path up through the overlay. Only the entry's attributes can be used, since its folder is closed.
func (r *Recorder) lookMerged(at string) *tree.Entry {
	dir := r.openMerged(path.Dir(at))
	defer dir.Close()
	return dir.Get(path.Base(at))
}

// shows reports whether the overlay shows the host's entry, and not an earlier one at that path.
func (r *Recorder) shows(at string, host *tree.Entry) bool {
	merged := r.lookMerged(at)
	if merged == nil || host == nil || merged.Ino == host.Ino {
		return (merged == nil) == (host == nil)
	}
	// Over several filesystems, an overlay makes up the inode numbers of its folders.
	top, own := r.host.Get("."), r.layers[len(r.layers)-1].Get(".")
	return merged.IsDir() && host.IsDir() && (top == nil || own == nil || top.Dev != own.Dev)
}

// knowsSize reports whether the overlay has a file's present size. stat and read always see
// the true one, but copy_file_range stops at the size that the overlay cached, which FIONREAD tells.
func (r *Recorder) knowsSize(at string, host *tree.Entry) bool {
	if !host.IsFile() || host.Size > math.MaxInt32 {
		return true
	}
	dir := r.openMerged(path.Dir(at))
	defer dir.Close()
	file := openFile(dir.Get(host.Name))
	if file == nil {
		return true
	}
	defer file.Close()
	size, err := unix.IoctlGetInt(int(file.Fd()), unix.TIOCINQ)
	return err != nil || int64(size) >= host.Size
}

// watchRead watches for the command to read the host's new version of a file. That version is then a known baseline.
func (r *Recorder) watchRead(at string, host *tree.Entry) {
	change := r.changed[at]
	if r.unwatchRead(at); change == nil || !host.IsFile() || r.readWatches >= watch.Share() || r.Discard || r.clock.resolution > 0 && host.Size > maxText {
		return
	}
	delete(r.seen, at)
	fd, err := unix.Openat2(unix.AT_FDCWD, r.Merged+"/"+at, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
	if err != nil {
		return
	}
	defer unix.Close(fd)
	if change.shown = r.version(host, r.Stop); r.isIndex(at) {
		change.pin = openFile(host)
	}
	// A read counts only after an open, since an earlier descriptor may have the old file. A mapped file gives no event until its close.
	change.watch = r.watcher.Add(fd, unix.IN_OPEN|unix.IN_ACCESS|unix.IN_CLOSE_NOWRITE|unix.IN_MOVE_SELF, func(mask uint32, _ string) {
		if mask&unix.IN_OPEN != 0 {
			change.opened = true
		} else if change.opened || mask&unix.IN_MOVE_SELF != 0 {
			if r.seen[at] = change.shown; change.pin != nil {
				r.pinIndex(change.pin)
				change.pin = nil
			}
			r.unwatchRead(at)
		}
	})
	if change.watch != 0 {
		r.readWatches++
	}
}

func (r *Recorder) unwatchRead(at string) {
	change := r.changed[at]
	if change == nil {
		return
	}
	if change.watch != 0 {
		r.readWatches--
		r.watcher.Remove(change.watch)
	}
	_ = change.pin.Close() // it may be nil
	change.shown, change.watch, change.opened, change.pin = nil, 0, false, nil
}

func (r *Recorder) unwatchReads() {
	for at := range r.changed {
		r.unwatchRead(at)
	}
}

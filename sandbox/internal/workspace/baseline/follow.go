package baseline

import (
	"maps"
	"math"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/workspace/layers"
	"box/sandbox/internal/workspace/stamp"
	"box/sandbox/internal/workspace/tree"
	"box/sandbox/internal/workspace/watch"
)

// following keeps the overlay showing the host's changes.
type following struct {
	// pending holds the changed paths that it may not show yet.
	pending map[string]bool
	stale   map[string]*staleness
	// outdated is true if it needs a refresh, and refreshed if it has had one since the command began.
	outdated, refreshed bool
	lastRefresh         time.Time
	// armed counts the watches for reads.
	armed int
	// commands counts those that are running in a named box.
	commands int
	// followed has what box itself has left in the upper layer, or taken from it, since the last Look.
	followed map[string]*stamp.Stamp
	// databases has those that the command is known to have changed, each with the state of its files then.
	databases map[string]string
	// last is the folder that was last opened, since paths come sorted.
	last struct {
		Folder
		at     string
		opaque bool
	}
}

// staleness is the time for which the overlay has shown an old version. ended is true once it no longer does.
type staleness struct {
	first, last time.Time
	ended       bool
}

// Begin readies a named box for a command, which then sees the host as it is now. Call end after it.
func (r *Recorder) Begin() (end func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ending.Load() {
		return func() {}
	}
	now := readClock(r.host, true)
	_ = r.sync() // the command's end reports it
	r.commands++
	r.outdated = true
	r.showHost(true)
	// A command that is still running may have read what has changed since it began.
	if r.commands == 1 {
		changed := r.changed
		r.clock = now
		r.forgetHostChanges()
		r.beginAnew(changed)
	}
	r.watcher.SetAlarm(r.nextLook())
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.commands--
	}
}

func (r *Recorder) beginAnew(changed map[string]*hostChange) {
	for at := range changed {
		r.onHost(at, func(e *tree.Entry) {
			if r.clock.tick == 0 && r.clock.changed(e) && !r.pending[at] {
				r.seen[at] = stamp.Of(e)
			}
		})
	}
	for at := range r.pending {
		r.noteChange(at, true)
	}
	maps.DeleteFunc(r.stale, func(_ string, s *staleness) bool { return s.ended })
	if r.Index != nil && !r.pending[r.Index.Path] {
		r.Index.Context = r.contextOf(r.Index.Path)
		r.onHost(r.Index.Path, func(e *tree.Entry) { r.pinIndex(openFile(e)) })
	}
	r.seeRacyFiles()
}

// Stale lists the paths of which the overlay has shown an old version for more than a moment, since a time.
func (r *Recorder) Stale(since time.Time) (paths []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for at, s := range r.stale {
		if s.last.Sub(s.first) >= tick && !s.last.Before(since) {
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

// isBlind is true while the host could change something with no event.
func (r *Recorder) isBlind() bool { return r.incomplete || len(r.unlisted) > 0 || !r.host.IsLocal() }

// showHost returns when it should be called again, if no event comes first.
func (r *Recorder) showHost(starting bool) time.Time {
	defer r.closeFolder()
	age := time.Since(r.lastRefresh)
	if r.lastRefresh.IsZero() {
		age = time.Since(r.clock.read)
	}
	switch {
	case starting:
	case age >= tick && (r.isBlind() || len(r.pending) > 0):
		r.outdated = true
	case r.outdated && age < refreshPause:
		return time.Now().Add(refreshPause - age)
	}
	// The index goes first, since git would take a ref that shows for one that the index follows.
	if r.Index != nil && r.pending[r.Index.Path] && r.Top.Find(r.Index.Path) != nil {
		r.follow(r.Index.Path, starting)
	}
	refreshes := r.outdated
	if refreshes {
		r.refresh()
	}
	r.reloadApplied()
	// A folder comes after what is in it.
	for _, at := range slices.Backward(slices.Sorted(maps.Keys(r.pending))) {
		if (refreshes || !r.isStale(at)) && !r.ending.Load() {
			r.follow(at, starting)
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

// recheck queues the taken paths, at and below one, that the command might not have changed.
func (r *Recorder) recheck(top string) {
	r.Top.Find(top).walk(top, func(at string, t *Tree) {
		if t.IsApplied() || t.taken.Stamp != nil {
			r.pending[at] = true
		}
	})
}

func (r *Recorder) nextLook() time.Time {
	// Recording a baseline can drain inotify, and so leave dirty paths that no new event will wake us for.
	if !r.isBlind() && len(r.pending)+len(r.upper.missed) == 0 && (r.upper.dirty == nil || r.Untracked) {
		return time.Time{}
	}
	next := time.Now().Add(tick / 4)
	if len(r.unlisted) > 0 {
		return earliest(next, r.nextTurn)
	}
	return next
}

func (r *Recorder) refresh() {
	layers.Refresh(r.Merged)
	r.outdated, r.refreshed, r.lastRefresh = false, true, time.Now()
}

// The results of an attempt to show a path.
type result int

const (
	shown result = iota
	later
	stale
)

func (r *Recorder) follow(at string, starting bool) {
	switch s := r.stale[at]; r.show(at, starting) {
	case shown:
		if delete(r.pending, at); s != nil {
			s.ended = true
		}
	case stale:
		if s == nil || s.ended && s.last.Sub(s.first) < tick {
			s = &staleness{first: time.Now()}
			r.stale[at] = s
		}
		// A command that starts with an old version is told, however short it is.
		if s.last, s.ended = time.Now(), false; starting {
			s.first = s.last.Add(-tick)
		}
	}
}

func (r *Recorder) show(at string, starting bool) result {
	if private, hidden := r.Conceals(at); private || hidden || at == "." {
		return shown
	}
	f, opaque := r.openFolder(path.Dir(at))
	name := path.Base(at)
	found, _ := f.Box.Lookup(name)
	host, _ := f.Host.Lookup(name)
	switch {
	case opaque && len(f.Box) == 0:
		return shown // the command has deleted its folder
	case found.Top != nil || opaque:
		return r.showTaken(at, f, found, opaque, starting)
	case !r.shows(at, host):
		return stale
	case r.isBehind(at) || !r.knowsSize(at, host):
		return later
	}
	if f.Bases.Child(name).IsApplied() && !f.Bases.Child(name).Base().Stamp.LooksLike(host) {
		r.put(at, nil)
	}
	if !starting || r.commands > 1 {
		r.arm(at, host)
	}
	return shown
}

// isBehind reports a branch whose new commit the command's index may not have yet.
func (r *Recorder) isBehind(at string) (behind bool) {
	if r.Index == nil || !strings.Contains("/"+at, "/refs/heads/") || r.Top.Find(r.Index.Path) == nil {
		return false
	}
	r.onHost(r.Index.Path+".lock", func(lock *tree.Entry) { behind = lock != nil && time.Since(time.Unix(lock.Ctim.Unix())) < tick })
	return behind || r.pending[r.Index.Path]
}

// openFolder returns a folder that is good until the next call, or closeFolder.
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

func (r *Recorder) onHost(at string, use func(*tree.Entry)) {
	dir := r.host.OpenBelow(path.Dir(at))
	defer dir.Close()
	e, _ := dir.Lookup(path.Base(at))
	use(e)
}

// openMerged must be closed soon: a refresh passes over what is open.
func (r *Recorder) openMerged(at string) *tree.Dir {
	top, err := tree.Open(r.Merged)
	if err != nil {
		return nil
	}
	defer top.Close()
	return top.OpenBelow(at)
}

// lookMerged returns an entry that is good only for its attributes.
func (r *Recorder) lookMerged(at string) *tree.Entry {
	dir := r.openMerged(path.Dir(at))
	defer dir.Close()
	e, _ := dir.Lookup(path.Base(at))
	return e
}

// shows reports whether the overlay has the host's entry.
func (r *Recorder) shows(at string, host *tree.Entry) bool {
	merged := r.lookMerged(at)
	if merged == nil || host == nil || merged.Ino == host.Ino {
		return (merged == nil) == (host == nil)
	}
	// Over several filesystems, an overlay makes up the inode numbers of its folders.
	top, _ := r.host.Lookup(".")
	own, _ := r.layers[len(r.layers)-1].Lookup(".")
	return merged.IsDir() && host.IsDir() && (top == nil || own == nil || top.Dev != own.Dev)
}

// knowsSize reports whether the overlay has a file's present size. It gives stat and read
// the true one, but copy_file_range stops at the size that it found at its look-up.
func (r *Recorder) knowsSize(at string, host *tree.Entry) bool {
	if !host.IsFile() || host.Size > math.MaxInt32 {
		return true
	}
	dir := r.openMerged(path.Dir(at))
	defer dir.Close()
	merged, _ := dir.Lookup(host.Name)
	file := openFile(merged)
	if file == nil {
		return true
	}
	defer file.Close()
	size, err := unix.IoctlGetInt(int(file.Fd()), unix.TIOCINQ)
	return err != nil || int64(size) >= host.Size
}

// arm asks to be told when the command reads the version that the overlay now shows.
func (r *Recorder) arm(at string, host *tree.Entry) {
	change := r.changed[at]
	if r.disarm(at); change == nil || !host.IsFile() || r.armed >= watch.Share() || r.Discard || r.clock.tick > 0 && host.Size > maxText {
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
	// A read counts only after an open, since an earlier descriptor may have had the old bytes. A mapping gives no event but its close.
	change.watch = r.watcher.Add(fd, unix.IN_OPEN|unix.IN_ACCESS|unix.IN_CLOSE_NOWRITE|unix.IN_MOVE_SELF, func(mask uint32, _ string) {
		if mask&unix.IN_OPEN != 0 {
			change.opened = true
		} else if change.opened || mask&unix.IN_MOVE_SELF != 0 {
			if r.seen[at] = change.shown; change.pin != nil {
				r.pinIndex(change.pin)
				change.pin = nil
			}
			r.disarm(at)
		}
	})
	if change.watch != 0 {
		r.armed++
	}
}

func (r *Recorder) disarm(at string) {
	change := r.changed[at]
	if change == nil {
		return
	}
	if change.watch != 0 {
		r.armed--
		r.watcher.Remove(change.watch)
	}
	_ = change.pin.Close() // it may be nil
	change.shown, change.watch, change.opened, change.pin = nil, 0, false, nil
}

func (r *Recorder) disarmAll() {
	for at := range r.changed {
		r.disarm(at)
	}
}

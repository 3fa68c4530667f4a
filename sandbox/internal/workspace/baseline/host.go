package baseline

import (
	"os"
	"path"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/workspace/stamp"
	"box/sandbox/internal/workspace/tree"
	"box/sandbox/internal/workspace/watch"
)

const (
	// mostChanged bounds the changed paths that are remembered. Past it, times alone tell.
	mostChanged = 100_000
	// The host's folders are watched in turns of this length, with a longer rest between them.
	walkTurn, walkRest = 3 * time.Millisecond, 20 * time.Millisecond
)

// hostWatch follows the host's side. All but its folders is about the time since the command began.
type hostWatch struct {
	folders watch.Folders
	// inodes has those of the watched folders.
	inodes map[string]uint64
	// unlisted holds the folders that are yet to be watched and listed, the nearest first.
	unlisted []string
	nextTurn time.Time
	// incomplete is true if some folder has no watch.
	incomplete bool

	changed map[string]*hostChange
	// movedIn holds the folders that may have been put in their place, and early those that changed before their watch.
	movedIn, early map[string]bool
}

// hostChange is a path that the host has changed.
type hostChange struct {
	// existed is true if something may have been there before, and movedAway if that was a folder that left whole.
	existed, movedAway bool
	// shown is the version that the overlay has been showing since, or nil. watch tells when the command reads that.
	shown  *stamp.Stamp
	watch  int
	opened bool
	// pin is that version of the workspace's index.
	pin *os.File
}

func (r *Recorder) watchHost() {
	r.folders = watch.Folders{Watcher: r.watcher, Mask: watch.Names | unix.IN_MODIFY | unix.IN_ATTRIB, Changed: r.hostChanged}
	r.rewatchHost()
}

// rewatchHost starts over after events were lost.
func (r *Recorder) rewatchHost() {
	r.folders.Drop(".")
	r.disarmAll()
	r.inodes, r.unlisted, r.incomplete, r.outdated = map[string]uint64{}, []string{"."}, false, r.inodes != nil
	clear(r.changed)
	r.recheck(".")
	if top, _ := r.host.Lookup("."); top != nil {
		r.watchFolder(".", top)
	}
}

func (r *Recorder) forgetHostChanges() {
	r.disarmAll()
	r.changed, r.movedIn, r.early, r.seen = map[string]*hostChange{}, map[string]bool{}, map[string]bool{}, map[string]*stamp.Stamp{}
	r.refreshed = false
}

func (r *Recorder) hostChanged(at string, mask uint32) {
	if private, hidden := r.Conceals(at); private || hidden {
		return
	}
	change := r.noteChange(at, mask&unix.IN_CREATE == 0)
	// The watch would keep the overlay's inode, with its old size and mode, through a refresh.
	r.disarm(at)
	// What is written in place can be read at once, so a busy log has only a refresh at each tick.
	r.outdated = r.outdated || mask&^unix.IN_MODIFY != 0
	if mask&unix.IN_ISDIR == 0 || mask&watch.Names == 0 {
		return
	}
	r.recheck(at)
	if mask&(unix.IN_CREATE|unix.IN_MOVED_TO) != 0 {
		r.movedIn[at], r.unlisted = true, append(r.unlisted, at)
		r.upper.dirty = r.upper.dirty.Mark(at, false)
	}
	change.movedAway = change.movedAway || change.existed && mask&unix.IN_MOVED_FROM != 0
}

func (r *Recorder) noteChange(at string, existed bool) *hostChange {
	if r.pending[at] = true; r.changed[at] == nil {
		r.changed[at] = &hostChange{existed: existed}
	}
	return r.changed[at]
}

// watchMore takes a turn at the unlisted folders, and returns the time of the next.
func (r *Recorder) watchMore() time.Time {
	if began := time.Now(); began.After(r.nextTurn) {
		for len(r.unlisted) > 0 && time.Since(began) < walkTurn && !r.ending.Load() {
			at := r.unlisted[0]
			r.unlisted = r.unlisted[1:]
			r.list(at)
		}
		if time.Since(began) >= walkTurn {
			r.nextTurn = time.Now().Add(walkRest)
		}
	}
	if len(r.unlisted) == 0 {
		return time.Time{}
	}
	return r.nextTurn
}

// list watches a folder, and queues those in it.
func (r *Recorder) list(at string) {
	// The rest of the share is for the folders in which the command takes something.
	if r.folders.Count() >= watch.Share()*9/10 {
		r.unlisted, r.incomplete = nil, true
		return
	}
	parent := r.host.OpenBelow(path.Dir(at))
	defer parent.Close()
	above, _ := parent.Lookup(".")
	self, _ := parent.Lookup(path.Base(at))
	// Another filesystem has an overlay of its own. Git changes its objects only along with a ref or the index.
	if private, hidden := r.Conceals(at); private || hidden || !self.IsDir() || !self.Volume().SameMount(r.host.Volume()) || r.isObjects(at) {
		return
	}
	moved := r.movedIn[path.Dir(at)]
	if moved = r.wasMovedIn(at, self, above) || moved; moved {
		r.movedIn[at] = true
	}
	const withoutFolders = 2 // links: its name, and its own "."
	if self, _ = parent.Lookup(path.Base(at)); !r.folders.Has(at) || !self.IsDir() || self.Nlink == withoutFolders && !moved && !r.early[at] && r.host.IsLocal() {
		return
	}
	dir, _ := self.Enter()
	defer dir.Close()
	for more := dir != nil; more && !r.ending.Load(); {
		entries := dir.Entries()
		for _, entry := range entries {
			if entry.IsDir() {
				r.unlisted = append(r.unlisted, tree.Join(at, entry.Name()))
			} else if moved || r.early[at] && r.isChanged(dir, entry.Name()) { // guard: a folder that was moved in (2)
				r.noteChange(tree.Join(at, entry.Name()), false)
			}
		}
		more = len(entries) > 0
	}
}

// isChanged finds a file that was saved before its folder had a watch.
func (r *Recorder) isChanged(dir *tree.Dir, name string) bool {
	e, _ := dir.Lookup(name)
	return r.clock.changed(e) && r.seen[e.Path] == nil
}

func (r *Recorder) isObjects(at string) bool {
	return strings.HasSuffix(r.Host+"/"+at, ".git/objects")
}

func (r *Recorder) watchFolder(at string, self *tree.Entry) {
	dir, _ := self.Enter()
	defer dir.Close()
	if !r.folders.Add(at, dir) {
		r.incomplete = r.incomplete || r.folders.Has(path.Dir(at)) || at == "."
		return
	}
	// Whatever came before the watch has left its time by now.
	now, _ := dir.Lookup(".")
	r.inodes[at], r.early[at] = self.Ino, now == nil || r.clock.changed(now)
	r.outdated = r.outdated || r.early[at]
}

// wasMovedIn reports whether the host may have put a folder in its place since the command
// began. The files in it would have their old times. It also starts to watch the folder.
func (r *Recorder) wasMovedIn(at string, self, parent *tree.Entry) bool {
	if r.folders.Has(at) {
		return r.movedIn[at] || r.inodes[at] != self.Ino
	}
	if r.watcher != nil {
		r.watchFolder(at, self)
	}
	// A rename changes the time of the folder, and of the one that it comes to.
	switch seen := r.seen[at]; {
	case r.movedIn[at] || !r.clock.changed(self) || !r.clock.changed(parent):
	case seen != nil && seen.Inode == self.Ino:
	case r.late:
		// Both will have changed at some time in a box's life, but only a rename leaves the modification time.
		r.movedIn[at] = self.Mtim.Nano() < r.clock.since
	case !r.missedEvents(path.Dir(at), parent):
		r.drain()
	default:
		// Until its first refresh, the overlay remembers which folder the command was given.
		shown := r.lookMerged(at)
		r.movedIn[at] = r.refreshed || !r.host.IsLocal() || shown == nil || shown.Ino != self.Ino
	}
	return r.movedIn[at]
}

// missedEvents reports whether a folder may have changed with no event to tell.
func (r *Recorder) missedEvents(at string, self *tree.Entry) bool {
	if r.folders.Has(at) && r.host.IsLocal() {
		return r.early[at]
	}
	return r.clock.changed(self)
}

func (r *Recorder) knowsMode(at string, host *tree.Entry) bool {
	if seen := r.seen[at]; seen != nil {
		return seen.Mode == host.Mode
	}
	return r.changed[at] == nil && !r.missedEvents(at, host)
}

func (r *Recorder) wasDeleted(at string) bool {
	return r.changed[at] != nil && r.changed[at].existed || r.wasMovedAway(at)
}

func (r *Recorder) wasMovedAway(at string) bool {
	for ; at != "." && len(r.changed) > 0; at = path.Dir(at) {
		if r.changed[at] != nil && r.changed[at].movedAway {
			return true
		}
	}
	return false
}

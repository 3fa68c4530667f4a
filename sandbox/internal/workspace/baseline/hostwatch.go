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
	// mostChanged bounds the host's changed paths that are remembered. Past it, only their ctimes are used.
	mostChanged = 100_000
	// Watches are added for walkTurn at a time, with walkRest between, to leave the CPU to the command.
	walkTurn, walkRest = 3 * time.Millisecond, 20 * time.Millisecond
)

// hostWatch watches the host's folders. changed, movedIn and early cover the time since the command began.
type hostWatch struct {
	folders watch.Folders
	// inodes has the inode number of each watched folder.
	inodes map[string]uint64
	// unlisted holds the folders that are yet to be watched and listed, the nearest first.
	unlisted []string
	nextTurn time.Time
	// incomplete is true if some folder has no watch.
	incomplete bool

	changed map[string]*hostChange
	// movedIn holds the folders that a rename may have put in their place, and early those that changed before they had a watch.
	movedIn, early map[string]bool
}

// hostChange is a path that the host has changed.
type hostChange struct {
	// existed is true if something may have been there before, and movedAway if that was a folder that was renamed.
	existed, movedAway bool
	// shown is the new version that the overlay shows, or nil. watch tells when the command opens and reads that.
	shown  *stamp.Stamp
	watch  int
	opened bool
	// pin holds that version open, if the path is the workspace's index.
	pin *os.File
}

func (r *Recorder) watchHost() {
	r.folders = watch.Folders{Watcher: r.watcher, Mask: watch.Names | unix.IN_MODIFY | unix.IN_ATTRIB, Changed: r.hostChanged}
	if r.Fixed {
		r.folders.Watcher = nil
	}
	r.rewatchHost()
}

// rewatchHost starts over after events were lost.
func (r *Recorder) rewatchHost() {
	r.folders.Drop(".")
	r.unwatchReads()
	r.inodes, r.unlisted, r.incomplete, r.outdated = map[string]uint64{}, []string{"."}, false, r.inodes != nil
	clear(r.changed)
	r.recheck(".")
	if top := r.host.Get("."); top != nil {
		r.watchFolder(".", top)
	}
}

func (r *Recorder) forgetHostChanges() {
	r.unwatchReads()
	r.changed, r.movedIn, r.early, r.seen = map[string]*hostChange{}, map[string]bool{}, map[string]bool{}, map[string]*stamp.Stamp{}
	r.refreshed = false
}

func (r *Recorder) hostChanged(at string, mask uint32) {
	if private, hidden := r.Conceals(at); private || hidden {
		return
	}
	change := r.noteChange(at, mask&unix.IN_CREATE == 0)
	// A read watch pins the overlay's inode, so a refresh would leave its old size and mode.
	r.unwatchRead(at)
	// A write in place shows without a refresh, so a busy log causes only one for each pollInterval.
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

// watchMore watches unlisted folders for one walkTurn. It returns the time of the next turn, or zero if none is left.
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
	// The last tenth of the watches is kept for the folders that the command writes to.
	if r.folders.Count() >= watch.Share()*9/10 {
		r.unlisted, r.incomplete = nil, true
		return
	}
	parent := r.host.OpenBelow(path.Dir(at))
	defer parent.Close()
	above, self := parent.Get("."), parent.Get(path.Base(at))
	// Another filesystem has its own Recorder. Git's objects need no watch, since a ref or the index changes with them.
	if private, hidden := r.Conceals(at); private || hidden || !self.IsDir() || !self.Volume().SameMount(r.host.Volume()) || strings.HasSuffix(r.Host+"/"+at, ".git/objects") {
		return
	}
	moved := r.movedIn[path.Dir(at)]
	if moved = r.wasMovedIn(at, self, above) || moved; moved {
		r.movedIn[at] = true
	}
	// A folder with only two links, its name and its own ".", has no subfolders, and needs no listing unless its files matter.
	if self = parent.Get(path.Base(at)); !r.folders.Has(at) || !self.IsDir() || self.Nlink == 2 && !moved && !r.early[at] && r.host.IsLocal() {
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

// isChanged reports a file that the host saved before its folder had a watch.
func (r *Recorder) isChanged(dir *tree.Dir, name string) bool {
	e := dir.Get(name)
	return r.clock.changed(e) && r.seen[e.Path] == nil
}

func (r *Recorder) watchFolder(at string, self *tree.Entry) {
	dir, _ := self.Enter()
	defer dir.Close()
	if !r.folders.Add(at, dir) {
		r.incomplete = r.incomplete || r.folders.Has(path.Dir(at)) || at == "."
		return
	}
	// A change from before the watch gave no event, but shows in the folder's ctime.
	now := dir.Get(".")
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
	// A rename changes the ctime of the folder, and of its new parent.
	switch seen := r.seen[at]; {
	case r.movedIn[at] || !r.clock.changed(self) || !r.clock.changed(parent):
	case seen != nil && seen.Inode == self.Ino:
	case r.late:
		// Over a named box's life, both ctimes change anyway. Only a rename does that and leaves the modification time.
		r.movedIn[at] = self.Mtim.Nano() < r.clock.since
	case !r.missedEvents(path.Dir(at), parent):
		r.drain()
	default:
		// Until its first refresh, the overlay's cache still has the folder that the command saw.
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

// knowsMode reports whether a host folder still has the mode that the command saw.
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

package baseline

import (
	"golang.org/x/sys/unix"

	"box/sandbox/internal/jail/host"
	"box/sandbox/internal/workspace/watch"
)

// upperWatch watches the layer that takes the writes.
type upperWatch struct {
	watch.Folders
	// dirty is where paths may have appeared or gone. written is where a named box's files have changed in any way.
	dirty, written *watch.Dirty
	// missed lists the folders for which there was no watch, which are always dirty.
	missed []string
}

func (r *Recorder) watchUpper() {
	u := &r.upper
	u.Watcher, u.Mask, u.written = r.watcher, watch.Names, watch.Everything()
	if r.isLive() {
		u.Mask |= watch.Contents
	}
	u.Changed = func(at string, mask uint32) {
		if mask&watch.Names != 0 {
			u.dirty = u.dirty.Mark(at, mask&unix.IN_ISDIR != 0)
		}
		if r.isLive() {
			u.written = u.written.Mark(at, mask&watch.Names != 0)
		}
	}
}

// watchUpperFolder watches a folder. It reports whether that had a watch already, so that no change there was missed.
func (r *Recorder) watchUpperFolder(at string) bool {
	u := &r.upper
	if u.Has(at) {
		return true
	}
	dir := r.layers[0].OpenBelow(at)
	defer dir.Close()
	if !u.Add(at, dir) && !r.late {
		u.missed = append(u.missed, at)
	}
	return false
}

// Look calls look with the part of a named box's upper layer that has changed since the last call.
// isCopy, unless it is nil, tells look which files there are no change of the command's.
func (r *Recorder) Look(look func(written *watch.Dirty, isCopy func(at string) bool) error) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.sync(); err != nil {
		return err
	}
	defer r.closeFolder()
	written := r.upper.written
	for _, at := range r.upper.missed {
		written = written.Mark(at, true)
	}
	// Before Linux 6.5, a write through an overlay gave no event in its upper layer.
	if !host.KernelAtLeast(6, 5) {
		written = watch.Everything()
	}
	isCopy := r.isCopy
	if r.host == nil {
		isCopy = nil
	}
	err := look(written, isCopy)
	clear(r.ownWrites)
	if r.upper.written = nil; err != nil {
		r.upper.written = watch.Everything()
	}
	return err
}

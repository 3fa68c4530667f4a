package baseline

import (
	"golang.org/x/sys/unix"

	"box/sandbox/internal/jail/host"
	"box/sandbox/internal/workspace/watch"
)

// upperWatch follows the layer that takes the writes.
type upperWatch struct {
	watch.Folders
	// dirty is where there may be new takes. written is where a named box's files have changed at all.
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

// watchUpperFolder reports whether a folder was watched already, so that its events tell all.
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

// Look calls look with the part of a named box's upper layer that has changed since the last call. It
// may ask isCopy, unless that is nil, whether a file there is only box's copy of the host's, or a database that was only read.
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
	// Until then, a write through an overlay gave no event in the layer below it.
	if !host.KernelAtLeast(6, 5) {
		written = watch.Everything()
	}
	isCopy := r.isCopy
	if r.host == nil {
		isCopy = nil
	}
	err := look(written, isCopy)
	clear(r.followed)
	if r.upper.written = nil; err != nil {
		r.upper.written = watch.Everything()
	}
	return err
}

package watch

import (
	"path"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/workspace/tree"
)

// The events that change which names a folder has, and those that change a file.
const (
	Names    = unix.IN_CREATE | unix.IN_DELETE | unix.IN_MOVED_FROM | unix.IN_MOVED_TO
	Contents = unix.IN_MODIFY | unix.IN_CLOSE_WRITE | unix.IN_ATTRIB
)

// Folders watches some folders of one tree, each of which must have its parent among them.
type Folders struct {
	Watcher *Watcher
	Mask    uint32
	// Changed is told each event, with its path from the top of the tree.
	Changed func(at string, mask uint32)

	byPath map[string]*folder
}

type folder struct {
	id    int
	below map[string]bool
}

// Has reports whether a folder is watched.
func (f *Folders) Has(at string) bool { return f.byPath[at] != nil }

// Count returns how many are.
func (f *Folders) Count() int { return len(f.byPath) }

// Add reports whether it could watch a folder. The watch ends when that is removed or moved.
func (f *Folders) Add(at string, dir *tree.Dir) bool {
	parent := f.byPath[path.Dir(at)]
	if dir == nil || parent == nil && at != "." || f.Count() >= Share() {
		return false
	}
	id := f.Watcher.Add(dir.Fd(), f.Mask, func(mask uint32, name string) {
		if name == "" {
			return // the parent's watch has the same event
		}
		if mask&Names != 0 {
			f.Drop(tree.Join(at, name))
		}
		f.Changed(tree.Join(at, name), mask)
	})
	if id == 0 {
		return false
	}
	if at == "." {
		f.byPath = map[string]*folder{}
	} else {
		parent.below[at] = true
	}
	f.byPath[at] = &folder{id, map[string]bool{}}
	return true
}

// Drop ends the watches at and below a path.
func (f *Folders) Drop(at string) {
	dropped := f.byPath[at]
	if dropped == nil {
		return
	}
	for below := range dropped.below {
		f.Drop(below)
	}
	f.Watcher.Remove(dropped.id)
	delete(f.byPath[path.Dir(at)].below, at)
	delete(f.byPath, at)
}

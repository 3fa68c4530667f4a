package changes

import (
	"maps"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"box/receipt"
	"box/sandbox/internal/workspace/tree"
)

// Snapshot is the state of a workspace that is about to be written directly.
// With no upper layer to read, finding the changes costs two whole walks.
type Snapshot struct {
	protection *Protection
	versions   map[string]version
}

// version changes whenever a file does; the command cannot set a ctime.
type version struct {
	mode         uint32
	inode        uint64
	size         int64
	ctime, mtime unix.Timespec
}

func versionOf(e *tree.Entry) version {
	if e.IsDir() {
		return version{mode: e.Mode}
	}
	return version{e.Mode, e.Ino, e.Size, e.Ctim, e.Mtim}
}

// TakeSnapshot records the workspace before the command starts.
func TakeSnapshot(protection *Protection) (*Snapshot, error) {
	s := &Snapshot{protection: protection, versions: map[string]version{}}
	return s, s.walk(func(e *tree.Entry) {
		s.versions[e.Path] = versionOf(e)
		if e.Name == ".git" || e.Type() == unix.S_IFLNK && protection.Covers(e.Path) {
			protection.followLinksIn(filepath.Dir(e.Path))
		}
	})
}

// walk leaves out what the command does not see.
func (s *Snapshot) walk(visit func(*tree.Entry)) error {
	pl := s.protection.plan
	hidden := map[string]bool{}
	for _, m := range pl.Mounts {
		hidden[m.Path] = !pl.Shows(m.Path)
	}
	return tree.Walk(pl.Workspace, func(e *tree.Entry) bool {
		if hidden[pl.Workspace+"/"+e.Path] {
			return false
		}
		visit(e)
		return true
	})
}

// Guarded returns the existing paths that must not change, and the folders that
// must not be renamed for that to hold, parents first.
func (s *Snapshot) Guarded() (frozen, pinned []string) {
	above := map[string]bool{}
	for path := range s.versions {
		parent := filepath.Dir(path)
		if !s.protection.Covers(path) || parent != "." && s.protection.Covers(parent) {
			continue
		}
		frozen = append(frozen, path)
		// Pinning any other folder would make renames out of it fail.
		if filepath.Base(parent) == ".git" { // guard: a pinned .git in direct mode
			above[parent] = true
		}
	}
	slices.Sort(frozen)
	return frozen, slices.Sorted(maps.Keys(above))
}

// Changes compares the workspace with the snapshot, once. It cannot tell the
// command's changes from those that others made meanwhile.
func (s *Snapshot) Changes(stop func() bool) (*List, error) {
	list := &List{Stop: stop}
	// A folder is listed only if nothing in it is.
	newFolders := map[string]*tree.Entry{}
	err := s.walk(func(e *tree.Entry) {
		old, existed := s.versions[e.Path]
		delete(s.versions, e.Path)
		delete(newFolders, filepath.Dir(e.Path))
		switch {
		case !existed && e.IsDir():
			newFolders[e.Path] = e
		case !existed:
			list.add(receipt.Added, e, s.protection.Covers(e.Path), nil)
		case old != versionOf(e):
			list.add(receipt.Modified, e, s.protection.Covers(e.Path), nil)
		}
	})
	if err != nil {
		return list, err
	}
	for _, path := range slices.Sorted(maps.Keys(newFolders)) {
		list.add(receipt.Added, newFolders[path], s.protection.Covers(path), nil)
	}
	gone := slices.Sorted(maps.Keys(s.versions))
	for _, path := range gone {
		delete(s.versions, filepath.Dir(path))
	}
	for _, path := range gone {
		if old, listed := s.versions[path]; listed {
			list.addDeleted(path, old.mode, s.protection.Covers(path))
		}
	}
	return list, nil
}

package changes

import (
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/workspace/tree"
	"box/sandbox/internal/workspace/watch"
)

// Snapshot finds the changes in direct mode, where the command writes to the host's files. It is a
// Survey with the workspace as the upper layer and nothing below, so it costs two walks of the whole tree.
type Snapshot struct{ survey Survey }

// TakeSnapshot records the workspace before the command starts.
func TakeSnapshot(protection *Protection) (*Snapshot, error) {
	s := &Snapshot{Survey{Protection: protection, List: &List{}}}
	listNothing := func(string) bool { return true }
	return s, s.look(listNothing, func(e *tree.Entry) {
		if e.Name == ".git" || e.Type() == unix.S_IFLNK && protection.Covers(e.Path) {
			protection.followLinksIn(filepath.Dir(e.Path))
		}
	})
}

// Changes compares the workspace with the snapshot, once. It cannot tell the
// command's changes from those that others made meanwhile.
func (s *Snapshot) Changes(stop func() bool) (*List, error) {
	s.survey.List = &List{Stop: stop}
	return s.survey.List, s.look(nil, func(*tree.Entry) {})
}

// look leaves out the mount points that hide the host's files from the command.
func (s *Snapshot) look(isCopy func(string) bool, visit func(*tree.Entry)) error {
	pl, hidden := s.survey.Protection.plan, map[string]bool{}
	for _, m := range pl.Mounts {
		if at, inside := strings.CutPrefix(m.Path, pl.Workspace+"/"); inside {
			hidden[at] = !pl.Shows(m.Path)
		}
	}
	return s.survey.Look(Overlay{Host: pl.Workspace, Written: watch.Everything(), IsCopy: isCopy, direct: func(e *tree.Entry) bool {
		if hidden[e.Path] {
			return false
		}
		visit(e)
		return true
	}})
}

// Guarded returns the protected paths to mount read-only, and the folders to make mount points of, parents
// first. Otherwise the command could rename such a folder and make the protected paths again.
func (s *Snapshot) Guarded() (frozen, pinned []string) {
	above := map[string]bool{}
	var walk func(parent string, folder *lastSeen, inProtected bool)
	walk = func(parent string, folder *lastSeen, inProtected bool) {
		for name, child := range folder.children {
			at := tree.Join(parent, name)
			isProtected := s.survey.Protection.Covers(at)
			if walk(at, child, isProtected); !isProtected || inProtected {
				continue
			}
			frozen = append(frozen, at)
			// A pinned folder is a mount point, so renames out of it fail. That is bearable only for .git.
			if filepath.Base(parent) == ".git" { // guard: a pinned .git in direct mode
				above[parent] = true
			}
		}
	}
	walk(".", s.survey.last[s.survey.Host], false)
	slices.Sort(frozen)
	return frozen, slices.Sorted(maps.Keys(above))
}

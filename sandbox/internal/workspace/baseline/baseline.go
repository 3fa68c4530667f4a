// Package baseline records what the host had at each path when a command took
// it, which is when the path first appeared in the overlay's upper layer. Changes
// are found against that, and conflicts decided from it.
//
// A Recorder learns of each take from inotify, or else at the end, and then looks
// at the host. What it finds is the baseline if the host has left the path alone
// since the command began, or if the command has read it since. Otherwise the
// baseline is unknown, and a change there is a conflict.
//
// The Recorder also keeps the overlay showing what the host changes meanwhile.
package baseline

import (
	"maps"
	"path"
	"slices"
	"strings"

	"box/sandbox/internal/workspace/contents"
	"box/sandbox/internal/workspace/sqlite"
	"box/sandbox/internal/workspace/stamp"
)

// Base is one path's baseline. It is stored as gob, by field name.
type Base struct {
	// Stamp is nil where the host had nothing.
	Stamp *stamp.Stamp
	// Unknown is true if the command may have worked from an earlier version than Stamp's.
	Unknown bool
	// Whole is true for a folder that was deleted or replaced. All that it held has a Base.
	Whole bool
	// Take tells one take of a path from another. It is a time, or lateTake.
	Take int64
	// Ref is the packed value of a git ref that had no file. Context is a ref's or an index's git.Refs.Context.
	Ref, Context string
	// Commit is the workspace's at a named box's take.
	Commit string
	// States are those of an SQLite database, on the Base of its log.
	States []sqlite.State
}

// lateTake is for a path that was taken while no Recorder was running.
const lateTake = -1

// Tree holds the baselines at and below a path. A nil Tree says that the host had nothing there.
type Tree struct {
	taken Base
	// applied takes its place once a named box's version has been written to the host.
	applied  *Base
	children map[string]*Tree
}

// Base returns the baseline at the path itself.
func (t *Tree) Base() Base {
	switch {
	case t == nil:
		return Base{}
	case t.applied != nil:
		base := *t.applied
		base.Whole = t.taken.Whole
		return base
	}
	return t.taken
}

// IsApplied reports whether the baseline is the box's own version.
func (t *Tree) IsApplied() bool { return t != nil && t.applied != nil }

// Child returns the baselines of an entry of the folder.
func (t *Tree) Child(name string) *Tree {
	if t == nil {
		return nil
	}
	return t.children[name]
}

// Names lists those entries, sorted.
func (t *Tree) Names() []string {
	if t == nil {
		return nil
	}
	return slices.Sorted(maps.Keys(t.children))
}

// Find is Child for a path at any depth.
func (t *Tree) Find(at string) *Tree {
	for name := range strings.SplitSeq(at, "/") {
		if name != "." {
			t = t.Child(name)
		}
	}
	return t
}

func (t *Tree) walk(at string, visit func(at string, t *Tree)) {
	if t == nil {
		return
	}
	visit(at, t)
	for name, child := range t.children {
		child.walk(path.Join(at, name), visit)
	}
}

// Set is the baselines of one overlay.
type Set struct {
	Top *Tree
	// Contents has what the files held, where that was kept.
	Contents *contents.Store

	// log is "" unless the baselines last. unsaved is what that file still lacks.
	log     string
	unsaved []record
	// complete is true if what was loaded has every take.
	complete bool
	// appliedIn is the folder of a named box's applies, and appliedAs what was last read there.
	appliedIn, appliedAs, slot string
}

// Content returns what was kept for a stamp, or nil.
func (s *Set) Content(kept *stamp.Stamp) []byte {
	if kept == nil {
		return nil
	}
	data, _ := s.Contents.Get(kept.Hash)
	return data
}

// put returns nil if the path's folder has no baseline. A nil base forgets the path, and all below it.
func (s *Set) put(at string, base *Base) *Tree {
	if s.log != "" {
		s.unsaved = append(s.unsaved, record{Path: at, Base: base})
	}
	parent, name := s.Top.Find(path.Dir(at)), path.Base(at)
	switch {
	case parent == nil:
		return nil
	case base == nil:
		delete(parent.children, name)
		return nil
	case parent.children == nil:
		parent.children = map[string]*Tree{}
	}
	t := parent.Find(name)
	if t == nil {
		t = &Tree{}
		parent.children[name] = t
	}
	if t.taken.Take != base.Take {
		t.applied = nil
	}
	t.taken = *base
	return t
}

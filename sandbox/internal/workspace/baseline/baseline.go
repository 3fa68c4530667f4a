// Package baseline records what the host had at each path when a command first
// wrote to it, which is when the path appeared in the overlay's upper layer. Changes
// are found by comparing with that baseline, and so are conflicts.
//
// A Recorder learns of each first write from inotify, or else at the end, and then reads
// the host's path. That is the baseline if the host has left the path alone since the
// command began, or if the command has read it since. Otherwise the baseline is
// unknown, and a change there is a conflict. See record.go.
//
// An overlay does not notice changes below it, so the Recorder also makes it show them. See refresh.go.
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
	// Whole is true for a folder that the command deleted or replaced. Everything that it held has a Base.
	Whole bool
	// Take is when the Base was recorded, or lateTake. It ties a named box's apply to the Base that it replaces.
	Take int64
	// Ref is the packed value of a git ref that had no file. Context is a ref's or an index's git.Refs.Context.
	Ref, Context string
	// Commit is the workspace's HEAD when a named box first wrote to the path.
	Commit string
	// States are those that an SQLite database went through, on the Base of its write-ahead log.
	States []sqlite.State
}

// lateTake is for a path that was first written while no Recorder was running.
const lateTake = -1

// Tree holds the baselines at and below a path. A nil Tree says that the host had nothing there.
type Tree struct {
	recorded Base
	// applied replaces recorded once a named box's version has been written to the host.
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
		base.Whole = t.recorded.Whole
		return base
	}
	return t.recorded
}

// IsApplied reports whether the baseline is a named box's own version, because that was applied.
func (t *Tree) IsApplied() bool { return t != nil && t.applied != nil }

// Child returns the baselines of an entry of the folder.
func (t *Tree) Child(name string) *Tree {
	if t == nil {
		return nil
	}
	return t.children[name]
}

// Names lists the entries that have baselines, sorted.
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

	// log is the file that stores a named box's baselines, or "". unsaved is what that file still lacks.
	log     string
	unsaved []record
	// complete is true if the loaded logs have a Base for every path in the layers.
	complete bool
	// appliedIn is the folder that records a named box's applies, and appliedAs its listing when it was last read.
	appliedIn, appliedAs string
	// slot is the overlay's folder name in each layer.
	slot string
}

// Content returns what was kept for a stamp, or nil.
func (s *Set) Content(kept *stamp.Stamp) []byte {
	if kept == nil {
		return nil
	}
	data, _ := s.Contents.Get(kept.Hash)
	return data
}

// put sets a path's baseline, unless its folder has none. A nil base forgets the path, and all below it.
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
	if t.recorded.Take != base.Take {
		t.applied = nil
	}
	t.recorded = *base
	return t
}

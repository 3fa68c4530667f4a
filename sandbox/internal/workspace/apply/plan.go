package apply

import (
	"time"

	"box/sandbox/internal/workspace/stamp"
	"box/sandbox/internal/workspace/tree"
)

// operation is what a step does. The values are stored in journals.
type operation int

const (
	// take moves a file from the host to the store, and put a file or a whole folder the other way.
	take operation = iota + 1
	put
	makeFolder
	removeFolder
	// dress sets a folder's owner, mode and time.
	dress
	// swap is a take and a put in one step, so that the host never finds the file missing.
	swap
	// addObject gives git a stored object, and is never taken back.
	addObject
	// rewrite replaces one of git's files, under its lock.
	rewrite
)

// A step can tell from the files alone whether it was done, so the journal needs no update for it.
type step struct {
	Op    operation
	Layer int
	Path  string
	// Anchor is set where the store is on another volume. The file then goes by
	// way of a staging folder in Anchor, so that the host still sees only renames.
	Anchor string
	// Source is a file to copy there in place of the stored one. With Inherit, a copy gets that folder's group and ACL.
	Source  string
	Inherit bool
	// Before is what the host has, and After what it gets. With Racy, only the content tells that it still has that.
	Before, After *stamp.Stamp
	Racy          bool
	// Replaces is true if the file takes another's place.
	Replaces bool
	// Was and Now are a rewrite's contents. Empty stands for no file.
	Was, Now []byte
	// Kept is true if the step could not be taken back, because the host had built on it.
	Kept bool
}

func (s step) takes() bool { return s.Op == take || s.Op == swap }

func (s step) puts() bool { return s.Op == put || s.Op == swap }

// planner turns checked items into steps, and updates their nodes to match.
type planner struct {
	undo  bool
	layer int
	// swaps is false where a filesystem cannot exchange two files.
	swaps        bool
	moves, dress []step
}

func (p *planner) add(op operation, at string, it *item) {
	s := step{Op: op, Layer: p.layer, Path: at, Inherit: it.inherits}
	if s.takes() {
		s.Anchor, s.Before, s.Racy = it.anchor, it.found, it.racy
	}
	if s.puts() {
		s.Anchor, s.After, s.Source, s.Replaces = it.anchor, it.wanted, it.merged, it.found != nil
	}
	p.moves = append(p.moves, s)
}

// plan puts a whole folder in one step where it can, which is what makes a large apply quick.
// It takes files one by one: a host program that is in a folder must not follow it into the store.
func (p *planner) plan(at string, it *item) {
	switch {
	case it.skips:
		return
	case it.found.IsDir():
		p.planChildren(at, it)
		p.planDress(at, it)
		if it.wanted.IsDir() {
			return
		}
		p.add(removeFolder, at, it)
	case it.found != nil && it.wanted != nil && !it.wanted.IsDir() && p.swaps:
		p.add(swap, at, it)
		return
	case it.found != nil:
		p.add(take, at, it)
	}
	if it.wanted.IsDir() && !it.whole {
		p.add(makeFolder, at, it)
		p.planChildren(at, it)
		p.planDress(at, it)
	} else if it.wanted != nil {
		p.add(put, at, it)
	}
}

func (p *planner) planChildren(at string, it *item) {
	for _, child := range it.children {
		p.plan(tree.Join(at, child.Name), child)
	}
}

func (p *planner) planDress(at string, it *item) {
	s := step{Op: dress, Layer: p.layer, Path: at, After: it.attributes(), Inherit: it.inherits}
	if it.found.IsDir() {
		s.Before = it.found
	}
	p.dress = append(p.dress, s)
}

// record notes an item's new state.
func (p *planner) record(_ string, it *item) {
	if !it.moves && (it.found.IsDir() || it.skips) {
		return
	}
	wasSkipped := it.Skipped
	it.Applied, it.Skipped = !p.undo, it.skips && !p.undo
	switch {
	case it.skips && p.undo && !wasSkipped && !it.Git && (!it.Old.IsDir() || !it.New.IsDir()):
		// The host has dropped the run's side, so nothing is left to hold.
		it.Old, it.New, it.Listed, it.Forced = nil, nil, false, false
	case !it.skips:
		if !p.undo {
			it.Base, it.Forced = it.Baseline(), it.forced
		}
		if !it.Forced {
			it.Base = nil
		}
		leaving, coming := sides(it.Node, p.undo)
		*leaving, *coming, it.Raced = it.found, it.wanted, it.Raced && it.Forced
	}
}

// attributes returns those that a folder will have, keeping the host's own changes.
func (it *item) attributes() *stamp.Stamp {
	if !it.wanted.IsDir() {
		return nil
	}
	if !it.found.IsDir() {
		return it.wanted
	}
	after := *it.found
	if it.expected.IsDir() && it.expected.Mode != it.wanted.Mode {
		after.Mode = it.wanted.Mode
	}
	// Setting the time back would hide the host's change from tools that watch it.
	if after.Mtime = time.Now().UnixNano(); it.moves && it.expected.IsDir() && it.expected.Mtime == it.found.Mtime {
		after.Mtime = it.wanted.Mtime
	}
	return &after
}

package apply

import (
	"time"

	"box/sandbox/internal/workspace/stamp"
	"box/sandbox/internal/workspace/tree"
)

// operation is what a step does. The values are stored in journals.
type operation int

const (
	// toStore moves a file from the host to the store. toHost moves a file or a whole folder the other way.
	toStore operation = iota + 1
	toHost
	makeFolder
	removeFolder
	// setFolder sets a folder's owner, mode and time.
	setFolder
	// swap does both moves in one rename, so that the host never finds the file missing.
	swap
	// addObject gives git a stored object, and is never taken back.
	addObject
	// rewrite replaces one of git's files, under its lock.
	rewrite
)

// step is one change to the host. Whether it was done can be told from the files alone, so the journal is written only once.
type step struct {
	Op    operation
	Layer int
	Path  string
	// Anchor is "" unless the store is on another volume. The file is then copied to
	// a staging folder in Anchor, so that the host still sees only renames.
	Anchor string
	// Source is a merged file to copy there in place of the stored one. With Inherit, a copy gets the staging folder's group and ACL.
	Source  string
	Inherit bool
	// Before is what the host has, and After what it gets. With Racy, Before's times are too recent to prove that, and its hash must.
	Before, After *stamp.Stamp
	Racy          bool
	// Replaces is true if the file takes another's place.
	Replaces bool
	// Was and Now are a rewrite's contents. Empty stands for no file.
	Was, Now []byte
	// Kept is true if the step could not be taken back, because the host had changed its result.
	Kept bool
}

func (s step) movesToStore() bool { return s.Op == toStore || s.Op == swap }

func (s step) movesToHost() bool { return s.Op == toHost || s.Op == swap }

// planner turns checked items into steps, and updates their nodes to match.
type planner struct {
	undo  bool
	layer int
	// swaps is false where a filesystem cannot exchange two files.
	swaps             bool
	moves, setFolders []step
}

func (p *planner) add(op operation, at string, it *item) {
	s := step{Op: op, Layer: p.layer, Path: at, Inherit: it.inherits}
	if s.movesToStore() {
		s.Anchor, s.Before, s.Racy = it.anchor, it.found, it.racy
	}
	if s.movesToHost() {
		s.Anchor, s.After, s.Source, s.Replaces = it.anchor, it.wanted, it.merged, it.found != nil
	}
	p.moves = append(p.moves, s)
}

// plan moves a whole folder to the host in one step where it can, which is what makes a large apply quick. It moves
// files to the store one by one: a host program whose working directory is in a folder must not follow it there.
func (p *planner) plan(at string, it *item) {
	switch {
	case it.skips:
		return
	case it.found.IsDir():
		p.planChildren(at, it)
		p.planSetFolder(at, it)
		if it.wanted.IsDir() {
			return
		}
		p.add(removeFolder, at, it)
	case it.found != nil && it.wanted != nil && !it.wanted.IsDir() && p.swaps:
		p.add(swap, at, it)
		return
	case it.found != nil:
		p.add(toStore, at, it)
	}
	if it.wanted.IsDir() && !it.whole {
		p.add(makeFolder, at, it)
		p.planChildren(at, it)
		p.planSetFolder(at, it)
	} else if it.wanted != nil {
		p.add(toHost, at, it)
	}
}

func (p *planner) planChildren(at string, it *item) {
	for _, child := range it.children {
		p.plan(tree.Join(at, child.Name), child)
	}
}

func (p *planner) planSetFolder(at string, it *item) {
	s := step{Op: setFolder, Layer: p.layer, Path: at, After: it.attributes(), Inherit: it.inherits}
	if it.found.IsDir() {
		s.Before = it.found
	}
	p.setFolders = append(p.setFolders, s)
}

// record updates an item's node to what it will be after the move.
func (p *planner) record(it *item) {
	if !it.moves && (it.found.IsDir() || it.skips) {
		return
	}
	wasSkipped := it.Skipped
	it.Applied, it.Skipped = !p.undo, it.skips && !p.undo
	switch {
	case it.skips && p.undo && !wasSkipped && !it.Git && (!it.Old.IsDir() || !it.New.IsDir()):
		// The host has deleted the run's version, so the run has nothing left to hold.
		it.Old, it.New, it.Listed, it.Forced = nil, nil, false, false
	case !it.skips:
		if !p.undo {
			it.Base, it.Forced = it.Baseline(), it.forced
		}
		if !it.Forced {
			it.Base = nil
		}
		it.Old, it.New, it.Raced = it.found, it.wanted, it.Raced && it.Forced
		if p.undo {
			it.Old, it.New = it.wanted, it.found
		}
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

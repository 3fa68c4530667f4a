package transaction

import (
	"time"

	"box/sandbox/internal/changes"
)

// operation is what a step does. The values are stored in journals.
type operation int

const (
	// take moves a file or a whole folder from the host to the store, and put the other way.
	take operation = iota + 1
	put
	makeFolder
	removeFolder
	// dress sets a folder's owner, mode and time.
	dress
)

// A step can tell from the files alone whether it was done, so the journal is
// written once and never updated.
type step struct {
	Op    operation
	Layer int
	Path  string
	// Anchor is set where the store is on another volume. The file then goes by
	// way of a staging folder in Anchor, so that the host still sees only renames.
	Anchor string
	// Before and After are a folder's attributes.
	Before, After *changes.Stamp
	// Replaces is true for a put in the place of a file that was taken.
	Replaces bool
}

// planner turns checked items into steps, and updates their nodes to match.
type planner struct {
	Choice
	layer int
	// keptDir reports whether the store's outgoing side has a folder at a path.
	keptDir      func(at string) bool
	moves, dress []step
}

func (p *planner) add(op operation, at string, it *item) {
	s := step{Op: op, Layer: p.layer, Path: at}
	switch op {
	case take, put:
		s.Anchor, s.Replaces = it.anchor, op == put && it.found != nil
	case removeFolder:
		s.Before = it.found
	}
	p.moves = append(p.moves, s)
}

// plan moves a whole folder in one step where it can, which is what makes a
// large apply quick.
func (p *planner) plan(at string, it *item) {
	switch {
	case it.found.IsDir() && it.wanted.IsDir():
		p.planChildren(at, it)
		return
	case it.found.IsDir() && (!it.whole || p.keptDir(at)):
		p.planChildren(at, it)
		p.add(removeFolder, at, it)
	case it.found != nil:
		p.add(take, at, it)
	}
	if it.wanted.IsDir() && !it.whole {
		p.add(makeFolder, at, it)
		p.planChildren(at, it)
	} else if it.wanted != nil {
		p.add(put, at, it)
	}
}

func (p *planner) planChildren(at string, it *item) {
	for _, child := range it.children {
		p.plan(changes.Join(at, child.Name), child)
	}
}

// record notes an item's new state, and a folder's attributes.
func (p *planner) record(at string, it *item) {
	if it.found.IsDir() || it.wanted.IsDir() {
		s := step{Op: dress, Layer: p.layer, Path: at, After: it.attributes()}
		if it.found.IsDir() {
			s.Before = it.found
		}
		p.dress = append(p.dress, s)
	}
	if !it.moves && it.found.IsDir() {
		return
	}
	leaving, coming := p.sides(it.Node)
	*leaving, *coming, it.Applied, it.Raced = it.found, it.wanted, !p.Undo, false
}

// attributes returns those that a folder will have, keeping the host's own changes.
func (it *item) attributes() *changes.Stamp {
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

package transaction

import (
	"errors"
	"fmt"

	"box/sandbox/internal/changes"
	"box/sandbox/internal/tree"
)

// ErrDamaged reports a run whose stored files are not what its manifest says.
var ErrDamaged = errors.New("is missing or altered in the store")

// checker holds the chosen changes of one layer against the host and the store.
type checker struct {
	Choice
	layer *changes.Layer
	// moved is true if box has moved these files before.
	moved     bool
	store     tree.Volume
	conflicts []string
}

// place is a folder on the host and in the store; either may be nil.
type place struct {
	host, stored *tree.Dir
	volume       tree.Volume
	anchor       string
}

func (c *checker) check(at string, it *item, in place) error {
	now, hostErr := in.host.Lookup(it.Name)
	stored, storeErr := in.stored.Lookup(it.Name)
	if err := errors.Join(hostErr, storeErr); err != nil {
		return err
	}
	if it.wanted != nil && !it.wanted.IsDir() && (stored == nil || stored.Type() != it.wanted.Type() || stored.Size != it.wanted.Size) {
		return fmt.Errorf("%s %w", c.layer.Shown(at), ErrDamaged)
	}
	it.found, it.anchor = changes.StampOf(now), in.anchor
	if c.conflicting(it, now) {
		c.conflicts = append(c.conflicts, c.layer.Shown(at))
	} else if it.expected != nil && it.found != nil {
		it.found.Hash = it.expected.Hash
	}
	it.whole = it.whole && (!it.wanted.IsDir() || stored.IsDir())
	isNewTree := now == nil && it.expected == nil && it.whole
	if c.Fresh && isNewTree || len(it.children) == 0 && (!now.IsDir() || it.wanted.IsDir()) {
		return nil
	}
	return c.checkBelow(at, it, in, now, stored)
}

func (c *checker) conflicting(it *item, now *tree.Entry) bool {
	switch {
	case now == nil && it.wanted == nil:
		return false // both sides deleted it
	case now.IsDir() && it.wanted.IsDir() && it.expected == nil:
		return false // both made the folder
	case now.IsDir() && it.expected.IsDir():
		changesMode := it.wanted.IsDir() && it.wanted.Mode != it.expected.Mode
		return changesMode && now.Mode != it.expected.Mode && now.Mode != it.wanted.Mode
	}
	return it.Raced || !it.expected.Matches(now, c.moved)
}

func (c *checker) checkBelow(at string, it *item, in place, now, stored *tree.Entry) (err error) {
	below := place{volume: in.volume, anchor: in.anchor}
	if below.host, err = now.Enter(); err != nil {
		return err
	}
	defer below.host.Close()
	if below.stored, err = stored.Enter(); err != nil {
		return err
	}
	defer below.stored.Close()
	if below.host != nil {
		if below.volume = below.host.Volume(); below.volume == c.store {
			below.anchor = ""
		} else if below.volume != in.volume {
			below.anchor = at
		}
		if !it.wanted.IsDir() {
			if err := it.adoptStrangers(below.host); err != nil {
				return err
			}
		}
	}
	for _, child := range it.children {
		if err := c.check(changes.Join(at, child.Name), child, below); err != nil {
			return err
		}
		it.whole = it.whole && child.whole
	}
	return nil
}

// adoptStrangers adds what the host has put in a folder that is to go. Each is a
// conflict, and with force it is kept like any other side.
func (it *item) adoptStrangers(host *tree.Dir) error {
	known := make(map[string]bool, len(it.children))
	for _, child := range it.children {
		known[child.Name] = true
	}
	names, err := host.Names()
	for _, name := range names {
		if !known[name] {
			stranger := &changes.Node{Name: name}
			it.Children, it.children = append(it.Children, stranger), append(it.children, &item{Node: stranger, moves: true, whole: true})
		}
	}
	return err
}

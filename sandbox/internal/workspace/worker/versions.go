package worker

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"path/filepath"
	"slices"

	"box/receipt"
	"box/sandbox/internal/state/store"
	"box/sandbox/internal/workspace/changes"
	"box/sandbox/internal/workspace/contents"
	"box/sandbox/internal/workspace/patch"
	"box/sandbox/internal/workspace/stamp"
	"box/sandbox/internal/workspace/tree"
)

// versions finds both sides of one layer's changes, wherever they are now.
type versions struct {
	*changes.Layer
	// id is the run's, or "" for a named box's files.
	id        string
	host, old *tree.Cursor
	// current holds the new sides that are not on the host: a run's tree, or a box's layers.
	current []*tree.Cursor
	kept    *contents.Store
	stop    func() bool
}

// openTree returns nil for a tree that is gone, in which no file is found.
func openTree(top string) *tree.Cursor {
	cursor, _ := tree.NewCursor(top)
	return cursor
}

// withLayers calls work with the versions of each layer of the run.
func (w *worker) withLayers(work func([]*versions) error) error {
	all, err := w.openLayers(w.ID)
	if err != nil {
		return err
	}
	for _, v := range all {
		defer v.close()
	}
	return work(all)
}

// openLayers returns the versions of each layer of a run. The caller closes them.
func (w *worker) openLayers(id string) (all []*versions, err error) {
	run := w.Store.Run(id)
	manifest, err := changes.ReadManifest(run)
	if err != nil {
		return nil, store.Damaged(id, err)
	}
	for i, layer := range manifest.Layers {
		all = append(all, &versions{
			Layer: layer, id: id, host: openTree(layer.Host), old: openTree(filepath.Join(run, changes.OldSide(i))),
			current: []*tree.Cursor{openTree(filepath.Join(run, changes.NewSide(i)))},
			kept:    contents.Open(filepath.Join(run, changes.Contents(i))), stop: w.Canceled,
		})
	}
	return all, nil
}

func (v *versions) close() {
	for _, cursor := range append(v.current, v.host, v.old) {
		cursor.Close()
	}
	v.kept.Close()
}

// change is a listed change.
type change struct {
	*changes.Node
	at, shown string
	// from has its old side, and to its new one.
	from, to *versions
	// earlier is the same path's change in a snapshot, if that is what it is compared with.
	// With reverted, only the snapshot has a change there, and Node is that one.
	earlier  *changes.Node
	reverted bool
	// first is nil unless several runs of a session changed the path. It is then the first one's change, and Node the last one's.
	first *changes.Node
}

func (c change) kind() receipt.Kind {
	switch old, current := c.stamps(); {
	case old == nil:
		return receipt.Added
	case current == nil:
		return receipt.Deleted
	}
	return receipt.Modified
}

func (c change) stamps() (old, current *stamp.Stamp) {
	switch {
	case c.reverted:
		return c.New, c.Baseline()
	case c.earlier != nil:
		return c.earlier.New, c.New
	}
	return cmp.Or(c.first, c.Node).Baseline(), c.New
}

// sides returns nil for a side that is no file or link, or whose content box no longer has.
func (c change) sides() (old, current *patch.Side, err error) {
	switch {
	case c.reverted:
		old, err = c.from.newSide(c.at, c.Node)
		return old, c.from.oldSide(c.at, c.Node), err
	case c.earlier != nil:
		if old, err = c.from.newSide(c.at, c.earlier); err != nil {
			return nil, nil, err
		}
	default:
		old = c.from.oldSide(c.at, cmp.Or(c.first, c.Node))
	}
	current, err = c.to.newSide(c.at, c.Node)
	return old, current, err
}

// isSwapped reports whether the new side is on the host, and the old one in the store.
func isSwapped(n *changes.Node) bool { return n.Applied && !n.Skipped }

// oldSide returns the baseline, and never a later version of the host's.
func (v *versions) oldSide(at string, n *changes.Node) *patch.Side {
	base := n.Baseline()
	if !base.HasContent() || n.Raced {
		return nil
	}
	if side := v.keptSide(base); side != nil {
		return side
	}
	e := v.host.Get(at)
	if isSwapped(n) {
		e = v.old.Get(at)
	}
	if !base.Matches(e, true, v.stop) {
		return nil
	}
	return patch.SideOf(e)
}

func (v *versions) newSide(at string, n *changes.Node) (*patch.Side, error) {
	if !n.New.HasContent() {
		return nil, nil
	}
	e, err := v.newEntry(at, n)
	if isSwapped(n) && !n.New.Matches(e, true, v.stop) {
		return v.keptSide(n.New), err
	}
	return patch.SideOf(e), err
}

// newEntry returns the new side, or what has become of it on the host.
func (v *versions) newEntry(at string, n *changes.Node) (e *tree.Entry, err error) {
	if isSwapped(n) {
		return v.host.Get(at), nil
	}
	for _, cursor := range v.current {
		if e == nil && err == nil {
			e, err = cursor.Lookup(at)
		}
	}
	if err == nil && v.id != "" && !n.New.IsDir() && (e == nil || e.Size != n.New.Size) {
		err = store.Damaged(v.id, fmt.Errorf("%s is missing or altered in the store", v.Shown(at)))
	}
	return e, err
}

func (v *versions) keptSide(s *stamp.Stamp) *patch.Side {
	data, found := v.kept.Get(s.Hash)
	if !found {
		return nil
	}
	return &patch.Side{Mode: s.Mode, Size: int64(len(data)), Open: func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(data)), nil }}
}

// listed returns the layer's changes, in the order of a walk.
func (v *versions) listed(paths []string) (all []change) {
	for at, n := range v.Top.All(".") {
		if shown := v.Shown(at); n.Listed && isChosen(shown, paths) {
			all = append(all, v.change(at, n))
		}
	}
	return all
}

func (v *versions) change(at string, n *changes.Node) change {
	return change{Node: n, at: at, shown: v.Shown(at), from: v, to: v}
}

func isChosen(shown string, paths []string) bool {
	return len(paths) == 0 || slices.ContainsFunc(paths, func(path string) bool { return tree.Below(shown, path) })
}

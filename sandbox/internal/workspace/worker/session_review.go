package worker

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"

	"box/receipt"
	"box/sandbox/internal/workspace/stamp"
)

// lockSession locks each run of the session, until unlock is called.
func (w *worker) lockSession(exclusive bool) (unlock func(), err error) {
	var locks []*os.File
	unlock = func() {
		for _, lock := range locks {
			_ = lock.Close()
		}
	}
	for _, id := range w.Session {
		if w.Store.IsPending(id) {
			return unlock, fmt.Errorf("run %s is in the middle of an apply or undo", id)
		}
		lock, err := w.Store.LockRun(id, exclusive)
		if err != nil {
			return unlock, err
		}
		locks = append(locks, lock)
	}
	return unlock, nil
}

// reviewSession gives work a change for each path: from what the first run to change it found, to what the last one left.
// With Choice.Undo it takes the runs' applied changes, and else their held ones.
func (w *worker) reviewSession(work func([]change) error) error {
	unlock, err := w.lockSession(false)
	defer unlock()
	if err != nil {
		return err
	}
	net, listed, interleaved := map[string]change{}, map[string]bool{}, map[string]bool{}
	for _, id := range w.Session {
		layers, err := w.openLayers(id)
		if err != nil {
			return err
		}
		for _, v := range layers {
			defer v.close()
			for at, n := range v.Top.All(".") {
				ch := v.change(at, n)
				before, found := net[ch.shown]
				// A folder that is not listed still counts if it was made or removed.
				if n.Applied != w.Choice.Undo || !n.Listed && (n.Git || n.Old.IsDir() == n.New.IsDir()) || !isChosen(ch.shown, w.Choice.Paths) {
					continue
				}
				if found {
					ch.first, ch.from = cmp.Or(before.first, before.Node), before.from
					interleaved[ch.shown] = interleaved[ch.shown] || !ch.inGit() && !isSame(before.New, n.Baseline())
				}
				net[ch.shown], listed[ch.shown] = ch, listed[ch.shown] || n.Listed
			}
		}
	}
	maps.DeleteFunc(net, func(shown string, ch change) bool { return !listed[shown] || isSame(ch.stamps()) })
	filled := map[string]bool{}
	for shown := range net {
		for dir := path.Dir(shown); dir != "." && !filled[dir]; dir = path.Dir(dir) {
			filled[dir] = true
		}
	}
	var all []change
	var mixed []string
	for _, shown := range slices.Sorted(maps.Keys(net)) {
		// As in one run, a folder is listed only if none of its entries is.
		if old, current := net[shown].stamps(); !filled[shown] || old.HasContent() || current.HasContent() {
			all = append(all, net[shown])
		}
		if interleaved[shown] {
			mixed = append(mixed, shown)
		}
	}
	if len(mixed) > 0 && w.Op != Paths {
		w.note("you or the agent's file tools changed %s between its commands, and this includes those edits", receipt.Some(mixed))
	}
	return w.checkPaths(all, work)
}

// isSame reports whether two versions of a path are known to have one mode and content.
func isSame(a, b *stamp.Stamp) bool {
	if a == nil || b == nil {
		return a == b
	}
	return a.Mode == b.Mode && (!a.HasContent() || a.Hash != nil && bytes.Equal(a.Hash, b.Hash))
}

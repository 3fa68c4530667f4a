package worker

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"box/receipt"
	"box/sandbox/internal/state/caches"
	"box/sandbox/internal/state/store"
	"box/sandbox/internal/workspace/apply"
	"box/sandbox/internal/workspace/changes"
	"box/sandbox/internal/workspace/contents"
	"box/sandbox/internal/workspace/tree"
)

// beginMove marks the run as pending, and returns its transaction.
func (w *worker) beginMove() (apply.Transaction, error) {
	record, err := w.Store.Load(w.ID)
	if err == nil && len(w.Merges) > 0 {
		err = w.withLayers(w.readMerged)
	}
	// Later runs may have built on what this one cached, so all of it goes, before a kill can come between.
	if err == nil && w.Choice.Undo { // guard: an undo drops the kept caches
		err = caches.Of(w.Store, record.Workspace).Drop()
	}
	if err == nil {
		err = w.Store.SetPending(w.ID, true)
	}
	if err != nil {
		return apply.Transaction{}, err
	}
	return apply.Transaction{
		Run: w.Store.Run(w.ID), Commit: *cmp.Or(record.GitCommit, new("")), Choice: w.Choice, Resolution: w.Resolution, Progress: w.Progress, Checkpoint: w.pause,
		Receipt: func(m *changes.Manifest, to io.Writer) error { return updated(*record, m).Encode(to) },
	}, nil
}

// move applies or undoes a run.
func (w *worker) move() error {
	t, err := w.beginMove()
	if err != nil {
		return err
	}
	result, err := t.Do()
	if errors.Is(err, apply.ErrInterrupted) {
		return err
	}
	if result.Moved == 0 && len(result.Kept) == 0 {
		_ = w.Store.SetPending(w.ID, false) // if it fails, the next command finds no journal and does it
	} else if err := w.conclude(w.ID, result.Manifest); err != nil {
		w.note("the next box command tries again to record the move: %v", err)
	}
	switch {
	case errors.Is(err, apply.ErrDamaged):
		return store.Damaged(w.ID, err)
	case err != nil && len(result.Kept) > 0:
		return fmt.Errorf("the move was taken back, but for %s, which the host has changed since: %w", receipt.Some(result.Kept), err)
	case errors.Is(err, errCanceled):
		return errCanceled
	case err != nil:
		return fmt.Errorf("%w; nothing was changed", err)
	}
	w.Count, w.Conflicts, w.Left, w.Kept, w.Merged = result.Moved, result.Conflicts, result.Left, result.Kept, result.Merged
	if result.Manifest == nil {
		if result.Manifest, err = w.manifest(); err != nil {
			return err
		}
	}
	for _, layer := range result.Manifest.Layers {
		apply.Choice{Paths: w.Choice.Paths, Protected: true}.Selected(layer, func(at string, n *changes.Node) {
			if n.Protected && !w.Choice.Undo {
				w.Protected = append(w.Protected, layer.Shown(at))
			}
		})
	}
	return nil
}

// conclude brings the receipt and a named box's records up to date with the run's manifest, and ends the run's
// being pending. With a nil manifest, as after a recovery, it reads the stored one.
func (w *worker) conclude(id string, manifest *changes.Manifest) error {
	if manifest == nil {
		record, err := w.Store.Load(id)
		if manifest, _ = changes.ReadManifest(w.Store.Run(id)); err != nil || manifest == nil {
			return w.Store.SetPending(id, false) // the run's next use tells what is wrong with it
		}
		if now := updated(*record, manifest); now.Changes.Applied != record.Changes.Applied { // guard: an unsettled apply keeps its receipt (2)
			if err := w.Store.Save(now, nil); err != nil {
				return err
			}
		}
	}
	if err := recordApplied(w.Store.Run(id), manifest); err != nil {
		return err
	}
	w.acceptCaches(id)
	return w.Store.SetPending(id, false)
}

// updated returns the record with a manifest's counts and state. A run counts as applied once
// only protected paths are still held.
func updated(record store.Record, m *changes.Manifest) store.Record {
	c := &record.Changes
	c.Applied = m.Count(func(n *changes.Node) bool { return n.Applied })
	c.Held = m.Count(func(n *changes.Node) bool { return !n.Applied })
	c.State, c.Open = receipt.Applied, nil
	if c.Applied+c.Held == 0 {
		c.State = receipt.Discarded
	} else if c.Applied == 0 || slices.ContainsFunc(m.Layers, hasOrdinaryHeld) {
		c.State = receipt.Held
	}
	return record
}

func hasOrdinaryHeld(layer *changes.Layer) (found bool) {
	apply.Choice{}.Selected(layer, func(string, *changes.Node) { found = true })
	return found
}

// discard drops a run's held changes. It keeps what an undo of the applied part needs.
func (w *worker) discard() error {
	record, err := w.Store.Load(w.ID)
	manifest, unread := w.manifest()
	if newer, ok := errors.AsType[*store.NewerError](errors.Join(err, unread)); ok {
		return newer
	} else if err != nil {
		w.note("removed run %s, which was damaged", w.ID)
		return w.Store.Remove(w.ID)
	}
	run := w.Store.Run(w.ID)
	if unread != nil || record.Changes.Applied == 0 {
		manifest = &changes.Manifest{}
	}
	removals := []func() error{func() error { return os.RemoveAll(w.heldCaches(w.ID)) }}
	for i, layer := range manifest.Layers {
		stored, err := tree.NewCursor(filepath.Join(run, changes.NewSide(i)))
		if err != nil {
			return store.Damaged(w.ID, err)
		}
		defer stored.Close()
		dropHeld(".", layer.Top, func(at string) {
			removals = append(removals, func() error { return stored.Get(at).Remove() })
		})
	}
	w.Count = record.Changes.Held
	// Where nothing is left to undo, no manifest is written, so that this works on a full disk.
	if len(manifest.Layers) == 0 {
		err = removeChanges(run)
	} else {
		err = store.WriteFile(filepath.Join(run, changes.ManifestFile), true, manifest.Encode)
	}
	for _, remove := range removals {
		if err == nil {
			err = remove()
		}
	}
	if err != nil {
		return err
	}
	return w.Store.Save(updated(*record, manifest), nil)
}

// dropHeld takes out the nodes that have nothing applied at or below them, and calls drop for each.
func dropHeld(at string, n *changes.Node, drop func(at string)) (kept bool) {
	n.Children = slices.DeleteFunc(n.Children, func(child *changes.Node) bool {
		childPath := tree.Join(at, child.Name)
		if dropHeld(childPath, child, drop) {
			return false
		}
		drop(childPath)
		return true
	})
	if !n.Applied {
		n.New, n.Listed, n.Forced = n.Old, false, false
	}
	return n.Applied || len(n.Children) > 0
}

func removeChanges(run string) error {
	errs := []error{os.RemoveAll(filepath.Join(run, changes.ManifestFile))}
	entries, _ := os.ReadDir(run)
	for _, entry := range entries {
		if entry.IsDir() || strings.HasSuffix(entry.Name(), contents.Suffix) {
			errs = append(errs, os.RemoveAll(filepath.Join(run, entry.Name())))
		}
	}
	return errors.Join(errs...)
}

package worker

import (
	"path/filepath"
	"time"

	"box/receipt"
	"box/sandbox/internal/state/caches"
	"box/sandbox/internal/workspace/layers"
)

// heldCaches returns the folder of what a held run added to caches.
func (w *worker) heldCaches(id string) string { return filepath.Join(w.Store.Run(id), caches.Folder) }

// acceptCaches keeps what a run added to caches, once all of its changes are applied.
func (w *worker) acceptCaches(id string) {
	if record, err := w.Store.Load(id); err == nil && record.Changes.State == receipt.Applied { // guard: a part's apply keeps no cache
		if err := caches.Of(w.Store, record.Workspace).Accept(w.heldCaches(id)); err != nil {
			w.note("what run %s added to caches was not kept: %v", id, err)
		}
	}
}

func (w *worker) pruneCaches(maxAge time.Duration) {
	dropped, freed, err := caches.Prune(w.Store, caches.Limits{Age: maxAge, Each: caches.MaxEach, All: caches.MaxAll}, layers.Compact)
	if w.Caches, w.Bytes = dropped, w.Bytes+freed; err != nil {
		w.note("not all kept caches were pruned: %v", err)
	}
}

package worker

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"box/receipt"
	"box/sandbox/internal/state/store"
	"box/sandbox/internal/workspace/changes"
	"box/sandbox/internal/workspace/contents"
)

// Holding scans overlays' layers, and stores their changes as a held run.
type Holding struct {
	changes.Scan
	Store store.Store
	ID    string

	targets []string
}

// Add scans one overlay. Finish moves its Target into the store.
func (h *Holding) Add(source changes.Source) error {
	h.targets = append(h.targets, source.Target)
	defer source.Bases.Contents.Flush()
	return h.Scan.Add(source)
}

// Incomplete wraps an error that broke off a list of changes. It returns nil for nil.
func Incomplete(err error) error {
	if err != nil {
		return fmt.Errorf("the list of changes is not complete: %w", err)
	}
	return nil
}

// Finish takes the error of the scans, and with keep stores the changes. After an
// error it still stores the files, without a manifest, for the user to fetch.
func (h *Holding) Finish(scanErr error, keep bool) (receipt.Changes, error) {
	c := receipt.Changes{State: receipt.Discarded, Total: h.List.Total, Files: h.List.Files()}
	if c.Total == 0 && scanErr == nil {
		c.State = receipt.NoChanges
	}
	if c.State == receipt.NoChanges || !keep {
		return c, Incomplete(scanErr)
	}
	for i, target := range h.targets {
		err := h.Store.Keep(h.ID, target, changes.NewSide(i))
		if kept := h.Store.Keep(h.ID, target+contents.Suffix, changes.Contents(i)); err != nil || kept != nil && !errors.Is(kept, fs.ErrNotExist) {
			return c, errors.Join(Incomplete(scanErr), fmt.Errorf("hold the changes: %w", errors.Join(err, kept)))
		}
	}
	c.State, c.Held = receipt.Held, c.Total
	err := Incomplete(scanErr)
	if err == nil {
		err = store.WriteFile(filepath.Join(h.Store.Run(h.ID), changes.ManifestFile), false, h.Manifest.Encode)
	}
	if err != nil {
		return c, fmt.Errorf("%w; the changes cannot be applied, but their files are in %s", err, h.Store.Run(h.ID))
	}
	return c, nil
}

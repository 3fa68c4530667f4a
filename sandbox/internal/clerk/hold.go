package clerk

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"box/receipt"
	"box/sandbox/internal/boxes"
	"box/sandbox/internal/changes"
	"box/sandbox/internal/layers"
	"box/sandbox/internal/rootfs"
	"box/sandbox/internal/store"
	"box/sandbox/internal/view"
)

// Holding turns upper layers into a stored run's changes.
type Holding struct {
	changes.Scan
	Store store.Store
	ID    string

	uppers []string
}

// Add scans one overlay's upper layer, which it then owns.
func (h *Holding) Add(host, upper string) error {
	h.uppers = append(h.uppers, upper)
	return h.Scan.Add(host, upper)
}

// AddMerged is Add for a copy, made at upper, of layers that belong to others.
func (h *Holding) AddMerged(host, upper string, folders []string) error {
	if err := new(layers.Merger).Merge(upper, folders...); err != nil {
		return fmt.Errorf("copy the box's files: %w", err)
	}
	return h.Add(host, upper)
}

// Incomplete explains a failure to list changes.
func Incomplete(err error) error {
	if err != nil {
		return fmt.Errorf("the list of changes is not complete: %w", err)
	}
	return nil
}

// Finish takes the error of the scans. With keep, it holds the files even
// without a whole manifest, for the user to fetch.
func (h *Holding) Finish(scanErr error, keep bool) (receipt.Changes, error) {
	c := receipt.Changes{State: receipt.Discarded, Total: h.List.Total, Files: h.List.Files()}
	if c.Total == 0 && scanErr == nil {
		c.State = receipt.NoChanges
	}
	if c.State == receipt.NoChanges || !keep {
		return c, Incomplete(scanErr)
	}
	for i, upper := range h.uppers {
		if err := h.Store.Keep(h.ID, upper, changes.NewSide(i)); err != nil {
			return c, errors.Join(Incomplete(scanErr), fmt.Errorf("hold the changes: %w", err))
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

// capture holds a copy of a named box's changes, as a run's.
func (c *clerk) capture() error {
	folder, err := c.Store.Begin(c.ID)
	if err != nil {
		return err
	}
	defer folder.Remove() //nolint:errcheck // a sweep tries again
	index := changes.PinIndex(c.View)
	index.Mask()
	held := Holding{Store: c.Store, ID: c.ID, Scan: changes.Scan{
		Protection: changes.NewProtection(c.Box.Policy.Filesystem, c.View), Began: c.Box.Began, Applies: c.Box.Applies, Index: index, StandIn: rootfs.StandInID,
	}}
	for _, m := range c.View.Mounts {
		if from := layers.InSlot(m.Slot(), c.Box.All()...); m.Kind == view.Workspace && len(from) > 0 && err == nil {
			err = held.AddMerged(m.Path, filepath.Join(folder.Dir, m.Slot()), from)
		}
	}
	if err == nil {
		c.Changes, err = held.Finish(nil, true)
	}
	return err
}

// forget spares a capture that was applied, since it has the files that were replaced.
// Its caller may not know: any box command can apply a stored run, or finish its apply.
func (c *clerk) forget() error {
	if record, err := c.Store.Load(c.ID); err != nil || record.Changes.Applied > 0 {
		return err
	}
	return c.Store.Remove(c.ID)
}

// compact merges a named box's frozen layers into the empty one at Dir.
func (c *clerk) compact() error {
	frozen := c.Box.Paths(c.Box.Frozen...)
	_, stale := boxes.Marks(frozen...)
	err := boxes.Mark(c.Dir)
	for _, mark := range stale {
		err = errors.Join(err, os.WriteFile(filepath.Join(c.Dir, filepath.Base(mark)), nil, 0o600))
	}
	return errors.Join(err, layers.Compact(c.Dir, frozen...))
}

package keeper

import (
	"errors"
	"fmt"
	"path/filepath"

	"box/policy"
	"box/receipt"
	"box/sandbox/internal/changes"
	"box/sandbox/internal/store"
)

// settleChanges lists what the command did, and keeps it if the policy says so.
func (k *keeper) settleChanges() error {
	c := &k.outcome.Changes
	if k.snapshot != nil {
		list, err := k.snapshot.Changes()
		c.State, c.Total, c.Files = receipt.Direct, list.Total, list.Files()
		return incomplete(err)
	}
	scan := &changes.Scan{Protection: k.protection, Began: k.began, Index: k.index}
	if k.root.Owner.StandIn {
		scan.StandIn = uint32(k.root.Owner.UID)
	}
	var err error
	for _, layer := range k.root.Layers {
		err = errors.Join(err, scan.Add(layer.Host, filepath.Join(k.folder.Dir, layer.Upper)))
	}
	c.State, c.Total, c.Files = receipt.Discarded, scan.List.Total, scan.List.Files()
	if c.Total == 0 && err == nil {
		c.State = receipt.NoChanges
	} else if k.Policy.Filesystem.Changes != policy.Discard {
		err = errors.Join(incomplete(err), k.hold(scan, err == nil))
	}
	return err
}

func incomplete(err error) error {
	if err != nil {
		return fmt.Errorf("the list of changes is not complete: %w", err)
	}
	return nil
}

// hold keeps the files even without a whole manifest, for the user to fetch.
func (k *keeper) hold(scan *changes.Scan, whole bool) error {
	run := k.Store.Run(k.ID)
	for i, layer := range k.root.Layers {
		if err := k.Store.Keep(k.folder, layer.Upper, changes.NewSide(i)); err != nil {
			return fmt.Errorf("hold the changes: %w", err)
		}
	}
	k.outcome.Changes.State, k.outcome.Changes.Held = receipt.Held, scan.List.Total
	if whole {
		err := store.WriteFile(filepath.Join(run, changes.ManifestFile), false, scan.Manifest.Encode)
		if err == nil {
			return nil
		}
		return fmt.Errorf("the changes cannot be applied (%w), but their files are in %s", err, run)
	}
	return fmt.Errorf("the changes cannot be applied, but their files are in %s", run)
}

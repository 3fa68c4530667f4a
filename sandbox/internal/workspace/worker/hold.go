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

func add(scan *changes.Scan, source changes.Source) error {
	defer source.Bases.Contents.Flush()
	return scan.Add(source)
}

// conclude takes the error of a scan. With hold, it writes the manifest into a folder, for Keep.
func conclude(scan *changes.Scan, folder string, scanErr error, hold bool) (receipt.Changes, error) {
	c, err := receipt.Changes{State: receipt.Discarded, Total: scan.List.Total, Files: scan.List.Files()}, incomplete(scanErr)
	if c.Total == 0 && err == nil {
		c.State = receipt.NoChanges
	} else if hold {
		if c.State = receipt.Held; err == nil {
			err = store.WriteFile(filepath.Join(folder, changes.ManifestFile), false, scan.Manifest.Encode)
		}
	}
	return c, err
}

// Keep moves held changes to where stored runs are, which a jail's worker cannot reach. After a
// failure it still stores the files, without a manifest, for the user to fetch.
func Keep(s store.Store, id, folder string, targets []string, c *receipt.Changes, failure error) error {
	if c.State != receipt.Held {
		return failure
	}
	for i, target := range targets {
		err := s.Keep(id, target, changes.NewSide(i))
		if kept := s.Keep(id, target+contents.Suffix, changes.Contents(i)); err != nil || kept != nil && !errors.Is(kept, fs.ErrNotExist) {
			c.State = receipt.Discarded
			return errors.Join(failure, fmt.Errorf("hold the changes: %w", errors.Join(err, kept)))
		}
	}
	if c.Held = c.Total; failure == nil {
		failure = s.Keep(id, filepath.Join(folder, changes.ManifestFile), changes.ManifestFile)
	}
	if failure != nil {
		return fmt.Errorf("%w; the changes cannot be applied, but their files are in %s", failure, s.Run(id))
	}
	return nil
}

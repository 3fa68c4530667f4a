package cache

import (
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/state/store"
	"box/sandbox/internal/workspace/tree"
)

// Prune forgets the images that were last used maxAge ago, and removes the layers
// that neither the rest, a running jail nor needed has. What it cannot remove waits for the next time.
func (c Cache) Prune(maxAge time.Duration, needed []string) (forgotten int, freed int64) {
	records, _ := os.ReadDir(c.recordsDir())
	for _, entry := range records {
		record := filepath.Join(c.recordsDir(), entry.Name())
		info, err := os.Stat(record)
		if image := readRecord(record); err == nil && image != nil && time.Since(info.ModTime()) < maxAge {
			needed = append(needed, image.Layers[0])
		} else if image != nil && os.Remove(record) == nil {
			forgotten++
		}
	}
	for _, doomed := range c.doom(needed) {
		_ = tree.Walk(doomed.path, func(e *tree.Entry) bool { freed += e.Allocated(); return true })
		_ = os.RemoveAll(doomed.path)
		_ = doomed.lock.Close()
	}
	return forgotten, freed
}

type lockedFolder struct {
	path string
	lock *os.File
}

// doom takes the layers that nobody needs out of sight. It locks them all
// first, so that none comes into use after it was judged.
func (c Cache) doom(needed []string) (doomed []lockedFolder) {
	entries, _ := os.ReadDir(c.LayersDir())
	idle := map[string]*os.File{}
	for _, entry := range entries {
		if lock, err := store.Lock(c.layer(entry.Name()), unix.LOCK_EX|unix.LOCK_NB); err == nil {
			idle[entry.Name()] = lock
		} else {
			needed = append(needed, entry.Name())
		}
	}
	kept := map[string]bool{"": true}
	for _, name := range needed {
		for !kept[name] {
			kept[name] = true
			parent, _ := os.ReadFile(filepath.Join(c.layer(name), parentName))
			name = string(parent)
		}
	}
	for name, lock := range idle {
		gone := c.layer(store.NewID() + partSuffix)
		if kept[name] || os.Rename(c.layer(name), gone) != nil {
			_ = lock.Close()
		} else {
			doomed = append(doomed, lockedFolder{gone, lock})
		}
	}
	return doomed
}

package cache

import (
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/state/store"
	"box/sandbox/internal/workspace/tree"
)

// Prune forgets the images that were last used more than maxAge ago, but no built one. It removes the layers that no other
// image, no running jail and none of needed uses. What it cannot remove waits for the next time.
func (c Cache) Prune(maxAge time.Duration, needed []string) (forgotten int, freed int64) {
	fetched, forgotten := expire(c.recordsDir(), maxAge)
	steps, _ := expire(c.stepsDir(), maxAge)
	needed = slices.Concat(needed, fetched, steps)
	// All are locked first, so that none comes into use after it was found unused.
	idle := map[string]*os.File{}
	for _, name := range store.List(c.LayersDir()) {
		if lock, err := store.Lock(c.layer(name), unix.LOCK_EX|unix.LOCK_NB); err == nil {
			idle[name] = lock
			defer lock.Close()
		} else {
			needed = append(needed, name)
		}
	}
	// A build saves its image before it lets go of the layers, so this comes after the locks.
	needed = append(needed, c.builtLayers()...) // guard: a built image is not pruned
	// Removing is slow, so the layers that stay are unlocked before it, and the rest renamed out of sight.
	var unused []string
	kept := c.withParents(needed)
	for name, lock := range idle {
		// A Copy lasts as long as the image that it is of.
		if parent, _ := os.ReadFile(filepath.Join(c.layer(name), parentName)); unix.Access(filepath.Join(c.layer(name), copyMark), unix.F_OK) == nil {
			kept[name] = kept[name] || len(parent) > 0 && kept[string(parent)]
		}
		if gone := c.layer(store.NewID() + partSuffix); !kept[name] && os.Rename(c.layer(name), gone) == nil {
			unused = append(unused, gone)
		} else {
			_ = lock.Close()
		}
	}
	for _, folder := range unused {
		freed += tree.Size(folder)
		_ = os.RemoveAll(folder)
	}
	return forgotten, freed
}

// expire removes a folder's old records, and returns the newest layer of each other one.
func expire(folder string, maxAge time.Duration) (needed []string, forgotten int) {
	for _, name := range store.List(folder) {
		record := filepath.Join(folder, name)
		info, err := os.Stat(record)
		if image := readRecord(record); err == nil && image != nil && time.Since(info.ModTime()) < maxAge {
			needed = append(needed, image.Layers[0])
		} else if image != nil && os.Remove(record) == nil {
			forgotten++
		}
	}
	return needed, forgotten
}

// withParents returns some layers and all those below them.
func (c Cache) withParents(layers []string) map[string]bool {
	all := map[string]bool{"": true}
	for _, name := range layers {
		for !all[name] {
			all[name] = true
			parent, _ := os.ReadFile(filepath.Join(c.layer(name), parentName))
			name = string(parent)
		}
	}
	return all
}

package caches

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/state/boxes"
	"box/sandbox/internal/state/store"
)

// Limits bounds the kept caches.
type Limits struct {
	// Age is how long a workspace's last without a run.
	Age time.Duration
	// Each is the bytes of one workspace's, and All those of all together.
	Each, All int64
}

// The bounds on size, in bytes.
const (
	MaxEach = 5 << 30
	MaxAll  = 10 << 30
)

const (
	// Each layer slows a lookup, so manyLayers are merged down to fewLayers at most.
	manyLayers, fewLayers = 8, 4
	// A run that wrote largeRun bytes is worth a sync, so that its layer outlasts a restart.
	largeRun = 32 << 20
)

// Merger makes the empty layer target out of some layers, the newest first.
type Merger func(target string, layers ...string) error

// IsPruneDue reports whether to prune after accepting a run that wrote so many bytes.
func (w Workspace) IsPruneDue(written int64) bool {
	current, _ := w.layers()
	return len(current) >= manyLayers || len(current) > 0 && written >= largeRun
}

// Prune drops the caches that are beyond the limits, the longest unused first, and merges and syncs the rest.
// It returns how many workspaces lost theirs.
func Prune(s store.Store, limits Limits, merge Merger) (dropped int, freed int64, err error) {
	top := filepath.Join(s.Dir, Folder)
	alone, err := store.LockNew(top, unix.LOCK_EX)
	if err != nil {
		return 0, 0, err
	}
	defer alone.Close()
	var all []Workspace
	used := map[Workspace]time.Time{}
	for _, name := range store.List(top) {
		w := Workspace{s, filepath.Join(top, name)}
		if info, err := os.Stat(w.dir); err == nil {
			all, used[w] = append(all, w), info.ModTime()
		}
	}
	slices.SortFunc(all, func(a, b Workspace) int { return used[b].Compare(used[a]) })
	var kept int64
	for _, w := range all {
		isOld := time.Since(used[w]) > limits.Age
		if !isOld {
			err = errors.Join(err, w.tidy(merge), os.Chtimes(w.dir, time.Time{}, used[w]))
		}
		current, _ := w.layers()
		size := boxes.FrozenBytes(w.paths(current)...)
		if !isOld && size <= limits.Each && kept+size <= limits.All { // guard: kept caches are bounded
			kept += size
			continue
		}
		if err = errors.Join(err, w.Drop()); len(current) > 0 {
			dropped, freed = dropped+1, freed+size
		}
		_ = unix.Rmdir(w.dir) // unless a run has just been accepted
	}
	return dropped, freed, err
}

func (w Workspace) paths(layers []layer) (paths []string) {
	for _, l := range layers {
		paths = append(paths, w.path(l))
	}
	return paths
}

func (w Workspace) tidy(merge Merger) error {
	err := w.remove(func() []layer {
		current, replaced := w.layers()
		return append(replaced, slices.DeleteFunc(current, func(l layer) bool { return !isTorn(store.List(w.path(l))) })...)
	})
	if current, _ := w.layers(); err == nil && len(current) >= manyLayers {
		err = w.mergeNewest(current, merge)
	}
	current, _ := w.layers()
	var marks []string
	for _, dir := range w.paths(current) {
		if mark := filepath.Join(dir, bootPrefix+boxes.BootID()); unix.Access(mark, unix.F_OK) == nil {
			marks = append(marks, mark)
		}
	}
	if len(marks) > 0 {
		boxes.Sync(w.dir, marks) // a worker may not open the state folder itself
	}
	return err
}

// mergeNewest leaves out the old layers that are much larger than the rest, since merging takes a link for each file.
func (w Workspace) mergeNewest(current []layer, merge Merger) error {
	paths, n := w.paths(current), len(current)-fewLayers+1
	for n < len(paths) && boxes.FrozenBytes(paths[n]) <= 2*boxes.FrozenBytes(paths[:n]...) {
		n++
	}
	scratch, err := w.store.Begin(store.NewID())
	if err != nil {
		return err
	}
	defer scratch.Remove() //nolint:errcheck // a sweep tries again
	merged := filepath.Join(scratch.Dir, Folder)
	if err := errors.Join(os.Mkdir(merged, 0o700), markUnsynced(merged), merge(merged, paths[:n]...)); err != nil {
		return err
	}
	removeErr := w.remove(func() []layer {
		// An undo may have dropped the layers meanwhile.
		if now, _ := w.layers(); slices.Contains(now, current[0]) { // guard: a merge brings no dropped cache back
			err = os.Rename(merged, w.path(layer(current[0].last()+"-"+current[n-1].first())))
		}
		_, replaced := w.layers()
		return replaced
	})
	return errors.Join(err, removeErr)
}

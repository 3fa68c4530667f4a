// Package caches keeps what accepted runs added to package and build caches, for each workspace apart.
//
// A run's additions are one layer, with a folder for each cache. A layer joins its workspace's by one
// rename and its files never change, so a kill leaves no half of one, and runs at once need not wait for each other.
package caches

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/state/boxes"
	"box/sandbox/internal/state/store"
)

const (
	// Folder is the name of the caches in the store, and of a held run's layer in that run's folder.
	Folder = "caches"
	// baseFile has the time of the newest layer that lay below a run.
	baseFile = "base"
	// A layer has a file named bootPrefix and the boot's id until it is on disk. After a power cut its files may be torn.
	bootPrefix = "boot."
	// maxLayers is reached only if tidying fails, or falls behind.
	maxLayers = 32
)

// Workspace is one workspace's kept caches.
type Workspace struct {
	store store.Store
	dir   string
}

// Of returns a workspace's caches.
func Of(s store.Store, workspace string) Workspace {
	return Workspace{s, filepath.Join(s.Dir, Folder, fmt.Sprintf("%.12x", sha256.Sum256([]byte(workspace))))} // guard: caches for each workspace
}

// CanKeep is false for a path that a receipt cannot spell, since an apply or an undo goes by the receipt.
func CanKeep(workspace string) bool { return !strings.ContainsRune(workspace, utf8.RuneError) }

// A layer is named LAST-FIRST, for the times at which the runs in it were accepted. The names sort by age.
type layer string

func (l layer) last() string  { last, _, _ := strings.Cut(string(l), "-"); return last }
func (l layer) first() string { _, first, _ := strings.Cut(string(l), "-"); return first }

func (w Workspace) path(l layer) string { return filepath.Join(w.dir, string(l)) }

// layers lists those that count, the newest first, and those that a merged one has replaced.
func (w Workspace) layers() (current, replaced []layer) {
	var all []layer
	for _, name := range store.List(w.dir) {
		all = append(all, layer(name))
	}
	slices.SortFunc(all, func(a, b layer) int { return strings.Compare(b.last()+a.first(), a.last()+b.first()) })
	for _, l := range all {
		if len(current) > 0 && l.last() >= current[len(current)-1].first() {
			replaced = append(replaced, l)
		} else {
			current = append(current, l)
		}
	}
	return current, replaced
}

func isTorn(names []string) bool {
	return slices.ContainsFunc(names, func(name string) bool { // guard: caches after a power cut
		return strings.HasPrefix(name, bootPrefix) && name != bootPrefix+boxes.BootID()
	})
}

// InUse is the layers below one jail. They last until Close, even if they are dropped meanwhile.
type InUse struct {
	// Slots has each cache's folders, the newest first, by plan.Mount.Slot.
	Slots map[string][]string

	base  string
	locks []*os.File
	// listing keeps the layers at their paths, until Mounted.
	listing *os.File
}

// Use opens the workspace's layers. If they cannot be read there are none, which only makes a build slower.
func (w Workspace) Use() *InUse {
	u := &InUse{Slots: map[string][]string{}}
	if u.listing, _ = store.Lock(w.dir, unix.LOCK_SH); u.listing == nil {
		return u
	}
	_ = os.Chtimes(w.dir, time.Time{}, time.Now()) // a prune goes by this
	current, _ := w.layers()
	for _, l := range current {
		lock, err := store.Lock(w.path(l), unix.LOCK_SH)
		if err != nil {
			continue
		}
		u.locks = append(u.locks, lock)
		if names, _ := lock.Readdirnames(-1); !isTorn(names) {
			u.base = max(u.base, l.last())
			for _, name := range names {
				u.Slots[name] = append(u.Slots[name], filepath.Join(w.path(l), name))
			}
		}
	}
	return u
}

// Mounted says that the paths in Slots are needed no more. A nil InUse has none.
func (u *InUse) Mounted() {
	if u != nil {
		_ = u.listing.Close()
	}
}

// Close lets the layers be removed.
func (u *InUse) Close() {
	if u.Mounted(); u != nil {
		for _, lock := range u.locks {
			_ = lock.Close()
		}
	}
}

// Describe makes a layer of a folder with what a jail added to these caches.
func (u *InUse) Describe(added string) error {
	return errors.Join(os.WriteFile(filepath.Join(added, baseFile), []byte(u.base), 0o600), markUnsynced(added))
}

func markUnsynced(dir string) error {
	return os.WriteFile(filepath.Join(dir, bootPrefix+boxes.BootID()), nil, 0o600)
}

// Accept moves a layer in with the workspace's. It does nothing if there is no such folder.
func (w Workspace) Accept(added string) error {
	base, err := os.ReadFile(filepath.Join(added, baseFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	lock, err := store.LockNew(w.dir, unix.LOCK_EX)
	if err != nil {
		return err
	}
	defer lock.Close()
	current, _ := w.layers()
	// What was built on dropped layers may be incomplete without them, or carry on what an undone run put there.
	if len(base) > 0 && (len(current) == 0 || string(base) < current[len(current)-1].first()) { // guard: caches built on dropped ones
		return os.RemoveAll(added)
	}
	if len(current) >= maxLayers {
		return errors.New("too many are waiting to be merged; `box gc` does that")
	}
	now := time.Now().UnixNano()
	if len(current) > 0 {
		var newest int64
		_, _ = fmt.Sscanf(current[0].last(), "%x", &newest)
		now = max(now, newest+1) // the clock may have been set back
	}
	return os.Rename(added, w.path(layer(fmt.Sprintf("%016x-%016[1]x", now))))
}

// Drop forgets all the workspace's layers.
func (w Workspace) Drop() error {
	return w.remove(func() []layer { current, replaced := w.layers(); return append(replaced, current...) })
}

// remove deletes the layers that pick names. One that a jail still has stays in the trash, for a later sweep.
func (w Workspace) remove(pick func() []layer) error {
	lock, err := store.Lock(w.dir, unix.LOCK_EX)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	var trashed []string
	for _, l := range pick() {
		moved, moveErr := w.store.Trash(w.path(l))
		trashed, err = append(trashed, moved), errors.Join(err, moveErr)
	}
	_ = lock.Close()
	for _, dir := range trashed {
		if unused, _ := store.Lock(dir, unix.LOCK_EX|unix.LOCK_NB); unused != nil { // guard: caches in use outlast a prune
			_, _ = os.RemoveAll(dir), unused.Close() // else a sweep does it
		}
	}
	return err
}

package boxes

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/state/store"
	"box/sandbox/internal/workspace/tree"
)

// A layer is written without syncing. So it has a mark, an empty file, from before its first write until
// the disk has all of it. A mark from an earlier boot means that the machine stopped in between.
const markPrefix = "unsynced."

// BootID is read once, so that a process that will lose /proc can ask first.
var BootID = sync.OnceValue(func() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id") // without /proc, no jail starts
	return strings.TrimSpace(string(id))
})

// NewLayer makes an empty layer. The caller must keep the box locked until its record lists that, or Collect would remove it.
func (b *Box) NewLayer() (string, error) {
	layer := store.NewID()
	return layer, os.Mkdir(b.Paths(layer)[0], 0o700)
}

// Mark notes, durably, that a layer is about to be written.
func Mark(layer string) error {
	dir, err := os.Open(layer)
	if err != nil {
		return err
	}
	defer dir.Close()
	return errors.Join(os.WriteFile(filepath.Join(layer, markPrefix+BootID()+"."+store.NewID()), nil, 0o600), dir.Sync())
}

// Marks returns some layers' marks: those of this boot, and those of earlier ones.
func Marks(layers ...string) (current, stale []string) {
	for _, layer := range layers {
		// A layer that is gone is reported when it is used.
		for _, name := range store.List(layer) {
			if rest, isMark := strings.CutPrefix(name, markPrefix); isMark && strings.HasPrefix(rest, BootID()) {
				current = append(current, filepath.Join(layer, name))
			} else if isMark {
				stale = append(stale, filepath.Join(layer, name))
			}
		}
	}
	return current, stale
}

// Sync writes a folder's filesystem to disk, and then clears marks.
func Sync(dir string, marks []string) {
	if store.SyncFilesystem(dir) == nil {
		for _, mark := range marks {
			_ = os.Remove(mark) // one that stays only causes a needless warning
		}
	}
}

// Torn returns a warning if the machine went down before the box's files were on disk.
func (b *Box) Torn() string {
	if _, stale := Marks(b.All()...); len(stale) == 0 {
		return ""
	}
	return "the machine stopped before all of box " + b.Name + " was on disk, so its files may be torn"
}

// FrozenBytes returns the size of some frozen layers. Each is measured once, and then has its size in a file.
func FrozenBytes(layers ...string) (sum int64) {
	for _, layer := range layers {
		text, _ := os.ReadFile(filepath.Join(layer, "bytes"))
		size, err := strconv.ParseInt(string(text), 10, 64)
		if err != nil {
			// What cannot be read is left out. So are the files at the top, which are box's own.
			_ = tree.Walk(layer, func(e *tree.Entry) bool {
				if e.IsDir() || e.Path != e.Name {
					size += e.Allocated()
				}
				return true
			})
			_ = os.WriteFile(filepath.Join(layer, "bytes"), strconv.AppendInt(nil, size, 10), 0o600)
		}
		sum += size
	}
	return sum
}

// Collect removes the boxes that have expired, and the layers that no box lists. While any record cannot be read, it removes no layer.
func Collect(s store.Store) error {
	due, every := dueFiles(s), func(string) bool { return true }
	err := collect(s, every, every)
	for _, name := range due {
		_ = os.Remove(filepath.Join(s.Dir, ExpiryFolder, name)) // most have gone with their boxes
	}
	return err
}

func collect(s store.Store, takesBox, takesLayer func(name string) bool) error {
	all, err := store.Lock(boxesDir(s), unix.LOCK_EX)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer all.Close()
	used, err := usedLayers(s, all, takesBox)
	if err != nil {
		return err
	}
	entries, err := os.ReadDir(layersDir(s))
	var trashed []string
	for _, entry := range entries {
		if !used[entry.Name()] && takesLayer(entry.Name()) {
			moved, moveErr := s.Trash(filepath.Join(layersDir(s), entry.Name()))
			trashed, err = append(trashed, moved), errors.Join(err, moveErr)
		}
	}
	_ = all.Close()
	for _, dir := range trashed {
		_ = os.RemoveAll(dir) // a sweep may be at it too, and finishes the job
	}
	return err
}

func usedLayers(s store.Store, all *os.File, takesBox func(string) bool) (map[string]bool, error) {
	names, err := all.Readdirnames(-1)
	used := map[string]bool{}
	for _, name := range names {
		b := &Box{Store: s, Name: name}
		if !Exists(s, name) && b.lock(b.Dir(), unix.LOCK_EX|unix.LOCK_NB) == nil {
			err = errors.Join(err, b.Remove()) // a pin whose holder is gone, or a box whose creation broke off
			b.Unlock()
			continue
		}
		if unread := b.Reload(); !errors.Is(unread, ErrExpired) {
			err = errors.Join(err, unread)
		} else if takesBox(name) && b.Remove() == nil { // guard: a stopped box expires
			continue
		}
		for _, layer := range b.layers() {
			used[layer] = true
		}
	}
	return used, err
}

// layers lists all that the box needs, for its snapshots too.
func (b *Box) layers() []string {
	layers := append(slices.Clone(b.Frozen), b.Live)
	for _, snapshot := range b.Snapshots {
		layers = append(layers, snapshot.Frozen...)
	}
	return layers
}

// Check refuses a box that has lost a layer, which would otherwise just seem to have fewer changes.
func (b *Box) Check() error {
	for _, layer := range b.All() {
		if _, err := os.Stat(layer); err != nil {
			return fmt.Errorf("box %s is damaged: %w; roll it back, or remove it with `box rm %[1]s`", b.Name, err)
		}
	}
	return nil
}

package layers

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/workspace/tree"
)

// merger makes one layer that has the effect of several.
type merger struct {
	// twin may return an equal file of a frozen layer, to link to in place of a copy.
	twin   func(*tree.Entry) *tree.Entry
	copier tree.Copier
}

// merge makes the folder target out of some layers' folders, the newest first.
func (m *merger) merge(target string, folders ...string) error {
	defer m.copier.Close()
	stack, err := Open(folders...)
	if err != nil {
		return err
	}
	defer stack.Close()
	parent, err := tree.Open(filepath.Dir(target))
	if err != nil {
		return err
	}
	defer parent.Close()
	top, err := stack[0].Lookup(".")
	if top == nil {
		return errors.Join(err, os.ErrNotExist)
	}
	return m.folder(Found{Top: top}, stack, parent, filepath.Base(target))
}

func (m *merger) folder(found Found, stack Stack, to *tree.Dir, name string) error {
	made, err := to.Mkdir(name)
	inside, enterErr := made.Enter()
	if inside == nil {
		return errors.Join(err, enterErr, os.ErrNotExist)
	}
	defer inside.Close()
	names, err := stack.Names()
	for _, name := range names {
		if err == nil {
			err = m.entry(stack, inside, name)
		}
	}
	if err == nil && found.Opaque {
		err = unix.Lsetxattr(made.Link(), opaqueMark, []byte("y"), 0)
	}
	return errors.Join(err, made.CopyAttributesOf(found.Top))
}

func (m *merger) entry(stack Stack, to *tree.Dir, name string) error {
	found, err := stack.Lookup(name)
	if found.Top == nil {
		return err
	}
	if found.Top.IsDir() {
		below, err := found.Enter()
		if err != nil {
			return err
		}
		defer below.Close()
		return m.folder(found, below, to, name)
	}
	// A file can have only so many links, and is then copied.
	if twin := m.twin(found.Top); twin != nil && unix.Linkat(twin.Parent.Fd(), twin.Name, to.Fd(), name, 0) == nil {
		return nil
	}
	return m.copier.Copy(found.Top, to, name)
}

// Slots lists the names of the folders in some layers. A layer has one for each mount; see plan.Mount.Slot.
func Slots(layers ...string) ([]string, error) {
	var slots []string
	for _, layer := range layers {
		entries, err := os.ReadDir(layer)
		if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			if entry.IsDir() {
				slots = append(slots, entry.Name())
			}
		}
	}
	slices.Sort(slots)
	return slices.Compact(slots), nil
}

// InSlot returns the folders that some layers have for one mount.
func InSlot(slot string, layers ...string) (folders []string) {
	for _, layer := range layers {
		if folder := filepath.Join(layer, slot); unix.Access(folder, unix.F_OK) == nil {
			folders = append(folders, folder)
		}
	}
	return folders
}

// Compact merges frozen layers into the empty layer target, by hard links.
func Compact(target string, frozen ...string) error {
	slots, err := Slots(frozen...)
	m := merger{twin: func(e *tree.Entry) *tree.Entry { return e }}
	for _, slot := range slots {
		if err == nil {
			err = m.merge(filepath.Join(target, slot), InSlot(slot, frozen...)...)
		}
	}
	return err
}

// Copies makes copies of a layer that is in use. A file that has not changed
// since the last copy is a hard link to that copy's.
type Copies struct {
	last     string
	versions map[string]version
}

type version struct {
	inode uint64
	ctime int64
}

// Make copies live into the empty layer target.
func (c *Copies) Make(target, live string) error {
	// File times are coarse, so a file that has just changed could do so again unseen.
	versions, settled := map[string]version{}, tree.Now().Add(-50*time.Millisecond).UnixNano()
	slots, err := Slots(live)
	for _, slot := range slots {
		before, _ := tree.NewCursor(filepath.Join(c.last, slot)) // without it, all is copied
		defer before.Close()
		m := merger{twin: func(e *tree.Entry) *tree.Entry {
			key, now := slot+"/"+e.Path, version{e.Ino, e.Ctim.Nano()}
			// A write through a mapping leaves the times as they are.
			if e.HasWriters() != nil { // guard: a mapped file in a snapshot
				return nil
			}
			if e.Ctim.Nano() < settled {
				versions[key] = now
			}
			if c.versions[key] != now {
				return nil
			}
			return before.Get(e.Path)
		}}
		if err == nil {
			err = m.merge(filepath.Join(target, slot), filepath.Join(live, slot))
		}
	}
	if err == nil {
		c.last, c.versions = target, versions
	}
	return err
}

package changes

import (
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"box/receipt"
	"box/sandbox/internal/tree"
	"box/sandbox/internal/view"
)

// InOverlay compares an overlay's upper layer with the workspace below it. Its
// cost follows what changed. A folder is listed only if nothing in it is.
func InOverlay(upper string, protection *Protection) (*List, error) {
	c := &comparison{List: &List{}, protection: protection}
	now, err := tree.Open(upper)
	if err != nil {
		return c.List, err
	}
	defer now.Close()
	before, err := tree.Open(protection.view.Workspace)
	if err != nil {
		return c.List, err
	}
	defer before.Close()
	return c.List, c.folders(".", before, now, false)
}

type comparison struct {
	*List
	protection *Protection
}

// folders compares the host's folder with the upper layer's; either may be nil.
// With replaced, the host's entries are gone unless the upper layer has them.
func (c *comparison) folders(path string, before, now *tree.Dir, replaced bool) error {
	names, err := now.Names()
	if err != nil {
		return err
	}
	if replaced {
		old, err := before.Names()
		if err != nil {
			return err
		}
		names = slices.Compact(slices.Sorted(slices.Values(append(names, old...))))
	}
	if before != nil && len(names) > 0 {
		c.protection.followLinksIn(path)
	}
	for _, name := range names {
		old, oldErr := before.Lookup(name)
		current, err := now.Lookup(name)
		if err := errors.Join(oldErr, err); err != nil {
			return err
		}
		if isWhiteout(current) {
			current = nil
		}
		if err := c.entries(old, current, replaced); err != nil {
			return err
		}
	}
	return nil
}

func (c *comparison) entries(old, current *tree.Entry, replaced bool) error {
	either := current
	if either == nil {
		either = old
	}
	if either == nil || view.IsHomeDotEntry(c.protection.view.Homes, either.Path) {
		return nil
	}
	listedBefore := c.Total
	if old.IsDir() || current.IsDir() {
		if err := c.enter(either.Path, old, current, replaced); err != nil {
			return err
		}
	}
	speaksForItself := !either.IsDir() || c.Total == listedBefore
	switch {
	case old == nil && speaksForItself:
		c.record(receipt.Added, current)
	case current == nil && speaksForItself:
		c.record(receipt.Deleted, old)
	case old != nil && current != nil && differ(old, current):
		c.record(receipt.Modified, current)
	}
	return nil
}

func (c *comparison) record(kind receipt.Kind, e *tree.Entry) {
	c.add(kind, e, c.protection.covers(e.Path))
}

func (c *comparison) enter(path string, old, current *tree.Entry, replaced bool) error {
	before, err := old.Enter()
	if err != nil {
		return err
	}
	defer before.Close()
	now, err := current.Enter()
	if err != nil {
		return err
	}
	defer now.Close()
	return c.folders(path, before, now, replaced || now == nil || isOpaque(now))
}

// isWhiteout reports whether an entry is the overlay's mark of a deletion.
func isWhiteout(e *tree.Entry) bool {
	return e != nil && e.Type() == unix.S_IFCHR && e.Rdev == 0
}

// isOpaque reports whether a folder was deleted and made again.
func isOpaque(dir *tree.Dir) bool {
	value := make([]byte, 1)
	n, err := unix.Fgetxattr(dir.Fd(), "user.overlay.opaque", value)
	return err == nil && n == 1 && value[0] == 'y'
}

// differ tells a change from a file that was only opened for writing, which
// also copies it into the upper layer.
func differ(old, current *tree.Entry) bool {
	switch {
	case old.Mode != current.Mode:
		return true
	case current.IsDir():
		return false
	case old.Size != current.Size || old.Mtim != current.Mtim:
		return true
	}
	// The command can set a time back, so only the content settles it.
	content := digest
	if current.Type() == unix.S_IFLNK {
		content = (*tree.Entry).Readlink
	}
	was, oldErr := content(old)
	is, err := content(current)
	return oldErr != nil || err != nil || was != is
}

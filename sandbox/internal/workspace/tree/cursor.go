package tree

import (
	"errors"
	"io/fs"
	"path"
	"strings"

	"golang.org/x/sys/unix"
)

// Cursor finds paths in a tree without following any link. It keeps the folders
// of the last path open, so a sorted series of paths is cheap.
type Cursor struct{ open []*Dir }

// NewCursor opens a tree. It fails if the path to its top has a link.
func NewCursor(top string) (*Cursor, error) {
	dir, err := openDir(unix.AT_FDCWD, top, unix.RESOLVE_NO_SYMLINKS)
	if err != nil {
		return nil, err
	}
	return &Cursor{[]*Dir{dir}}, nil
}

// Close releases the tree. A nil Cursor is an empty tree, and closes too.
func (c *Cursor) Close() {
	if c != nil {
		c.closeFrom(0)
	}
}

func (c *Cursor) closeFrom(n int) {
	for _, dir := range c.open[n:] {
		dir.Close()
	}
	c.open = c.open[:n]
}

// Dir returns a folder, or nil if the path is no folder. It stays valid until
// the cursor moves off it.
func (c *Cursor) Dir(folder string) (*Dir, error) { return c.MakeDir(folder, 0) }

// MakeDir is Dir that makes the missing folders with a mode, unless that is 0.
func (c *Cursor) MakeDir(folder string, mode uint32) (*Dir, error) {
	if c == nil {
		return nil, nil
	}
	if folder == "." {
		c.closeFrom(1)
		return c.open[0], nil
	}
	if last := c.open[len(c.open)-1]; last.path == folder {
		return last, nil
	}
	for depth, name := range strings.Split(folder, "/") {
		if depth+1 < len(c.open) && path.Base(c.open[depth+1].path) == name {
			continue
		}
		c.closeFrom(depth + 1)
		below, err := c.open[depth].enter(name, mode)
		if below == nil {
			return nil, err
		}
		c.open = append(c.open, below)
	}
	c.closeFrom(strings.Count(folder, "/") + 2)
	return c.open[len(c.open)-1], nil
}

func (d *Dir) enter(name string, mode uint32) (*Dir, error) {
	if name == ".." || name == "" {
		return nil, &fs.PathError{Op: "open", Path: name, Err: unix.EINVAL}
	}
	if mode != 0 {
		if err := unix.Mkdirat(d.Fd(), name, mode); err != nil && !errors.Is(err, unix.EEXIST) {
			return nil, &fs.PathError{Op: "mkdir", Path: path.Join(d.path, name), Err: err}
		}
	}
	e, err := d.Lookup(name)
	if err == nil && mode != 0 && !e.IsDir() {
		err = &fs.PathError{Op: "mkdir", Path: path.Join(d.path, name), Err: unix.ENOTDIR}
	}
	if err != nil {
		return nil, err
	}
	return e.Enter()
}

// Lookup returns nil if nothing is at the path.
func (c *Cursor) Lookup(file string) (*Entry, error) {
	parent, err := c.Dir(path.Dir(file))
	if err != nil {
		return nil, err
	}
	return parent.Lookup(path.Base(file))
}

// Get is Lookup for a caller to whom an error means that nothing is there.
func (c *Cursor) Get(file string) *Entry {
	e, _ := c.Lookup(file)
	return e
}

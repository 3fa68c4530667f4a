package apply

import (
	"errors"
	"io/fs"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/workspace/stamp"
	"box/sandbox/internal/workspace/tree"
)

// layerTrees are the trees between which one layer's files move. stage is the host too,
// with a cursor of its own, so that both ends of a rename can be open at once.
type layerTrees struct {
	host, stage, incoming, outgoing *tree.Cursor
}

// location is a path in one of those trees.
type location struct {
	tree *tree.Cursor
	path string
}

// A move is a way to rename or copy an entry to a folder and a name.
type move func(*tree.Entry, *tree.Dir, string) error

func (s location) lookup() (*tree.Entry, error) { return s.tree.Lookup(s.path) }

func (s location) remove() error {
	e, err := s.lookup()
	if err != nil {
		return err
	}
	return e.Remove()
}

func (s location) to(target location, do move) error {
	e, err := s.lookup()
	dir, dirErr := target.tree.Dir(path.Dir(target.path))
	if err := errors.Join(err, dirErr); err != nil {
		return err
	}
	if e == nil || dir == nil {
		return &fs.PathError{Op: "move", Path: s.path, Err: fs.ErrNotExist}
	}
	return do(e, dir, path.Base(target.path))
}

var errHostChanged = errors.New("the host has changed it")

// isStill reports whether an entry is what was stamped. It compares the content with racy, and when only the ctime
// differs, which a rename of any of the file's hard links causes.
func isStill(was *stamp.Stamp, e *tree.Entry, racy bool) bool {
	if !racy && was.Untouched(e) {
		return true
	}
	return e != nil && was.Matches(e, true, nil) && (racy || was.Inode == e.Ino && was.LooksLike(e))
}

// moveIfUnchanged moves one of the host's files, unless that has changed or is open for writing.
// A lease keeps writers out between the check and the move. If one came even so, the file is moved back.
func (s location) moveIfUnchanged(target location, do move, was *stamp.Stamp, racy bool) error {
	e, err := s.lookup()
	if err != nil {
		return err
	}
	lease, err := e.ExcludeWriters()
	defer lease.Release()
	if leased, _ := s.lookup(); errors.Is(err, tree.ErrInUse) || e == nil || !isStill(was, leased, racy) { // guard: an edit during an apply; no force for an open file (2)
		return errHostChanged
	}
	if err := s.to(target, do); err != nil {
		return err
	}
	if moved, _ := target.lookup(); lease.Contested() || !stamp.Of(e).LooksLike(moved) || moved.Ino != e.Ino && lease != nil {
		return errors.Join(errHostChanged, target.to(s, do))
	}
	return nil
}

func (s location) makeFolder() (*tree.Entry, error) {
	parent, err := s.tree.Dir(path.Dir(s.path))
	if parent == nil {
		return nil, errors.Join(err, &fs.PathError{Op: "mkdir", Path: s.path, Err: fs.ErrNotExist})
	}
	return parent.Mkdir(path.Base(s.path))
}

func (s location) removeFolder() error {
	e, err := s.lookup()
	if !e.IsDir() {
		return errors.Join(err, &fs.PathError{Op: "remove", Path: s.path, Err: fs.ErrNotExist})
	}
	return e.Unlink()
}

// removeEmpty removes a tree of nothing but folders.
func removeEmpty(e *tree.Entry) error {
	if !e.IsDir() {
		return unix.ENOTDIR
	}
	if err := e.Each(removeEmpty); err != nil {
		return err
	}
	return e.Unlink()
}

// setAttributes gives a folder a stamp's owner, mode and time.
func setAttributes(e *tree.Entry, attributes *stamp.Stamp) (err error) {
	if e.Chown(attributes.UID, attributes.GID); e.Mode != attributes.Mode {
		err = e.Chmod(attributes.Mode)
	}
	if e.Mtim.Nano() == attributes.Mtime {
		return err
	}
	// Only its owner may set a folder's time. That is no reason to fail an apply.
	return errors.Join(err, ignoring(e.SetMtime(attributes.Mtime), unix.EPERM))
}

func ignoring(err error, expected ...error) error {
	if slices.ContainsFunc(expected, func(e error) bool { return errors.Is(err, e) }) {
		return nil
	}
	return err
}

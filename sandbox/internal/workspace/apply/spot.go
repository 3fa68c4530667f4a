package apply

import (
	"errors"
	"io/fs"
	"path"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/workspace/stamp"
	"box/sandbox/internal/workspace/tree"
)

// site is the trees between which one layer's files move. Each has a cursor of
// its own, so that two places can be open at once.
type site struct {
	host, stage, incoming, outgoing *tree.Cursor
}

// spot is a path in one of a site's trees.
type spot struct {
	tree *tree.Cursor
	path string
}

// A move is a way to bring an entry to a folder and a name.
type move func(*tree.Entry, *tree.Dir, string) error

func (s spot) lookup() (*tree.Entry, error) { return s.tree.Lookup(s.path) }

func (s spot) remove() error {
	e, err := s.lookup()
	if err != nil {
		return err
	}
	return e.Remove()
}

func (s spot) to(target spot, do move) error {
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

// isStill reports whether an entry is what was stamped. Only the content can tell with racy, or once box has moved it or another name of it.
func isStill(was *stamp.Stamp, e *tree.Entry, racy bool) bool {
	if !racy && was.Untouched(e) {
		return true
	}
	return e != nil && was.Matches(e, true, nil) && (racy || was.Inode == e.Ino && was.LooksLike(e))
}

// displace moves one of the host's files, unless that has changed or is open for writing.
// A lease keeps writers out between the look and the move, and tells if one came.
func (s spot) displace(target spot, do move, was *stamp.Stamp, racy bool) error {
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

func (s spot) makeFolder() (*tree.Entry, error) {
	parent, err := s.tree.Dir(path.Dir(s.path))
	if parent == nil {
		return nil, errors.Join(err, &fs.PathError{Op: "mkdir", Path: s.path, Err: fs.ErrNotExist})
	}
	if err := unix.Mkdirat(parent.Fd(), path.Base(s.path), 0o700); err != nil {
		return nil, &fs.PathError{Op: "mkdir", Path: s.path, Err: err}
	}
	return s.lookup()
}

func (s spot) removeFolder() error {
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

// dressLike gives a folder an owner, a mode and a time.
func dressLike(e *tree.Entry, attributes *stamp.Stamp) (err error) {
	if e.Chown(attributes.UID, attributes.GID); e.Mode != attributes.Mode {
		err = e.Chmod(attributes.Mode)
	}
	if e.Mtim.Nano() == attributes.Mtime {
		return err
	}
	// Only its owner may set a folder's time, and the files are right without.
	return errors.Join(err, ignoring(e.SetMtime(attributes.Mtime), unix.EPERM))
}

func ignoring(err error, expected ...error) error {
	for _, e := range expected {
		if errors.Is(err, e) {
			return nil
		}
	}
	return err
}

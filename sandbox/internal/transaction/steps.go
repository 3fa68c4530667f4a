package transaction

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strconv"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/changes"
	"box/sandbox/internal/tree"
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

func (s spot) lookup() (*tree.Entry, error) { return s.tree.Lookup(s.path) }

func (s spot) remove() error {
	e, err := s.lookup()
	if err != nil {
		return err
	}
	return e.Remove()
}

// to calls do with the entry, and the folder and name of its destination.
func (s spot) to(target spot, do func(*tree.Entry, *tree.Dir, string) error) error {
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

// spots returns a move's place on the host, in the store, and where the rename
// to or from the host has its other end.
func (j *journal) spots(i int) (host, stored, other spot) {
	s := j.Steps[i]
	at := j.sites[s.Layer]
	host, stored = spot{at.host, s.Path}, spot{at.outgoing, s.Path}
	if s.Op == put {
		stored.tree = at.incoming
	}
	if s.Anchor == "" {
		return host, stored, stored
	}
	return host, stored, spot{at.stage, j.stage(s) + "/" + strconv.Itoa(i)}
}

func (j *journal) stage(s step) string { return changes.Join(s.Anchor, ".box-"+path.Base(j.run)) }

// prepare does all that needs space, and changes nothing of the user's.
func (j *journal) prepare(i int) error {
	s := j.Steps[i]
	host, stored, other := j.spots(i)
	if s.Anchor != "" {
		if _, err := other.tree.MakeDir(j.stage(s), 0o700); err != nil {
			return err
		}
	}
	switch {
	case s.Op == removeFolder:
		_, err := stored.tree.MakeDir(s.Path, 0o700)
		return err
	case s.Op == take:
		if _, err := stored.tree.MakeDir(path.Dir(s.Path), 0o700); err != nil || s.Anchor == "" {
			return err
		}
		return host.to(stored, j.copier.Copy)
	case s.Op == put && s.Anchor != "":
		return stored.to(other, j.copier.Copy)
	}
	return nil
}

// clearWay makes sure that the store has room for what a step takes. Whether a
// step was done is told from that place, so it runs before there is a journal.
func (j *journal) clearWay(i int) error {
	if j.Steps[i].Op != take {
		return nil
	}
	_, stored, _ := j.spots(i)
	e, err := stored.lookup()
	if e != nil && removeEmpty(e) != nil {
		return fmt.Errorf("the run already keeps another %s; undo or apply the rest of it first", stored.path)
	}
	return err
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

func (j *journal) perform(i int) error {
	host, _, other := j.spots(i)
	switch j.Steps[i].Op {
	case take:
		return host.to(other, (*tree.Entry).Move)
	case put:
		return other.to(host, (*tree.Entry).Move)
	case makeFolder:
		return host.makeFolder()
	case removeFolder:
		return host.removeFolder()
	}
	return nil
}

// revert takes a step back, if it was done. It can be repeated.
func (j *journal) revert(i int) error {
	host, _, other := j.spots(i)
	op := j.Steps[i].Op
	var atOther *tree.Entry
	var err error
	if op == take || op == put {
		if atOther, err = other.lookup(); err != nil {
			return err
		}
	}
	switch {
	case op == take && atOther != nil:
		return other.to(host, (*tree.Entry).Move)
	case op == put && atOther == nil:
		return ignoring(host.to(other, (*tree.Entry).Move), fs.ErrNotExist)
	case op == makeFolder:
		// If the user has put something in it since, it stays.
		return ignoring(host.removeFolder(), fs.ErrNotExist, unix.ENOTEMPTY)
	case op == removeFolder:
		return ignoring(host.makeFolder(), fs.ErrExist)
	}
	return nil
}

func ignoring(err error, expected ...error) error {
	for _, e := range expected {
		if errors.Is(err, e) {
			return nil
		}
	}
	return err
}

func (s spot) makeFolder() error {
	parent, err := s.tree.Dir(path.Dir(s.path))
	if parent == nil {
		return errors.Join(err, &fs.PathError{Op: "mkdir", Path: s.path, Err: fs.ErrNotExist})
	}
	if err := unix.Mkdirat(parent.Fd(), path.Base(s.path), 0o700); err != nil {
		return &fs.PathError{Op: "mkdir", Path: s.path, Err: err}
	}
	return nil
}

func (s spot) removeFolder() error {
	e, err := s.lookup()
	if !e.IsDir() {
		return errors.Join(err, &fs.PathError{Op: "remove", Path: s.path, Err: fs.ErrNotExist})
	}
	return e.Unlink()
}

// tidy removes a step's spare copies and sets its folder's attributes, for a
// transaction that was committed or taken back. It can be repeated.
func (j *journal) tidy(i int, committed bool) error {
	s := j.Steps[i]
	host, stored, _ := j.spots(i)
	if s.Op == dress {
		if committed {
			return host.dress(s.After)
		}
		return host.dress(s.Before)
	}
	if s.Anchor == "" {
		return nil
	}
	err := spot{host.tree, j.stage(s)}.remove()
	if committed == (s.Op == put) {
		err = errors.Join(err, stored.remove())
	}
	return err
}

func (s spot) dress(attributes *changes.Stamp) error {
	e, err := s.lookup()
	if attributes == nil || !e.IsDir() {
		return err
	}
	e.Chown(attributes.UID, attributes.GID)
	if e.Mode != attributes.Mode {
		err = e.Chmod(attributes.Mode)
	}
	// Only its owner may set a folder's time, and the files are right without.
	return errors.Join(err, ignoring(e.SetMtime(attributes.Mtime), unix.EPERM))
}

// maxSynced is how many files are synced one by one; past it, the whole filesystem is quicker.
const maxSynced = 200

// syncReplacements puts on disk the files that take another's place. The overlay
// never synced them, and a power cut could otherwise leave them empty. New
// files are as durable as the command would have left them.
func (j *journal) syncReplacements() error {
	var replacing []spot
	for i, s := range j.Steps {
		if s.Replaces {
			_, _, other := j.spots(i)
			replacing = append(replacing, other)
		}
	}
	for _, at := range replacing {
		e, err := at.lookup()
		if e == nil {
			return err
		}
		if len(replacing) > maxSynced {
			return unix.Syncfs(e.Parent.Fd())
		}
		if file, err := e.Open(); err == nil {
			if err := errors.Join(file.Sync(), file.Close()); err != nil {
				return err
			}
		}
	}
	return nil
}

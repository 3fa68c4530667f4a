package transfer

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/workspace/tree"
)

// ErrNotRestored is in the error of a Place after which the staging folder has files of the destination's.
var ErrNotRestored = errors.New("not all that it had replaced could be put back")

// placer merges a staged tree into its destination. It only renames, and keeps what it replaces in the
// staging folder, so a failure can be taken back.
type placer struct {
	Step
	// from and to are on the same folder.
	from, to *tree.Cursor
	// moves has the two paths of each rename so far.
	moves [][2]string
}

func (s Step) place(folder *tree.Cursor) (err error) {
	p := &placer{Step: s, to: folder}
	if p.from, err = tree.NewCursor(s.Folder); err != nil {
		return err
	}
	defer p.from.Close()
	if err = p.merge(path.Join(s.Stage, Staged), s.Name); err == nil {
		return nil
	}
	for _, move := range slices.Backward(p.moves) { // guard: a failed copy is taken back
		if p.move(move[1], move[0]) != nil && !errors.Is(err, ErrNotRestored) {
			err = fmt.Errorf("%w; %w, and is in %s", err, ErrNotRestored, path.Join(s.Folder, s.Stage))
		}
	}
	return err
}

func (p *placer) merge(from, to string) error {
	fresh, missing := p.from.Lookup(from)
	old, err := p.to.Lookup(to)
	switch err = cmp.Or(missing, err); {
	case err != nil || fresh == nil || to == p.Stage:
		err = cmp.Or(err, error(unix.EINVAL))
	case old == nil:
		err = p.moveAndNote(from, to)
	case old.IsDir() && fresh.IsDir():
		return p.mergeEntries(from, to)
	case old.IsDir():
		err = errors.New("a folder is there, which a file or link does not replace")
	case fresh.IsDir():
		err = errors.New("a file or link is there, which a folder does not replace")
	case typeFlags[old.Type()] == 0:
		err = errors.New("a device, socket or FIFO is there, which is not replaced")
	default:
		if err = p.moveAndNote(to, path.Join(p.Stage, strconv.Itoa(len(p.moves)))); err == nil {
			err = p.moveAndNote(from, to)
		}
	}
	if err != nil {
		return fmt.Errorf("%s: %w", path.Join(p.Folder, to), cmp.Or(errors.Unwrap(err), err))
	}
	return nil
}

func (p *placer) mergeEntries(from, to string) error {
	folder, err := p.from.Dir(from)
	if err != nil {
		return err
	}
	names, err := folder.Names()
	for _, name := range names {
		if err == nil {
			err = p.merge(tree.Join(from, name), tree.Join(to, name))
		}
	}
	return err
}

func (p *placer) moveAndNote(from, to string) error {
	err := p.move(from, to)
	if err == nil {
		p.moves = append(p.moves, [2]string{from, to})
	}
	return err
}

func (p *placer) move(from, to string) error {
	e, missing := p.from.Lookup(from)
	parent, err := p.to.Dir(path.Dir(to))
	if e == nil || parent == nil {
		return cmp.Or(missing, err, error(unix.ENOENT))
	}
	return e.Move(parent, path.Base(to))
}

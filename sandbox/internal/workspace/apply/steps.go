package apply

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/workspace/tree"
)

// spots are a step's places. other is where the rename to or from the host has its other end.
type spots struct{ host, incoming, outgoing, other spot }

func (j *journal) spots(i int) spots {
	s := j.Steps[i]
	in := j.sites[s.Layer]
	at := spots{host: spot{in.host, s.Path}, incoming: spot{in.incoming, s.Path}, outgoing: spot{in.outgoing, s.Path}}
	switch {
	case s.Anchor != "":
		at.other = spot{in.stage, j.stage(s) + "/" + strconv.Itoa(i)}
	case s.Op == put:
		at.other = at.incoming
	default:
		at.other = at.outgoing
	}
	return at
}

func (j *journal) stage(s step) string { return tree.Join(s.Anchor, j.ownName()) }

// ownName starts the names of what the transaction has on the host for a time.
func (j *journal) ownName() string { return ".box-" + path.Base(j.run) }

// clearWay makes sure that the store has room for what a step takes. Whether a
// step was done is told from that place, so it runs before there is a journal.
func (j *journal) clearWay(i int) error {
	if !j.Steps[i].takes() {
		return nil
	}
	stored := j.spots(i).outgoing
	e, err := stored.lookup()
	if e != nil && removeEmpty(e) != nil {
		return fmt.Errorf("the run already keeps another %s; undo or apply the rest of it first", stored.path)
	}
	return err
}

// prepare does all that needs space, and changes nothing of the user's.
func (j *journal) prepare(i int) error {
	s, at := j.Steps[i], j.spots(i)
	if s.Op == removeFolder {
		return keepFolder(at)
	}
	if s.takes() {
		if _, err := at.outgoing.tree.MakeDir(path.Dir(s.Path), 0o700); err != nil {
			return err
		}
	}
	if s.Anchor == "" {
		return nil
	}
	stage, err := at.other.tree.MakeDir(j.stage(s), 0o700)
	if err != nil {
		return err
	}
	// So that the host's `git add -A` passes it over.
	if _, err := stage.Create(".gitignore", 0o600, []byte("*\n")); ignoring(err, fs.ErrExist) != nil {
		return err
	}
	if j.copier.Inherit = false; s.takes() {
		if err := at.host.to(at.outgoing, j.copier.Copy); err != nil {
			return err
		}
	}
	if j.copier.Inherit = s.Inherit; !s.puts() {
		return nil
	}
	if s.Source != "" {
		folder, err := tree.NewCursor(path.Dir(s.Source))
		if err != nil {
			return err
		}
		defer folder.Close()
		at.incoming = spot{folder, path.Base(s.Source)}
	}
	return at.incoming.to(at.other, j.copier.Copy)
}

// keepFolder gives a folder that is to be removed a twin in the store, with its extended attributes.
func keepFolder(at spots) error {
	twin, err := at.outgoing.tree.MakeDir(at.outgoing.path, 0o700)
	made, _ := twin.Lookup(".")
	if original, _ := at.host.lookup(); made != nil && original.IsDir() {
		made.CopyXattrs(original)
	}
	return err
}

// recheck finds what the host has changed while the steps were prepared, before the first of them is done.
func (j *journal) recheck(i int) error {
	s := j.Steps[i]
	if !s.takes() && (s.Op != put || s.Replaces) {
		return nil
	}
	e, err := j.spots(i).host.lookup()
	if err == nil && (s.takes() && !isStill(s.Before, e, s.Racy) || !s.takes() && e != nil) {
		return errHostChanged
	}
	return err
}

func (j *journal) perform(i int) error {
	s, at := j.Steps[i], j.spots(i)
	switch s.Op {
	case take:
		return at.host.displace(at.other, (*tree.Entry).Move, s.Before, s.Racy)
	case put:
		return at.other.to(at.host, (*tree.Entry).Publish)
	case swap:
		if s.Anchor == "" {
			if err := errors.Join(at.incoming.to(at.other, (*tree.Entry).Move), j.pause()); err != nil {
				return err
			}
		}
		return at.host.displace(at.other, (*tree.Entry).Exchange, s.Before, s.Racy)
	case makeFolder:
		made, err := at.host.makeFolder()
		if stored, _ := at.incoming.lookup(); made != nil && stored.IsDir() && !s.Inherit {
			made.CopyXattrs(stored)
		}
		return err
	case removeFolder:
		return at.host.removeFolder()
	case addObject:
		return j.addObject(at)
	case rewrite:
		return j.rewrite(s, s.Now)
	}
	return nil
}

// verify finds a host program that had come to a file by its name, and opened it only after the move.
func (j *journal) verify(i int) error {
	s := j.Steps[i]
	if !s.takes() {
		return nil
	}
	e, err := j.spots(i).other.lookup()
	if err == nil && (errors.Is(e.HasWriters(), tree.ErrInUse) || !s.Before.LooksLike(e)) { // guard: an edit during an apply (2); no force for an open file (3)
		return errHostChanged
	}
	return err
}

// tidy removes a step's spare copies and sets its folder's attributes, for a
// transaction that was committed or taken back. It can be repeated.
func (j *journal) tidy(i int, committed bool) error {
	s, at := j.Steps[i], j.spots(i)
	if s.Op == dress {
		return at.host.dress(s, committed)
	}
	if s.Anchor == "" {
		return nil
	}
	err := spot{at.host.tree, j.stage(s)}.remove()
	// FUSE and NFS keep a hidden name for a file until they have heard of its close.
	for i := 0; i < 100 && errors.Is(err, unix.ENOTEMPTY); i++ {
		time.Sleep(10 * time.Millisecond)
		err = spot{at.host.tree, j.stage(s)}.remove()
	}
	switch done := committed || s.Kept; {
	case done && s.puts():
		return errors.Join(err, at.incoming.remove())
	case !done && s.takes():
		return errors.Join(err, at.outgoing.remove())
	}
	return err
}

// dress leaves a mode that the host has set meanwhile.
func (s spot) dress(of step, committed bool) error {
	from, to := of.Before, of.After
	if !committed {
		from, to = to, from
	}
	e, err := s.lookup()
	if to == nil || !e.IsDir() {
		return err
	}
	attributes := *to
	if from == nil && e.Mode&0o777 != 0o700 || from != nil && (!committed || e.Mode != from.Mode) {
		attributes.Mode = e.Mode
	}
	if from != nil || of.Inherit {
		attributes.UID, attributes.GID = e.Uid, e.Gid
	}
	return dressLike(e, &attributes)
}

// maxSynced is how many files are synced one by one; past it, the whole filesystem is quicker.
const maxSynced = 200

// syncReplacements puts on disk the files that take another's place. The overlay
// never synced them, and a power cut could otherwise leave them empty. New
// files are as durable as the command would have left them.
func (j *journal) syncReplacements() error {
	var replacing []spot
	for i, s := range j.Steps {
		if at := j.spots(i); s.Replaces && s.Anchor == "" {
			replacing = append(replacing, at.incoming)
		} else if s.Replaces {
			replacing = append(replacing, at.other)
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
		if err := syncFile(e); err != nil {
			return err
		}
	}
	return nil
}

func syncFile(e *tree.Entry) error {
	file, err := e.Open()
	if err != nil {
		return nil // it is no regular file
	}
	return errors.Join(file.Sync(), file.Close())
}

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

// locations are a step's path in each tree. other is the far end of its rename to or from the host.
type locations struct{ host, incoming, outgoing, other location }

func (j *journal) locations(i int) locations {
	s := j.Steps[i]
	in := j.trees[s.Layer]
	at := locations{host: location{in.host, s.Path}, incoming: location{in.incoming, s.Path}, outgoing: location{in.outgoing, s.Path}}
	switch {
	case s.Anchor != "":
		at.other = location{in.stage, j.stage(s) + "/" + strconv.Itoa(i)}
	case s.Op == toHost:
		at.other = at.incoming
	default:
		at.other = at.outgoing
	}
	return at
}

func (j *journal) stage(s step) string { return tree.Join(s.Anchor, j.tempName()) }

// tempName names the staging folders and temporary files that the transaction makes on the host.
func (j *journal) tempName() string { return ".box-" + path.Base(j.run) }

// checkRoom makes sure that nothing is where a step will store the host's file. A recovery takes
// a file there as proof that the step was done, so this runs before there is a journal.
func (j *journal) checkRoom(i int) error {
	if !j.Steps[i].movesToStore() {
		return nil
	}
	stored := j.locations(i).outgoing
	e, err := stored.lookup()
	if e != nil && removeEmpty(e) != nil {
		return fmt.Errorf("the run already keeps another %s; undo or apply the rest of it first", stored.path)
	}
	return err
}

// prepare does all that needs disk space, so that a full disk stops the transaction before it changes a file of the user's.
func (j *journal) prepare(i int) error {
	s, at := j.Steps[i], j.locations(i)
	if s.Op == removeFolder {
		return keepFolder(at)
	}
	if s.movesToStore() {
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
	// So that the host's `git add -A` skips the staging folder.
	if _, err := stage.Create(".gitignore", 0o600, []byte("*\n")); ignoring(err, fs.ErrExist) != nil {
		return err
	}
	if j.copier.Inherit = false; s.movesToStore() {
		if err := at.host.to(at.outgoing, j.copier.Copy); err != nil {
			return err
		}
	}
	if j.copier.Inherit = s.Inherit; !s.movesToHost() {
		return nil
	}
	if s.Source != "" {
		folder, err := tree.NewCursor(path.Dir(s.Source))
		if err != nil {
			return err
		}
		defer folder.Close()
		at.incoming = location{folder, path.Base(s.Source)}
	}
	return at.incoming.to(at.other, j.copier.Copy)
}

// keepFolder makes a folder in the store for one that is to be removed, to keep its extended attributes for an undo.
func keepFolder(at locations) error {
	stored, err := at.outgoing.tree.MakeDir(at.outgoing.path, 0o700)
	made := stored.Get(".")
	if original, _ := at.host.lookup(); made != nil && original.IsDir() {
		made.CopyXattrs(original)
	}
	return err
}

// recheck finds what the host has changed while the steps were prepared, before the first of them is done.
func (j *journal) recheck(i int) error {
	s := j.Steps[i]
	if !s.movesToStore() && (s.Op != toHost || s.Replaces) {
		return nil
	}
	e, err := j.locations(i).host.lookup()
	if err == nil && (s.movesToStore() && !isStill(s.Before, e, s.Racy) || !s.movesToStore() && e != nil) {
		return errHostChanged
	}
	return err
}

func (j *journal) perform(i int) error {
	s, at := j.Steps[i], j.locations(i)
	switch s.Op {
	case toStore:
		return at.host.moveIfUnchanged(at.other, (*tree.Entry).Move, s.Before, s.Racy)
	case toHost:
		return at.other.to(at.host, (*tree.Entry).Publish)
	case swap:
		if s.Anchor == "" {
			if err := errors.Join(at.incoming.to(at.other, (*tree.Entry).Move), j.checkpoint()); err != nil {
				return err
			}
		}
		return at.host.moveIfUnchanged(at.other, (*tree.Entry).Exchange, s.Before, s.Racy)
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

// verify catches a host program that had looked the file up before the move, and opened it only afterwards.
func (j *journal) verify(i int) error {
	s := j.Steps[i]
	if !s.movesToStore() {
		return nil
	}
	e, err := j.locations(i).other.lookup()
	if err == nil && (errors.Is(e.HasWriters(), tree.ErrInUse) || !s.Before.LooksLike(e)) { // guard: an edit during an apply (2); no force for an open file (3)
		return errHostChanged
	}
	return err
}

// cleanUp removes a step's spare copies and sets its folder's attributes, for a
// transaction that was committed or taken back. It can be repeated.
func (j *journal) cleanUp(i int, committed bool) error {
	s, at := j.Steps[i], j.locations(i)
	if s.Op == setFolder {
		return at.host.setFolder(s, committed)
	}
	if s.Anchor == "" {
		return nil
	}
	err := location{at.host.tree, j.stage(s)}.remove()
	// FUSE and NFS keep a hidden name for a deleted file until they see its close.
	for i := 0; i < 100 && errors.Is(err, unix.ENOTEMPTY); i++ {
		time.Sleep(10 * time.Millisecond)
		err = location{at.host.tree, j.stage(s)}.remove()
	}
	switch done := committed || s.Kept; {
	case done && s.movesToHost():
		return errors.Join(err, at.incoming.remove())
	case !done && s.movesToStore():
		return errors.Join(err, at.outgoing.remove())
	}
	return err
}

// setFolder carries out that step, or takes it back. It leaves a mode that the host has set meanwhile.
func (s location) setFolder(of step, committed bool) error {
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
	return setAttributes(e, &attributes)
}

// maxSynced is how many files are synced one by one; past it, the whole filesystem is quicker.
const maxSynced = 200

// syncReplacements puts on disk the files that will replace others. The overlay
// never synced them, and a power cut could otherwise leave them empty. New
// files are as durable as the command would have left them.
func (j *journal) syncReplacements() error {
	var replacing []location
	for i, s := range j.Steps {
		if at := j.locations(i); s.Replaces && s.Anchor == "" {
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

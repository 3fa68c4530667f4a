package apply

import (
	"bytes"
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/state/store"
	"box/sandbox/internal/workspace/changes"
	"box/sandbox/internal/workspace/git"
	"box/sandbox/internal/workspace/tree"
)

// isHostRace reports an error that a step gets when the host has changed its path meanwhile.
func isHostRace(err error) bool {
	return err != nil && ignoring(err, errHostChanged, fs.ErrNotExist, fs.ErrExist, unix.ENOTDIR) == nil
}

// revert takes a step back, if it was done. It can be repeated. Where the host has changed the step's
// result, taking it back would lose that work, so the step stays and is marked as Kept.
func (j *journal) revert(i int) error {
	s, at := &j.Steps[i], j.locations(i)
	var other *tree.Entry
	var err error
	if s.movesToStore() || s.movesToHost() {
		if other, err = at.other.lookup(); err != nil {
			return err
		}
	}
	switch {
	case s.Op == toStore && other != nil:
		err = at.other.to(at.host, (*tree.Entry).Publish)
	case s.Op == toHost && other == nil:
		err = j.revertToHost(s, at)
	case s.Op == toHost:
		// A kill may have come between the link and the unlink of a Publish.
		if onHost, _ := at.host.lookup(); other.IsLinkTo(onHost) {
			if err = other.Unlink(); err == nil {
				err = j.revertToHost(s, at)
			}
		}
	case s.Op == swap && other != nil:
		err = revertSwap(s, at, other)
	case s.Op == makeFolder:
		// If the user has put something in it since, it stays.
		return ignoring(at.host.removeFolder(), fs.ErrNotExist, unix.ENOTEMPTY)
	case s.Op == removeFolder:
		made, err := at.host.makeFolder()
		if stored, _ := at.outgoing.lookup(); made != nil && stored.IsDir() {
			made.CopyXattrs(stored)
		}
		return ignoring(err, fs.ErrExist, fs.ErrNotExist)
	case s.Op == setFolder && j.Staged:
		return j.unstageFolder(i)
	case s.Op == rewrite:
		if now, _ := at.host.lookup(); bytes.Equal(git.ReadEntry(now), s.Now) {
			return j.rewrite(*s, s.Was)
		}
	}
	if s.Kept = isHostRace(err); s.Kept {
		return nil
	}
	return err
}

// revertSwap gets what is at the other end of a swap. That is the host's old file only if the swap was done.
func revertSwap(s *step, at locations, other *tree.Entry) error {
	isNew := s.After.Matches(other, true, nil) && (s.After.LooksLike(other) || !s.Before.LooksLike(other))
	if !isNew {
		if err := at.host.moveIfUnchanged(at.other, (*tree.Entry).Exchange, s.After, true); err != nil {
			return err
		}
	}
	if s.Anchor != "" {
		return nil
	}
	return at.other.to(at.incoming, (*tree.Entry).Move)
}

func (j *journal) revertToHost(s *step, at locations) error {
	if s.After != nil && !s.After.IsDir() {
		return at.host.moveIfUnchanged(at.other, (*tree.Entry).Move, s.After, true)
	}
	e, err := at.host.lookup()
	if planned := j.planned(); e != nil && s.Layer < len(planned.Layers) && !j.isAsMoved(e, planned.Layers[s.Layer].Top.Find(s.Path)) {
		return errHostChanged
	}
	return errors.Join(err, at.host.to(at.other, (*tree.Entry).Move))
}

// isAsMoved reports whether a tree on the host is still as box moved it there.
func (j *journal) isAsMoved(e *tree.Entry, n *changes.Node) bool {
	if n == nil {
		return false
	}
	_, coming := n.Ends(j.Undo)
	if !e.IsDir() {
		return coming.Matches(e, true, nil) && !errors.Is(e.HasWriters(), tree.ErrInUse)
	}
	left := 0
	for _, child := range n.Children {
		if _, coming := child.Ends(j.Undo); coming != nil {
			left++
		}
	}
	return e.Each(func(child *tree.Entry) error {
		if left--; !j.isAsMoved(child, n.Child(child.Name)) {
			return errHostChanged
		}
		return nil
	}) == nil && left == 0
}

// planned returns the manifest that a commit would have made, or an empty one.
func (j *journal) planned() *changes.Manifest {
	if j.plannedManifest == nil {
		if j.plannedManifest, _ = changes.ReadManifestAs(j.run, changes.ManifestFile+next); j.plannedManifest == nil {
			j.plannedManifest = &changes.Manifest{}
		}
	}
	return j.plannedManifest
}

// recordKept writes the steps that could not be taken back into the manifest and the journal.
func (j *journal) recordKept() error {
	for _, s := range j.Steps {
		if s.Kept && s.Layer < len(j.planned().Layers) {
			j.keptPaths = append(j.keptPaths, j.planned().Layers[s.Layer].Shown(s.Path))
		}
	}
	if j.keptPaths = slices.Compact(j.keptPaths); len(j.keptPaths) == 0 {
		return nil
	}
	manifest, err := changes.ReadManifest(j.run)
	if err != nil {
		return err
	}
	for _, s := range j.Steps {
		if s.Kept {
			j.copyPlanned(manifest.Layers[s.Layer].Top, j.planned().Layers[s.Layer].Top, s.Path)
		}
	}
	return j.inOrder(j.write(changes.ManifestFile, manifest.Encode), j.write(journalFile, store.Gob(j)))
}

// copyPlanned copies a path's node from the planned manifest, with the folders that were made for it.
func (j *journal) copyPlanned(n, planned *changes.Node, at string) {
	name, below, _ := strings.Cut(at, "/")
	if planned = planned.Child(name); planned == nil {
		return
	}
	child := n.Child(name)
	if child == nil {
		child = &changes.Node{Name: name, Applied: j.Undo}
		n.Children = append(n.Children, child)
		n.Sort()
	}
	if below == "" {
		*child = *planned
		return
	}
	if _, coming := planned.Ends(j.Undo); coming.IsDir() && planned.Old.IsDir() != planned.New.IsDir() {
		children := child.Children
		*child = *planned
		child.Children = children
	}
	j.copyPlanned(child, planned, path.Clean(below))
}

package clerk

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"box/receipt"
	"box/sandbox/internal/changes"
	"box/sandbox/internal/patch"
	"box/sandbox/internal/store"
	"box/sandbox/internal/tree"
)

// FileStat sums up one change.
type FileStat struct {
	Path               string
	Kind               receipt.Kind
	Protected, Applied bool
	patch.Stat
}

// change is a listed change, with both sides found where they are now.
type change struct {
	*changes.Node
	shown        string
	old, current *tree.Entry
}

func (c change) kind() receipt.Kind {
	switch {
	case c.Old == nil:
		return receipt.Added
	case c.New == nil:
		return receipt.Deleted
	}
	return receipt.Modified
}

// inGit reports whether a change is to git's own files, which no patch may touch.
func (c change) inGit() bool {
	return slices.ContainsFunc(strings.Split(c.shown, "/"), func(part string) bool { return strings.EqualFold(part, ".git") || part == ".." })
}

func (c *clerk) eachChange(visit func(change) error) error {
	manifest, err := c.manifest()
	if err != nil {
		return err
	}
	var stale []string
	for i, layer := range manifest.Layers {
		if err := c.eachInLayer(i, layer, &stale, visit); err != nil {
			return err
		}
	}
	if len(stale) > 0 && !c.Chosen {
		c.note("the host has since changed %s, so what you see there is not the run's alone", receipt.Some(stale))
	}
	return nil
}

func (c *clerk) eachInLayer(i int, layer *changes.Layer, stale *[]string, visit func(change) error) error {
	var trees [3]*tree.Cursor
	for n, top := range []string{layer.Host, filepath.Join(c.Store.Run(c.ID), changes.NewSide(i)), filepath.Join(c.Store.Run(c.ID), changes.OldSide(i))} {
		trees[n], _ = tree.NewCursor(top) // in a tree that is gone, no file is found
		defer trees[n].Close()
	}
	chosen := map[*changes.Node]bool{}
	if c.Chosen {
		c.Choice.Selected(layer, func(_ string, n *changes.Node) { chosen[n] = true })
	}
	return layer.Top.Walk(".", func(at string, n *changes.Node) error {
		if !n.Listed || c.Chosen && !chosen[n] {
			return nil
		}
		ch := change{Node: n, shown: layer.Shown(at)}
		onHost, hostStamp, inStore, storeStamp, storeTree := &ch.old, n.Old, &ch.current, n.New, trees[1]
		if n.Applied {
			onHost, hostStamp, inStore, storeStamp, storeTree = &ch.current, n.New, &ch.old, n.Old, trees[2]
		}
		var hostErr, storeErr error
		*onHost, hostErr = trees[0].Lookup(at)
		if storeStamp != nil {
			*inStore, storeErr = storeTree.Lookup(at)
		}
		if err := errors.Join(hostErr, storeErr, c.pause()); err != nil {
			return err
		}
		if storeStamp != nil && !storeStamp.IsDir() && (*inStore == nil || (*inStore).Size != storeStamp.Size) {
			return store.Damaged(c.ID, fmt.Errorf("%s is missing or altered in the store", ch.shown))
		}
		if !ch.inGit() && (n.Raced || !hostStamp.Matches(*onHost, true)) {
			*stale = append(*stale, ch.shown)
		}
		return visit(ch)
	})
}

func (c *clerk) diff() error {
	buffered := bufio.NewWriter(c.Stream)
	var to io.Writer
	if c.Op == Diff {
		to = buffered
	}
	var omitted, protected []string
	err := c.eachChange(func(ch change) error {
		if ch.Protected {
			protected = append(protected, ch.shown)
		}
		old, current := fileOrLink(ch.old), fileOrLink(ch.current)
		var stat patch.Stat
		var err error
		if ch.inGit() || old == nil && current == nil || !patch.Fits(old) || !patch.Fits(current) {
			omitted = append(omitted, ch.shown)
		} else {
			stat, err = patch.Write(to, ch.shown, old, current)
		}
		if c.Op == Stat {
			c.Files = append(c.Files, FileStat{ch.shown, ch.kind(), ch.Protected, ch.Applied, stat})
		}
		return err
	})
	if c.Op == Diff && len(omitted) > 0 {
		c.note("a patch cannot hold git's own files, folders, special files or files over 1 GB, so it lacks %s; --stat lists them all", receipt.Some(omitted))
	}
	if c.Op == Diff && len(protected) > 0 {
		c.note("protected: %s", receipt.Some(protected))
	}
	return errors.Join(err, buffered.Flush())
}

// fileOrLink returns nil for what git does not track.
func fileOrLink(e *tree.Entry) *tree.Entry {
	if e == nil || !patch.Tracks(e) {
		return nil
	}
	return e
}

// export replaces no file, and looks for those in the way before it writes.
func (c *clerk) export() error {
	if err := os.MkdirAll(c.Dir, 0o777); err != nil {
		return err
	}
	dir, err := filepath.EvalSymlinks(c.Dir)
	if err != nil {
		return err
	}
	target, err := tree.NewCursor(dir)
	if err != nil {
		return err
	}
	defer target.Close()
	eachFile := func(visit func(change) error) error {
		c.Notes = nil
		return c.eachChange(func(ch change) error {
			if ch.current == nil || ch.New == nil || ch.shown == "." || strings.HasPrefix(ch.shown, "../") {
				return nil
			}
			return visit(ch)
		})
	}
	err = eachFile(func(ch change) error {
		if taken, _ := target.Lookup(ch.shown); taken != nil && (!taken.IsDir() || !ch.current.IsDir()) {
			return fmt.Errorf("%s already exists; export to a new or empty folder", filepath.Join(c.Dir, ch.shown))
		}
		return nil
	})
	if err != nil {
		return err
	}
	copier := tree.Copier{}
	defer copier.Close()
	return eachFile(func(ch change) error {
		c.Count++
		if ch.current.IsDir() {
			_, err := target.MakeDir(ch.shown, 0o777)
			return err
		}
		parent, err := target.MakeDir(path.Dir(ch.shown), 0o777)
		if err != nil {
			return err
		}
		return copier.Copy(ch.current, parent, path.Base(ch.shown))
	})
}

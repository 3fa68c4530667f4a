package worker

import (
	"bytes"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"box/receipt"
	"box/sandbox/internal/state/store"
	"box/sandbox/internal/workspace/layers"
	"box/sandbox/internal/workspace/stamp"
	"box/sandbox/internal/workspace/tree"
)

func sameContent(a, b *tree.Entry) bool {
	if a.Size != b.Size {
		return false
	}
	sum := stamp.Sum(a, nil)
	return sum != nil && bytes.Equal(sum, stamp.Sum(b, nil))
}

// export replaces no file, and looks for those in the way before it writes.
func (w *worker) export(all []change) error {
	if err := os.MkdirAll(w.Dir, 0o777); err != nil {
		return err
	}
	dir, err := filepath.EvalSymlinks(w.Dir)
	if err != nil {
		return err
	}
	target, err := tree.NewCursor(dir)
	if err != nil {
		return err
	}
	defer target.Close()
	all = slices.DeleteFunc(all, func(ch change) bool { return ch.New == nil || ch.shown == "." || strings.HasPrefix(ch.shown, "../") })
	for _, ch := range all {
		if taken, _ := target.Lookup(ch.shown); taken != nil && (!taken.IsDir() || !ch.New.IsDir()) {
			return fmt.Errorf("%s already exists; export to a new or empty folder", filepath.Join(w.Dir, ch.shown))
		}
	}
	return w.copyOut(all, target, ".")
}

// copyOut puts the new sides of some changes below a folder of the target.
func (w *worker) copyOut(all []change, target *tree.Cursor, folder string) error {
	var edited []string
	copier := tree.Copier{}
	defer copier.Close()
	for _, ch := range all {
		e, err := ch.to.newEntry(ch.at, ch.Node)
		if err == nil {
			err = w.pause()
		}
		if err != nil {
			return err
		}
		if isAltered := ch.New.Hash != nil && !ch.New.SameContent(e, w.Canceled); isSwapped(ch.Node) && (isAltered || e == nil) {
			edited = append(edited, ch.shown)
		} else if isAltered {
			return store.Damaged(w.ID, fmt.Errorf("%s is missing or altered in the store", ch.shown))
		}
		if e == nil {
			continue
		}
		w.Count++
		if err := copyFile(&copier, e, ch.New, target, path.Join(folder, ch.shown)); err != nil {
			return err
		}
	}
	if len(edited) > 0 {
		w.note("the host has since changed %s, so what you see there is not the run's alone", receipt.Some(edited))
	}
	return nil
}

// copyFile takes the owner and the mode from the stamp, since a named box's own file may be setuid, or the stand-in's.
func copyFile(copier *tree.Copier, e *tree.Entry, as *stamp.Stamp, target *tree.Cursor, at string) error {
	if e.IsDir() {
		_, err := target.MakeDir(at, 0o777)
		return err
	}
	parent, err := target.MakeDir(path.Dir(at), 0o777)
	if err != nil {
		return err
	}
	if e.Type() == as.Type() {
		e.Mode, e.Uid, e.Gid = as.Mode, as.UID, as.GID
	}
	if err := copier.Copy(e, parent, path.Base(at)); err != nil {
		return err
	}
	made, err := parent.Lookup(path.Base(at))
	if made != nil {
		_, err = layers.Unmark(made)
	}
	return err
}

package worker

import (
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

// export copies the new sides of some changes to Dir. It writes nothing if a file there is in the way.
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
		if taken := target.Get(ch.shown); taken != nil && (!taken.IsDir() || !ch.New.IsDir()) {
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

// copyFile takes the owner and the mode from the stamp, since a named box's own file may be setuid, or belong to root's stand-in id.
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
	if made := parent.Get(path.Base(at)); made != nil {
		_, err = layers.Unmark(made)
	}
	return err
}

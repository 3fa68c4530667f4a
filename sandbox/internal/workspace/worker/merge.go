package worker

import (
	"bytes"
	"errors"
	"math"
	"os"
	"path/filepath"
	"strconv"

	"box/sandbox/internal/workspace/apply"
	"box/sandbox/internal/workspace/baseline"
	"box/sandbox/internal/workspace/changes"
	"box/sandbox/internal/workspace/git"
	"box/sandbox/internal/workspace/patch"
	"box/sandbox/internal/workspace/stamp"
	"box/sandbox/internal/workspace/tree"
)

// The files of one merge, in a folder of its own. Box writes the first three for git to merge, or the result if it needs no git.
const (
	MergeBase   = "base"
	MergeHost   = "host"
	MergeRun    = "run"
	MergeResult = "result"
)

// Merge is a file that both sides have changed.
type Merge struct {
	// ID is the run's, and Path is from the workspace.
	ID, Path string
	Layer    int
	// Folder has its versions.
	Folder string
	// Host stamps the host's version, and Mode is the result's.
	Host *stamp.Stamp
	Mode uint32
}

// Version is where a file is kept: at a path below a folder.
type Version struct{ Top, At string }

// prepareMerges writes the versions of each chosen file that could be merged below Dir.
func (w *worker) prepareMerges() error {
	return w.withLayers(func(all []*versions) (err error) {
		w.Restored = map[string]Version{}
		for i, v := range all {
			w.Choice.Selected(v.Layer, func(at string, n *changes.Node) {
				// Git's own files are not merged: a line of its settings could end up in another section.
				if ch := v.change(at, n); err == nil && !ch.inGit() && !n.Git {
					err = errors.Join(w.prepareMerge(i, ch), w.pause())
					if w.Earlier != "" && !n.Skipped {
						w.Restored[ch.shown] = Version{filepath.Join(w.Store.Run(w.ID), changes.OldSide(i)), at}
					}
				}
			})
		}
		return err
	})
}

func (w *worker) prepareMerge(layer int, ch change) error {
	v := ch.to
	from, to := ch.Ends(w.Choice.Undo)
	host := v.host.Get(ch.at)
	if standing, found := w.Standing[ch.shown]; found {
		folder := openTree(standing.Top)
		defer folder.Close()
		host = folder.Get(standing.At)
	}
	if !from.IsFile() || !to.IsFile() || !host.IsFile() || host.Size > patch.MaxText || ch.Skipped || from.Matches(host, true, w.Canceled) {
		return nil
	}
	baseSide, runSide, err := ch.sides()
	if w.Choice.Undo {
		stored := v.old.Get(ch.at)
		if baseSide, runSide = runSide, nil; to.Matches(stored, true, w.Canceled) {
			runSide = patch.SideOf(stored)
		}
	}
	mode, modeMerges := mergeModes(from.Mode, host.Mode, to.Mode)
	base, hosts, runs := baseSide.Content(), patch.SideOf(host).Content(), runSide.Content()
	if err != nil || !modeMerges || base == nil || hosts == nil || runs == nil || to.Hash != nil && !bytes.Equal(to.Hash, tree.Digest(runs)) {
		return err
	}
	merge := Merge{ID: w.ID, Path: ch.shown, Layer: layer, Folder: filepath.Join(w.Dir, strconv.Itoa(len(w.Prepared))), Host: stamp.Of(host), Mode: mode}
	merge.Host.Hash = tree.Digest(hosts)
	v.kept.Put(merge.Host.Hash, hosts)
	texts := map[string][]byte{MergeBase: base, MergeHost: hosts, MergeRun: runs}
	switch {
	case bytes.Equal(base, hosts):
		texts = map[string][]byte{MergeResult: runs}
	case bytes.Equal(base, runs):
		texts = map[string][]byte{MergeResult: hosts}
	case !git.IsText(base) || !git.IsText(hosts) || !git.IsText(runs):
		return nil
	}
	err = os.Mkdir(merge.Folder, 0o700)
	for name, text := range texts {
		err = errors.Join(err, os.WriteFile(filepath.Join(merge.Folder, name), text, 0o600))
	}
	w.Prepared = append(w.Prepared, merge)
	return err
}

func mergeModes(base, host, run uint32) (mode uint32, merges bool) {
	if host == base {
		return run, true
	}
	return host, run == base || run == host
}

// readMerged puts the results of the Merges that have one into the Resolution.
func (w *worker) readMerged(all []*versions) (err error) {
	w.Resolution.Merged = map[string]apply.Merged{}
	for _, merge := range w.Merges {
		folder := openTree(merge.Folder)
		if result := folder.Get(MergeResult); result.IsFile() && merge.Layer < len(all) {
			result.Chown(merge.Host.UID, merge.Host.GID)
			err = errors.Join(err, result.Chmod(merge.Mode))
			archive := baseline.Archive{Contents: all[merge.Layer].kept, Room: math.MaxInt64, Stop: w.Canceled}
			w.Resolution.Merged[merge.Path] = apply.Merged{File: filepath.Join(merge.Folder, MergeResult), Host: merge.Host, Result: archive.Read(folder.Get(MergeResult))}
		}
		folder.Close()
	}
	return err
}

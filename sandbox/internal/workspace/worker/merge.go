package worker

import (
	"bytes"
	"errors"
	"io"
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

// The files of one merge, in a folder of its own. Box writes the first three, or else the result itself.
const (
	MergeBase   = "base"
	MergeHost   = "host"
	MergeRun    = "run"
	MergeResult = "result"
)

// maxMerged is the largest file that is merged.
const maxMerged = 16 << 20

// Merge is a file that both sides have changed.
type Merge struct {
	// Path is from the workspace.
	Path  string
	Layer int
	// Folder has its versions.
	Folder string
	// Host is the version that the host had, and Mode the result's.
	Host *stamp.Stamp
	Mode uint32
}

// prepareMerges writes the versions of each chosen file that could be merged below Dir.
func (w *worker) prepareMerges() error {
	manifest, err := w.manifest()
	if err != nil {
		return err
	}
	for i, layer := range manifest.Layers {
		v := w.openVersions(i, layer)
		w.Choice.Selected(layer, func(at string, n *changes.Node) {
			// A line of git's settings could come to stand in another section.
			if ch := (change{Node: n, at: at, shown: layer.Shown(at), from: v, to: v}); err == nil && !ch.inGit() && !n.Git {
				err = errors.Join(w.prepareMerge(i, ch), w.pause())
			}
		})
		v.close()
	}
	return err
}

func (w *worker) prepareMerge(layer int, ch change) error {
	v := ch.to
	from, to := ch.Baseline(), ch.New
	if w.Choice.Undo {
		from, to = ch.New, ch.Old
	}
	host := v.onHost(ch.at)
	if !from.IsFile() || !to.IsFile() || !host.IsFile() || host.Size > maxMerged || ch.Skipped || from.Matches(host, true, w.Canceled) {
		return nil
	}
	base, run, err := ch.sides()
	if w.Choice.Undo {
		stored, _ := v.old.Lookup(ch.at)
		if base, run = run, nil; to.Matches(stored, true, w.Canceled) {
			run = patch.SideOf(stored)
		}
	}
	mode, modeMerges := mergeModes(from.Mode, host.Mode, to.Mode)
	texts := map[string][]byte{MergeBase: readSide(base), MergeHost: readSide(patch.SideOf(host)), MergeRun: readSide(run)}
	if err != nil || !modeMerges || texts[MergeBase] == nil || texts[MergeHost] == nil || texts[MergeRun] == nil ||
		to.Hash != nil && !bytes.Equal(to.Hash, tree.Digest(texts[MergeRun])) {
		return err
	}
	merge := Merge{Path: ch.shown, Layer: layer, Folder: filepath.Join(w.Dir, strconv.Itoa(len(w.Prepared))), Host: stamp.Of(host), Mode: mode}
	merge.Host.Hash = tree.Digest(texts[MergeHost])
	v.kept.Put(merge.Host.Hash, texts[MergeHost])
	switch {
	case bytes.Equal(texts[MergeBase], texts[MergeHost]):
		texts = map[string][]byte{MergeResult: texts[MergeRun]}
	case bytes.Equal(texts[MergeBase], texts[MergeRun]):
		texts = map[string][]byte{MergeResult: texts[MergeHost]}
	case !git.IsText(texts[MergeBase]) || !git.IsText(texts[MergeHost]) || !git.IsText(texts[MergeRun]):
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

// readSide returns nil for one that cannot be had.
func readSide(side *patch.Side) []byte {
	if side == nil || side.Size > maxMerged {
		return nil
	}
	file, err := side.Open()
	if err != nil {
		return nil
	}
	defer func() { _ = file.Close() }()
	data := make([]byte, side.Size)
	if _, err := io.ReadFull(file, data); err != nil {
		return nil
	}
	return data
}

// merged returns the results of the Merges that have one, by path.
func (w *worker) merged() (map[string]apply.Merged, error) {
	if len(w.Merges) == 0 {
		return nil, nil
	}
	manifest, err := w.manifest()
	if err != nil {
		return nil, err
	}
	all := map[string]apply.Merged{}
	for i, layer := range manifest.Layers {
		v := w.openVersions(i, layer)
		archive := baseline.Archive{Contents: v.kept, Room: 1 << 62, Stop: w.Canceled}
		for _, merge := range w.Merges {
			folder := openTree(merge.Folder)
			if result, _ := folder.Lookup(MergeResult); merge.Layer == i && result.IsFile() {
				result.Chown(merge.Host.UID, merge.Host.GID)
				err = errors.Join(err, result.Chmod(merge.Mode))
				result, _ = folder.Lookup(MergeResult)
				all[merge.Path] = apply.Merged{File: filepath.Join(merge.Folder, MergeResult), Host: merge.Host, Result: archive.Read(result)}
			}
			folder.Close()
		}
		v.close()
	}
	return all, err
}

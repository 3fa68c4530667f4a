package worker

import (
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"time"

	"box/sandbox/internal/jail/idmap"
	"box/sandbox/internal/plan"
	"box/sandbox/internal/state/boxes"
	"box/sandbox/internal/workspace/baseline"
	"box/sandbox/internal/workspace/changes"
	"box/sandbox/internal/workspace/git"
	"box/sandbox/internal/workspace/layers"
	"box/sandbox/internal/workspace/tree"
)

// boxReader gives a Scan a named box's layers, with their baselines.
type boxReader struct {
	*worker
	// scratch is a folder for the time of the task.
	scratch   string
	recorders []*baseline.Recorder
}

func (w *worker) withBox(work func(*boxReader) error) error {
	folder, err := w.Store.Begin(w.ID)
	if err != nil {
		return err
	}
	defer folder.Remove() //nolint:errcheck // a sweep tries again
	b := &boxReader{worker: w, scratch: folder.Dir}
	defer func() {
		for _, recorder := range b.recorders {
			recorder.Close()
		}
	}()
	return work(b)
}

func (b *boxReader) newScan() changes.Scan {
	return changes.Scan{Protection: b.newProtection(b.Plan), StandIn: idmap.StandInID, Only: b.Choice.Paths, List: changes.List{Stop: b.Canceled}}
}

// sources returns one for each overlay of the workspace that some layers have. applied is as in baseline.Box.
func (b *boxReader) sources(all []string, applied string) (sources []changes.Source, err error) {
	for _, m := range b.Plan.Mounts {
		folders := layers.InSlot(m.Slot(), all...)
		if m.Kind != plan.Workspace || len(folders) == 0 {
			continue
		}
		recorder, err := baseline.Open(baseline.Options{
			Host: m.OnHost(), Fixed: m.Source != "", Layers: folders, Conceals: changes.Conceals(b.Plan, m.OnHost()), Stop: b.Canceled,
			Scratch: fmt.Sprint(b.scratch, "/", len(b.recorders)),
			Box:     &baseline.Box{Began: b.Box.Began, Applies: b.Box.Applies, Applied: applied},
		})
		if err != nil {
			return nil, err
		}
		b.recorders = append(b.recorders, recorder)
		isLive := b.Box.Live != "" && filepath.Base(filepath.Dir(folders[0])) == b.Box.Live
		sources = append(sources, changes.Source{Host: m.OnHost(), Layers: folders, Live: isLive, Bases: &recorder.Set})
	}
	return sources, nil
}

// capture holds a copy of a named box's chosen changes, as a run's.
func (b *boxReader) capture() error {
	sources, err := b.sources(b.Box.All(), b.Box.Applied())
	scan, targets := b.newScan(), []string{}
	scan.Manifest.Record = filepath.Join(b.Box.Applied(), fmt.Sprintf("%d-%s.", time.Now().UnixNano(), b.ID))
	for _, source := range sources {
		if source.Target = filepath.Join(b.scratch, filepath.Base(source.Layers[0])); err == nil {
			targets, err = append(targets, source.Target), add(&scan, source)
		}
	}
	if err = errors.Join(err, b.pause()); err != nil {
		return err
	}
	c, err := conclude(&scan, b.scratch, nil, true)
	err = Keep(b.Store, b.ID, b.scratch, targets, &c, err)
	b.Changes, b.Notes, b.Commit = Changes(c), append(b.Notes, scan.Warnings...), scan.Commit
	return err
}

// forget spares a capture that was applied, since it has the files that were replaced.
// Its caller may not know: any box command can apply a stored run, or finish its apply.
func (w *worker) forget() error {
	if record, err := w.Store.Load(w.ID); err != nil || record.Changes.Applied > 0 { // guard: an applied capture is kept
		return err
	}
	return w.Store.Remove(w.ID)
}

// recordApplied tells the named box that a run was captured from which of its versions the host now has.
func recordApplied(run string, manifest *changes.Manifest) error {
	// The box may have been removed.
	if manifest.Record == "" || os.IsNotExist(os.Mkdir(filepath.Dir(manifest.Record), 0o700)) {
		return nil
	}
	var errs []error
	for i, layer := range manifest.Layers {
		host, _ := tree.NewCursor(layer.Host) // without it, no ref is found
		bases := map[string]baseline.Base{}
		collectApplied(bases, host, nil, ".", layer.Top)
		host.Close()
		errs = append(errs, baseline.WriteApplied(manifest.Record+layer.Slot, bases, filepath.Join(run, changes.Contents(i))))
	}
	return errors.Join(errs...)
}

func collectApplied(bases map[string]baseline.Base, host *tree.Cursor, refs *git.Refs, at string, n *changes.Node) {
	if n.Applied && n.Take != 0 {
		base := baseline.Base{Stamp: n.Own, Take: n.Take}
		if refs != nil && !n.Own.IsDir() {
			if file, _ := filepath.Rel(refs.Path, at); git.KindOf(file) == git.Ref {
				base.Ref, base.Context = refs.Value(file), refs.Context(file)
			} else if git.KindOf(file) == git.Staging {
				base.Context = refs.Context(file)
			}
		}
		bases[at] = base
	}
	if slices.ContainsFunc([]string{"HEAD", "refs", "index", "worktrees"}, func(name string) bool { return n.Child(name) != nil }) {
		if dir, _ := host.Dir(at); git.IsFolder(dir) {
			refs = &git.Refs{Folder: git.Folder{Tree: host, Path: at}}
		}
	}
	for _, child := range n.Children {
		collectApplied(bases, host, refs, path.Join(at, child.Name), child)
	}
}

// compact merges a named box's frozen layers into the empty one at Dir.
func (w *worker) compact() error {
	frozen := w.Box.Paths(w.Box.Frozen...)
	_, stale := boxes.Marks(frozen...)
	err := boxes.Mark(w.Dir)
	for _, mark := range stale {
		err = errors.Join(err, os.WriteFile(filepath.Join(w.Dir, filepath.Base(mark)), nil, 0o600))
	}
	return errors.Join(err, layers.Compact(w.Dir, frozen...), baseline.Merge(w.Dir, frozen...))
}

package worker

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"box/sandbox/internal/jail/helper"
	"box/sandbox/internal/plan"
	"box/sandbox/internal/workspace/changes"
	"box/sandbox/internal/workspace/git"
)

// confine leaves the worker the files that its task needs. Those never include the trust store or the agents' hooks.
func (w *worker) confine() error {
	var g helper.Grants
	inStore := func(names ...string) (paths []string) {
		for _, name := range names {
			paths = append(paths, filepath.Join(w.Store.Dir, name))
		}
		return paths
	}
	g.Write, g.Read = inStore("runs", "active"), inStore("pending", "boxes", "layers")
	for _, folder := range g.Write {
		_ = os.MkdirAll(folder, 0o700) // the task says so, if it needs one
	}
	switch w.Op {
	case Move, Recover:
		g.Write = append(g.Write, inStore("pending", "boxes")...)
		for _, id := range append(w.Store.Pending(), w.ID) {
			g.Write = append(g.Write, w.placesOf(id)...) // guard: an apply has only its workspace
		}
		for _, merge := range w.Merges {
			g.Write = append(g.Write, merge.Folder)
		}
	case Prune, Collect:
		g.Write = append(g.Write, inStore("boxes", "layers", "sessions")...)
		g.Write = append(g.Write, w.Unpacking.Cache.Dir)
	default:
		if g.Probe = w.placesOf(w.ID); w.Plan != nil {
			g.Probe = PlacesIn(w.Plan)
		}
	}
	if w.Dir != "" {
		if err := os.MkdirAll(w.Dir, 0o777); err != nil {
			return err
		}
		g.Write = append(g.Write, w.Dir)
	}
	for _, place := range slices.Concat(g.Write, g.Probe) {
		g.Read = append(g.Read, git.ObjectFolders(place+"/objects")...)
	}
	return helper.Worker.Confine(g) // guard: a task's worker is confined
}

// PlacesIn returns the host's folders that a plan's changes can be in.
func PlacesIn(pl *plan.Plan) []string {
	if pl.Repository == nil {
		return []string{pl.Workspace}
	}
	return []string{pl.Workspace, pl.Repository.Common}
}

// placesOf does the same for a stored run. It goes by the receipt, since a jail's worker wrote the manifest.
func (w *worker) placesOf(id string) (places []string) {
	if id == "" {
		return nil
	}
	record, err := w.Store.Load(id)
	if err != nil {
		// An interrupted apply must be settled even so.
		if manifest, _ := changes.ReadManifest(w.Store.Run(id)); manifest != nil && w.Store.IsPending(id) {
			for _, layer := range manifest.Layers {
				places = append(places, layer.Host)
			}
		}
		return places
	}
	// A receipt has U+FFFD for each byte of a name that is not UTF-8.
	if places = []string{record.Workspace}; strings.ContainsRune(record.Workspace, '\uFFFD') {
		literal := regexp.MustCompile(`[*?[\\]`).ReplaceAllString(record.Workspace, `\$0`)
		places, _ = filepath.Glob(strings.ReplaceAll(literal, "\uFFFD", "?"))
	}
	for _, top := range places {
		for ; len(top) > 1; top = filepath.Dir(top) {
			if repository := git.Open(top); repository != nil {
				places = append(places, repository.Common)
			}
		}
	}
	return places
}

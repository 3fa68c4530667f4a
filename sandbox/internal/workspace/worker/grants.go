package worker

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"box/policy"
	"box/sandbox/internal/jail/helper"
	"box/sandbox/internal/plan"
	"box/sandbox/internal/state/boxes"
	"box/sandbox/internal/state/caches"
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
	if slices.Contains([]Op{Move, Recover, UndoSession, Prune, PruneCaches}, w.Op) {
		_ = os.Mkdir(inStore(caches.Folder)[0], 0o700) // Landlock can grant only what exists
	}
	boxes.BootID()
	switch w.Op {
	case Move, Recover, UndoSession:
		g.Write = append(g.Write, inStore("pending", "boxes", caches.Folder)...)
		for _, id := range slices.Concat(w.Store.Pending(), w.Session, []string{w.ID}) {
			g.Write = append(g.Write, w.placesOf(id)...) // guard: an apply has only its workspace
		}
		for _, merge := range w.Merges {
			g.Write = append(g.Write, merge.Folder)
		}
	case Prune, Collect:
		g.Write = append(g.Write, append(inStore("boxes", boxes.ExpiryFolder, "layers", "sessions", caches.Folder), w.Unpacking.Cache.Dir)...)
	case PruneCaches:
		g.Write = append(g.Write, inStore(caches.Folder)...)
	case Compact:
		// Landlock allows a hard link only from a folder that may be written.
		g.Write = append(g.Write, inStore("layers")...)
	case PrepareBranch:
		// It copies the rules for adding files, from the repository's top down.
		g.Read = append(append(g.Read, w.Repository.Top), w.placesOf(w.ID)...)
	default:
		if g.Probe = w.placesOf(w.ID); w.Plan != nil {
			g.Probe = PlacesIn(w.Plan)
		}
		for _, id := range w.Session {
			g.Probe = append(g.Probe, w.placesOf(id)...)
		}
		if w.Earlier != "" {
			g.Read = append(g.Read, w.Earlier)
		}
	}
	if w.Dir != "" {
		if err := os.MkdirAll(w.Dir, 0o777); err != nil {
			return err
		}
		g.Write = append(g.Write, w.Dir)
	}
	g.Read = append(g.Read, w.borrowed...)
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
		// An interrupted apply must be finished or taken back even so.
		if manifest, _ := changes.ReadManifest(w.Store.Run(id)); manifest != nil && w.Store.IsPending(id) {
			for _, layer := range manifest.Layers {
				places = append(places, layer.Host)
			}
		}
		return places
	}
	if record.Base != "" {
		return []string{record.Base}
	}
	// A receipt has U+FFFD for each byte of a name that is not UTF-8.
	if places = []string{record.Workspace}; strings.ContainsRune(record.Workspace, '\uFFFD') {
		literal := regexp.MustCompile(`[*?[\\]`).ReplaceAllString(record.Workspace, `\$0`)
		places, _ = filepath.Glob(strings.ReplaceAll(literal, "\uFFFD", "?"))
	}
	for _, top := range places {
		own := git.Open(top)
		places = w.addRepository(places, own)
		// A second layer is the git folder of the repository around the workspace, even if the run made one of its own.
		if _, err := os.Lstat(filepath.Join(w.Store.Run(id), changes.NewSide(1))); err == nil && (own == nil || own.Common == top+"/.git") {
			project, _ := policy.Discover(filepath.Dir(top)) // a bad policy file is no matter here
			places = w.addRepository(places, git.Open(project.Repository))
		}
	}
	return places
}

// addRepository also notes the object folders that it borrows from. An applied run may have written that list, so it cannot name just any folder.
func (w *worker) addRepository(places []string, repository *git.Repository) []string {
	if repository == nil {
		return places
	}
	for _, folder := range git.ObjectFolders(repository.Common + "/objects") {
		if filepath.Base(folder) == "objects" {
			w.borrowed = append(w.borrowed, folder)
		}
	}
	return append(places, repository.Common)
}

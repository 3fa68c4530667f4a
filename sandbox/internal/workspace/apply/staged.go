package apply

// Several runs move as one by staged transactions. Each moves its files and stops just short
// of its commit, so that the next finds the host as it will be. Then Settle commits or reverts each.

import (
	"fmt"
	"slices"

	"box/sandbox/internal/workspace/changes"
	"box/sandbox/internal/workspace/git"
	"box/sandbox/internal/workspace/tree"
)

// Remains is what undos leave in a git folder: objects, folders and an empty index, by their paths from the workspace.
// None of it is the host's work, so it is no conflict for the undo of the run that made the repository.
type Remains map[string]git.Kind

func (r Remains) add(undone *changes.Manifest) {
	for _, layer := range undone.Layers {
		for _, repository := range layer.Repositories {
			top := layer.Top.Find(repository.Dir)
			if top == nil {
				continue
			}
			for file, n := range top.All(".") {
				if n.Git && n.Old == nil {
					r[layer.Shown(tree.Join(repository.Dir, file))] = git.KindOf(file)
				}
			}
		}
	}
}

func (r Remains) has(shown string, e *tree.Entry) bool {
	kind, found := r[shown]
	if found && kind == git.Staging {
		index := git.ParseIndex(git.ReadEntry(e))
		return index != nil && len(git.Staged(nil, index, func(string) bool { return false })) == 0
	}
	return found && (e.IsDir() || kind == git.Object)
}

// stageFolders sets the folders' attributes, which otherwise wait for the commit.
func (j *journal) stageFolders(i int) error {
	if s := j.Steps[i]; s.Op == setFolder {
		return j.locations(i).host.setFolder(s, true)
	}
	return nil
}

// unstageFolder gives a folder that stayed its mode back.
func (j *journal) unstageFolder(i int) error {
	s := j.Steps[i]
	if s.Before == nil || s.After == nil {
		return nil
	}
	s.Before, s.After = s.After, s.Before
	return j.locations(i).host.setFolder(s, true)
}

// relock takes git's locks again for a revert, since the next run's transaction needed them.
func (j *journal) relock() error {
	if !j.Staged || j.has(locksFile) {
		return nil
	}
	var locks []lock
	for _, s := range j.Steps {
		l := lock{Layer: s.Layer, Path: s.Path + ".lock", Makes: true, shown: s.Path}
		if s.Op == rewrite && !slices.Contains(locks, l) {
			locks = append(locks, l)
		}
	}
	busy, err := j.lock(locks)
	if busy != nil {
		return fmt.Errorf("git is using %s", busy.Path)
	}
	return err
}

// Settle commits a staged transaction, or takes it back. It can be repeated. Commits go in the order
// of the transactions, and reverts in the opposite one. kept is as in Result.
func Settle(run string, commit bool) (kept []string, err error) {
	j := &journal{run: run, checkpoint: func() error { return nil }}
	if commit && j.has(journalFile) && j.has(changes.ManifestFile+next) {
		if err := j.promote(changes.ManifestFile)(); err != nil {
			return nil, err
		}
	}
	_, err = j.recover()
	return j.keptPaths, err
}

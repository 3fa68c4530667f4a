package worker

import (
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"box/receipt"
	"box/sandbox/internal/workspace/changes"
	"box/sandbox/internal/workspace/git"
	"box/sandbox/internal/workspace/tree"
)

// The files that prepareBranch puts in the task's Dir, for git to make a branch of a run.
const (
	// BranchObjects has the git objects that the run made, and the host lacks.
	BranchObjects = "objects"
	// BranchLFS has the same for Git LFS. It is absent if there are none.
	BranchLFS = "lfs/objects"
	// BranchTree has the files that it changed, from the repository's top, with the host's .gitignore and .gitattributes files.
	BranchTree = "tree"
	// BranchRemoved and BranchAdded list, with a NUL after each, the paths that it deleted and the pathspecs of the rest.
	BranchRemoved = "removed"
	BranchAdded   = "added"
	// BranchLeftAlone is input for `git update-index --index-info`. See prepareLeftAlone.
	BranchLeftAlone = "left-alone"
)

// prepareBranch fills Dir. It sets Commit if the run moved HEAD.
func (w *worker) prepareBranch() error {
	return w.withLayers(func(all []*versions) error {
		target := openTree(w.Dir)
		defer target.Close()
		if err := errors.Join(os.Mkdir(w.Dir+"/"+BranchObjects, 0o700), os.Mkdir(w.Dir+"/"+BranchTree, 0o700)); err != nil {
			return err
		}
		var files []change
		for _, v := range all {
			if dir, _ := filepath.Rel(v.Host, w.Repository.Common); filepath.IsLocal(dir) {
				if err := w.prepareCommits(v, dir, target); err != nil {
					return err
				}
			}
			files = append(files, v.listed(w.Choice.Paths)...)
		}
		return errors.Join(w.prepareTree(files, target), w.prepareLeftAlone(all))
	})
}

// prepareLeftAlone lists the files that the run did not write, but that differ between its first HEAD and
// its last. After a `git reset`, such files are part of what it left uncommitted.
func (w *worker) prepareLeftAlone(all []*versions) error {
	record, err := w.Store.Load(w.ID)
	if err != nil || w.Commit == "" || record.GitCommit == nil {
		return err
	}
	objects, host := git.OpenObjects(w.Repository.Common+"/objects", w.Dir+"/"+BranchObjects), openTree(w.Repository.Top)
	defer objects.Close()
	defer host.Close()
	files, _ := objects.Diff(*record.GitCommit, w.Commit) // if box cannot read the commits, git will report that
	var list []byte
	for name, pair := range files {
		shown, _ := filepath.Rel(w.Workspace, w.Repository.Top+"/"+name) // both are absolute
		isWritten := slices.ContainsFunc(all, func(v *versions) bool {
			at, _ := filepath.Rel(v.Prefix, shown)
			n := v.Top.Find(at)
			return n != nil && n.Listed
		})
		if !filepath.IsLocal(name) || isWritten || !isChosen(shown, w.Choice.Paths) {
			continue
		}
		// If the host's file is the committed version, the run only committed an edit of the host's.
		if !pair[1].Is(host.Get(name)) {
			list = fmt.Appendf(list, "%o %0*s\t%s\x00", pair[0].Mode, len(w.Commit), pair[0].ID, name)
		}
	}
	return os.WriteFile(w.Dir+"/"+BranchLeftAlone, list, 0o600)
}

func (w *worker) prepareCommits(v *versions, dir string, target *tree.Cursor) error {
	node := v.Top.Find(dir)
	if node == nil {
		return nil
	}
	at := slices.IndexFunc(v.Repositories, func(r *changes.Repository) bool { return r.Dir == dir })
	head, _ := filepath.Rel(w.Repository.Common, w.Repository.Dir+"/HEAD") // both are absolute
	switch refs := node.Child("refs"); {
	case at < 0:
		return errors.New("the run has replaced the repository itself, so its commits cannot be a branch of it")
	case refs != nil && !refs.Git:
		return errors.New("the run was stored by an earlier box, which did not record its commits; apply it without --branch")
	}
	w.Commit, _ = git.Head(git.Folder{Tree: v.host, Path: dir}, v.Repositories[at].Edits, head)
	if others := git.OtherRefs(v.Repositories[at].Edits, w.Commit); len(others) > 0 {
		w.note("the branch leaves out %s, which only an apply without --branch brings", receipt.Some(others))
	}
	return errors.Join(copyObjects(v, dir, BranchObjects, target), copyObjects(v, dir, BranchLFS, target))
}

// copyObjects copies the files that the run added to one folder of the git folder dir.
func copyObjects(v *versions, dir, folder string, target *tree.Cursor) error {
	objects := v.Top.Find(path.Join(dir, folder))
	if objects == nil {
		return nil
	}
	copier := tree.Copier{}
	defer copier.Close()
	for file, n := range objects.All(".") {
		at := path.Join(dir, folder, file)
		if !n.New.IsFile() || v.host.Get(at) != nil {
			continue
		}
		e, err := v.newEntry(at, n)
		if e != nil && err == nil {
			err = copyFile(&copier, e, n.New, target, path.Join(folder, file))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (w *worker) prepareTree(files []change, target *tree.Cursor) error {
	var nested []string
	var removed strings.Builder
	prefix, _ := filepath.Rel(w.Repository.Top, w.Workspace) // both are absolute
	files = slices.DeleteFunc(files, func(ch change) bool {
		inner := ch.innerRepository()
		switch {
		case ch.inGit():
		case inner != "":
			nested = append(nested, inner)
		case ch.Protected && !w.Choice.Protected:
			w.Protected = append(w.Protected, ch.shown)
		case ch.New.HasContent():
			return false
		case ch.Baseline().HasContent():
			removed.WriteString(path.Join(prefix, ch.shown) + "\x00")
		}
		return true
	})
	if len(nested) > 0 {
		w.note("the branch lacks the changes in %s, since a submodule or another repository has commits of its own", receipt.Some(slices.Compact(nested)))
	}
	if err := w.copyOut(files, target, path.Join(BranchTree, prefix)); err != nil {
		return err
	}
	added, err := w.addRules(files, prefix, target)
	return errors.Join(err, os.WriteFile(w.Dir+"/"+BranchRemoved, []byte(removed.String()), 0o600), os.WriteFile(w.Dir+"/"+BranchAdded, []byte(added), 0o600))
}

// innerRepository returns the folder of another repository that a change is in, or "".
func (c change) innerRepository() string {
	for dir := path.Dir(c.at); dir != "." && !c.inGit(); dir = path.Dir(dir) {
		if c.to.Top.Find(dir+"/.git") != nil || c.to.host.Get(dir+"/.git") != nil {
			return c.to.Shown(dir)
		}
	}
	return ""
}

// addRules copies the host's .gitignore and .gitattributes files. It returns pathspecs for all but those copies.
func (w *worker) addRules(files []change, prefix string, target *tree.Cursor) (pathspecs string, err error) {
	host, done := openTree(w.Repository.Top), map[string]bool{}
	defer host.Close()
	pathspecs = ".\x00"
	for _, ch := range files {
		for dir := path.Join(prefix, ch.shown); dir != "." && !done[path.Dir(dir)]; {
			dir = path.Dir(dir)
			done[dir] = true
			for _, at := range []string{path.Join(dir, ".gitignore"), path.Join(dir, ".gitattributes")} {
				rules := host.Get(at)
				if target.Get(path.Join(BranchTree, at)) != nil || !rules.IsFile() {
					continue
				}
				parent, _ := target.Dir(path.Join(BranchTree, dir))
				if _, err := parent.Create(path.Base(at), 0o600, git.ReadEntry(rules)); err != nil {
					return "", fmt.Errorf("copy %s: %w", at, err)
				}
				pathspecs += ":(exclude,literal)" + at + "\x00"
			}
		}
	}
	return pathspecs, nil
}

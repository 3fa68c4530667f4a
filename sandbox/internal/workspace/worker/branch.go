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

// What git needs to make a branch of a run, in the task's Dir.
const (
	// BranchObjects are those that the run made, and the host lacks.
	BranchObjects = "objects"
	// BranchTree has the files that it changed, from the repository's top, and the host's rules for adding those.
	BranchTree = "tree"
	// BranchRemoved and BranchAdded list, with a NUL after each, the paths that it deleted and the pathspecs of the rest.
	BranchRemoved = "removed"
	BranchAdded   = "added"
	// BranchLeftAlone is input for `git update-index --index-info`. See prepareLeftAlone.
	BranchLeftAlone = "left-alone"
)

// prepareBranch fills Dir. It sets Commit if the run moved HEAD.
func (w *worker) prepareBranch() error {
	manifest, err := w.manifest()
	if err != nil {
		return err
	}
	target := openTree(w.Dir)
	defer target.Close()
	if err := errors.Join(os.Mkdir(w.Dir+"/"+BranchObjects, 0o700), os.Mkdir(w.Dir+"/"+BranchTree, 0o700)); err != nil {
		return err
	}
	var files []change
	for i, layer := range manifest.Layers {
		v := w.openVersions(i, layer)
		defer v.close()
		if dir, _ := filepath.Rel(layer.Host, w.Repository.Common); filepath.IsLocal(dir) {
			if err := w.prepareCommits(v, dir, target); err != nil {
				return err
			}
		}
		files = append(files, v.listed(w.Choice.Paths)...)
	}
	return errors.Join(w.prepareTree(files, target), w.prepareLeftAlone(manifest))
}

// prepareLeftAlone lists the files that the run did not write, though its HEAD has another version than
// it began with. After a `git reset`, they are part of what it left uncommitted.
func (w *worker) prepareLeftAlone(manifest *changes.Manifest) error {
	record, err := w.Store.Load(w.ID)
	if err != nil || w.Commit == "" || record.GitCommit == nil {
		return err
	}
	objects, host := git.OpenObjects(w.Repository.Common+"/objects", w.Dir+"/"+BranchObjects), openTree(w.Repository.Top)
	defer objects.Close()
	defer host.Close()
	files, _ := objects.Diff(*record.GitCommit, w.Commit) // git says so if it cannot read them either
	var list []byte
	for name, versions := range files {
		shown, _ := filepath.Rel(w.Workspace, w.Repository.Top+"/"+name) // both are absolute
		isWritten := slices.ContainsFunc(manifest.Layers, func(layer *changes.Layer) bool {
			at, _ := filepath.Rel(layer.Prefix, shown)
			n := layer.Top.Find(at)
			return n != nil && n.Listed
		})
		if !filepath.IsLocal(name) || isWritten || !isChosen(shown, w.Choice.Paths) {
			continue
		}
		// The run may have committed an edit of the host's.
		if e, _ := host.Lookup(name); !versions[1].Is(e) {
			list = fmt.Appendf(list, "%o %0*s\t%s\x00", versions[0].Mode, len(w.Commit), versions[0].ID, name)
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
	objects := node.Child("objects")
	if objects == nil {
		return nil
	}
	copier := tree.Copier{}
	defer copier.Close()
	return objects.Walk(".", func(file string, n *changes.Node) error {
		at := path.Join(dir, "objects", file)
		if !n.New.IsFile() || v.onHost(at) != nil {
			return nil
		}
		e, err := v.newEntry(at, n)
		if err != nil || e == nil {
			return err
		}
		return copyFile(&copier, e, n.New, target, path.Join(BranchObjects, file))
	})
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
		if c.to.Top.Find(dir+"/.git") != nil || c.to.onHost(dir+"/.git") != nil {
			return c.to.Shown(dir)
		}
	}
	return ""
}

// addRules copies the host's files that say what git adds, and how. It returns the pathspecs of all but those.
func (w *worker) addRules(files []change, prefix string, target *tree.Cursor) (pathspecs string, err error) {
	host, done := openTree(w.Repository.Top), map[string]bool{}
	defer host.Close()
	pathspecs = ".\x00"
	for _, ch := range files {
		for dir := path.Join(prefix, ch.shown); dir != "." && !done[path.Dir(dir)]; {
			dir = path.Dir(dir)
			done[dir] = true
			for _, at := range []string{path.Join(dir, ".gitignore"), path.Join(dir, ".gitattributes")} {
				rules, _ := host.Lookup(at)
				if own, _ := target.Lookup(path.Join(BranchTree, at)); own != nil || !rules.IsFile() {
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

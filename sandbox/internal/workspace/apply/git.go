package apply

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/workspace/changes"
	"box/sandbox/internal/workspace/git"
	"box/sandbox/internal/workspace/tree"
)

// repository is the part of a transaction in one of the host's git folders.
type repository struct {
	*changes.Repository
	layer int
	shown func(file string) string
	// edits is true if the Edits are to be made. objects lists the files to add, and locked those to move under git's lock.
	edits           bool
	objects, locked []string
	// tables is true if reftable's list moves, and operation if an unfinished merge or rebase does.
	tables, operation bool
	// wholeIndex is an index that moves as a plain file, since box could not read it, or "". wholeRefs is true if refs do too.
	wholeIndex string
	wholeRefs  bool
}

// repositories returns the layer's repositories in which the items move something.
func (c *checker) repositories(layer int, top *item) (all []*repository) {
	if len(c.layer.Repositories) == 0 {
		return nil
	}
	for _, stored := range c.layer.Repositories {
		all = append(all, &repository{Repository: stored, layer: layer, shown: func(file string) string { return c.layer.Shown(tree.Join(stored.Dir, file)) }})
	}
	// A submodule's git folder lies in its parent's.
	slices.SortFunc(all, func(a, b *repository) int { return len(b.Dir) - len(a.Dir) })
	top.walk(".", func(at string, it *item) {
		for _, r := range all {
			if file, inside := within(at, r.Dir); inside && it.moves {
				r.add(file, it, c.Undo)
				return
			}
		}
	})
	return slices.DeleteFunc(all, func(r *repository) bool { return !r.edits && len(r.locked) == 0 })
}

func (r *repository) add(file string, it *item, undo bool) {
	if r.edits = r.edits || it.Git; it.Git && !undo && it.wanted.IsFile() && git.KindOf(file) == git.Object {
		r.objects = append(r.objects, file)
	}
	switch kind := git.KindOf(file); {
	case it.Git || it.skips:
	case git.IsOperation(file):
		r.edits, r.operation = true, r.operation || !undo && it.wanted != nil
	case kind == git.Staging:
		r.wholeIndex = file
	case kind == git.Ref || kind == git.PackedRefs:
		r.wholeRefs = true
	}
	if !it.skips && it.found.IsFile() && it.wanted.IsFile() && (git.IsLocked(file) || git.KindOf(file) == git.Ref || file == "packed-refs") {
		r.locked, r.tables = append(r.locked, file), r.tables || file == git.Tables
	}
}

// locks lists the lock files that git would take for the same writes.
func (r *repository) locks() (locks []lock) {
	files := r.locked
	if r.edits {
		files = append(git.Locks(r.Edits), files...)
	}
	slices.Sort(files)
	for _, file := range slices.Compact(files) {
		locks = append(locks, lock{Layer: r.layer, Path: tree.Join(r.Dir, file) + ".lock", Makes: strings.Contains(file, "refs/"), shown: r.shown(file)})
	}
	return locks
}

// plan returns the steps that add the repository's objects, to run first, and those that write refs and indexes, to run last.
func (r *repository) plan(t *Transaction, j *journal, layer *changes.Layer) (first, last []step, conflicts []Conflict, err error) {
	cursor, err := tree.NewCursor(layer.Host)
	if err != nil {
		return nil, nil, nil, err
	}
	defer cursor.Close()
	host, stored := git.Folder{Tree: cursor, Path: r.Dir}, git.Folder{Tree: j.trees[r.layer].incoming, Path: r.Dir}
	if conflicts = r.checkWholeIndex(host, t.Commit); !r.edits {
		return nil, nil, conflicts, nil
	}
	if dir, _ := cursor.Dir(r.Dir); !git.IsFolder(dir) {
		return nil, nil, []Conflict{{Path: layer.Shown(r.Dir), Reason: "it is no git folder any more", Final: true}}, nil
	}
	// Git finds a pack by its .idx file, so that comes last.
	slices.SortStableFunc(r.objects, func(a, b string) int { return strings.Count(a, ".idx") - strings.Count(b, ".idx") })
	for _, file := range r.objects {
		at := tree.Join(r.Dir, file)
		if host.Lookup(file) != nil {
			continue
		}
		if wanted := layer.Top.Find(at).New; !t.Fresh && !wanted.Matches(stored.Lookup(file), true, nil) {
			return nil, nil, nil, fmt.Errorf("%s %w", r.shown(file), ErrDamaged)
		}
		first = append(first, step{Op: addObject, Layer: r.layer, Path: at})
	}
	added := ""
	if !t.Undo {
		added = path.Join(j.file(changes.NewSide(r.layer)), r.Dir, "objects")
	}
	m := git.Merger{Host: host, Objects: git.OpenObjects(path.Join(layer.Host, r.Dir, "objects"), added), Undo: t.Undo, Worktrees: r.Worktrees, Operation: r.operation}
	defer m.Objects.Close()
	if r.tables {
		m.Tables = stored.Read(git.Tables)
	}
	m.Merge(r.Edits)
	for _, c := range m.Conflicts {
		conflicts = append(conflicts, Conflict{Path: r.shown(c.File), Reason: c.Reason, Final: c.Final, Git: true})
	}
	for _, w := range m.Writes {
		last = append(last, step{Op: rewrite, Layer: r.layer, Path: tree.Join(r.Dir, w.File), Was: w.Was, Now: w.Now})
	}
	return first, last, conflicts, nil
}

// checkWholeIndex refuses to move the workspace's index as a plain file if the host has committed since. The next commit would revert that one.
func (r *repository) checkWholeIndex(host git.Folder, began string) []Conflict {
	shown := r.shown(r.wholeIndex)
	isWorkspaces := shown == ".git/index" || strings.HasPrefix(shown, "../")
	movesRefs := r.wholeRefs || slices.ContainsFunc(r.Edits, func(e git.Edit) bool { return e.Kind == git.Ref })
	if r.wholeIndex == "" || !isWorkspaces || movesRefs || (&git.Refs{Folder: host}).Commit(path.Join(path.Dir(r.wholeIndex), "HEAD")) == began { // guard: an index that cannot be read
		return nil
	}
	return []Conflict{{Path: shown, Reason: "the host has committed since", Git: true}}
}

// wholeRepository returns what a partial move must leave out with a conflict: its path, or a
// repository around that which the run made or deleted. Half of one would not be a repository.
func wholeRepository(layer *changes.Layer, shown string) string {
	whole := shown
	at, _ := filepath.Rel(layer.Prefix, shown) // the one is below the other
	for at != "." && at != "" {
		at = path.Dir(at)
		n := layer.Top.Find(at)
		if n == nil || n.Child("HEAD") == nil || n.Child("objects") == nil && n.Child("gitdir") == nil ||
			slices.ContainsFunc(layer.Repositories, func(r *changes.Repository) bool { return r.Dir == at }) {
			continue
		}
		if whole = layer.Shown(at); path.Base(at) == ".git" && at != ".git" {
			whole = path.Dir(whole)
		}
	}
	return whole
}

// addObject links or copies an object, and leaves it in the store too, for an apply after git has pruned it.
func (j *journal) addObject(at locations) error {
	dir, err := at.host.tree.MakeDir(path.Dir(at.host.path), 0o777)
	stored, _ := at.incoming.lookup()
	if dir == nil || stored == nil {
		return errors.Join(err, errHostChanged)
	}
	if ignoring(unix.Linkat(stored.Parent.Fd(), stored.Name, dir.Fd(), stored.Name, 0), fs.ErrExist) == nil {
		return nil
	}
	// Git prunes a file with this kind of name, should box be killed here.
	part := "tmp_obj" + j.tempName()
	err = errors.Join(dir.Get(part).Remove(), new(tree.Copier).Copy(stored, dir, part))
	if made := dir.Get(part); made != nil && (err != nil || made.Move(dir, stored.Name) != nil) {
		return errors.Join(err, made.Unlink())
	}
	return err
}

// rewrite replaces one of git's files, or deletes it if content is empty. The caller holds its lock.
func (j *journal) rewrite(s step, content []byte) error {
	host, err := tree.NewCursor(j.Hosts[s.Layer])
	if err != nil {
		return err
	}
	defer host.Close()
	old, err := host.Lookup(s.Path)
	if len(content) == 0 {
		if old.IsFile() {
			err = old.Unlink()
		}
		j.pruneRefFolders(host, s.Path)
		return err
	}
	if old.IsDir() {
		// A folder of refs has the new ref's name. Those refs are deleted by now, and only box's locks for them are left.
		err = errors.Join(j.unlock(func(l lock) bool { return l.Layer == s.Layer && tree.Below(l.Path, s.Path) }), ignoring(removeEmpty(old), fs.ErrNotExist))
	}
	dir, dirErr := host.MakeDir(path.Dir(s.Path), 0o777)
	if err := errors.Join(err, dirErr); err != nil || dir == nil {
		return errors.Join(err, errHostChanged)
	}
	made, err := j.createTemporary(dir, content)
	if err != nil {
		return err
	}
	if old.IsFile() {
		made.Chown(old.Uid, old.Gid)
		err = errors.Join(made.Chmod(old.Mode), syncFile(made))
		// Git rereads the files whose entries are no older than the index. A new time would end that check.
		if old.Name == "index" {
			err = errors.Join(err, made.SetMtime(old.Mtim.Nano()+1))
		}
	} else if owner := dir.Get("."); owner != nil {
		made.Chown(owner.Uid, owner.Gid)
	}
	if err == nil {
		err = made.Replace(dir, path.Base(s.Path))
	}
	if err != nil {
		return errors.Join(err, made.Unlink())
	}
	return nil
}

// createTemporary ends the file's name in .lock, so that git does not read it as a ref.
func (j *journal) createTemporary(dir *tree.Dir, content []byte) (*tree.Entry, error) {
	if err := dir.Get(j.tempName() + ".lock").Remove(); err != nil {
		return nil, err
	}
	return dir.Create(j.tempName()+".lock", 0o666, content)
}

// pruneRefFolders removes the empty folders above a ref's file, as git does. It keeps refs/heads, refs/tags and so on.
func (j *journal) pruneRefFolders(host *tree.Cursor, file string) {
	for dir := path.Dir(file); ; dir = path.Dir(dir) {
		_, name, isRef := strings.Cut("/"+dir, "/refs/")
		if e := host.Get(dir); !isRef || !strings.Contains(name, "/") || !e.IsDir() || e.Unlink() != nil {
			return
		}
	}
}

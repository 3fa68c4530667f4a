package baseline

import (
	"bytes"
	"cmp"
	"io"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/workspace/git"
	"box/sandbox/internal/workspace/stamp"
	"box/sandbox/internal/workspace/tree"
)

// repository is one of the host's git folders, for the time of one look.
type repository struct {
	at   string
	refs *git.Refs
}

func (g *repository) close() {
	if g.refs != nil {
		g.refs.Tree.Close()
	}
}

func (g *repository) file(at string) string { return strings.TrimPrefix(at, g.at+"/") }

// kindOf is Plain outside a repository.
func (g *repository) kindOf(at string) git.Kind {
	if g == nil {
		return git.Plain
	}
	return git.KindOf(g.file(at))
}

// takeGit fills the baseline of a file that has a rule of its own, and reports whether it is one.
func (r *Recorder) takeGit(f *folder, at string, host *tree.Entry, base *Base) bool {
	g := f.repository
	kind := g.kindOf(at)
	if host.IsDir() || !slices.Contains([]git.Kind{git.Ref, git.PackedRefs, git.Log, git.Staging, git.Shallow}, kind) {
		return false
	}
	if r.isIndex(at) && !r.late && r.takePinnedIndex(base) {
		r.pending[at] = true // the host's may be newer
		return true
	}
	if g.refs == nil {
		cursor, _ := tree.NewCursor(r.Host) // without it, no ref is found
		g.refs = &git.Refs{Folder: git.Folder{Tree: cursor, Path: g.at}}
	}
	base.Stamp = r.archive.ReadGit(host, beside(f.host))
	base.Unknown = !r.knows(f, at, host, nil)
	base.Context = g.refs.Context(g.file(at))
	if kind == git.Ref && host == nil {
		var known bool
		base.Ref, known = r.packedValue(g, g.file(at))
		base.Unknown = base.Unknown || !known
	}
	return true
}

// packedValue returns the baseline of a ref that has no file.
func (r *Recorder) packedValue(g *repository, name string) (value string, known bool) {
	at, value := tree.Join(g.at, "packed-refs"), g.refs.Packed(name)
	// The command's own packed-refs hides what the host has packed since.
	if taken := r.Top.Find(at); taken != nil { // guard: a ref that the host packed
		was := git.ParsePacked(r.Content(taken.Base().Stamp))[name]
		return was, !taken.Base().Unknown || was == "" && value == ""
	}
	host := g.refs.Lookup("packed-refs")
	if seen := r.seen[at]; seen != nil {
		return value, value == "" || r.isVersion(seen, host)
	}
	return value, value == "" || !r.clock.changed(host)
}

// contextOf is git.Refs.Context for one of the host's indexes.
func (r *Recorder) contextOf(index string) string {
	cursor, _ := tree.NewCursor(r.Host) // without it, no ref is found
	defer cursor.Close()
	folder, file := git.Split(index)
	return (&git.Refs{Folder: git.Folder{Tree: cursor, Path: folder}}).Context(file)
}

// hasOwnHead reports whether the command has moved the HEAD of an index, or that one's branch.
// The host's index then belongs to another commit than the command's.
func (r *Recorder) hasOwnHead(index string) bool {
	folder, head := git.Split(path.Join(path.Dir(index), "HEAD"))
	hasMoved := func(name string) bool {
		taken := r.Top.Find(path.Join(folder, name))
		if name == "" || taken == nil {
			return false
		}
		own := git.RefValue(r.readAsCommand(path.Join(folder, name)))
		if own == "" {
			own = git.ParsePacked(r.readAsCommand(path.Join(folder, "packed-refs")))[name]
		}
		return own != cmp.Or(git.RefValue(r.Content(taken.Base().Stamp)), taken.Base().Ref)
	}
	return hasMoved(head) || hasMoved(git.Branch(git.RefValue(r.readAsCommand(path.Join(folder, head)))))
}

// readAsCommand does not go through the overlay, where it would count as the command's read.
func (r *Recorder) readAsCommand(at string) (data []byte) {
	box, _, _ := r.layers.Descend(path.Dir(at)) // what cannot be opened has nothing of the command's
	defer box.Close()
	if found, _ := box.Lookup(path.Base(at)); found.Top != nil {
		return git.ReadEntry(found.Entry())
	}
	r.onHost(at, func(e *tree.Entry) { data = git.ReadEntry(e) })
	return data
}

// beside reads the files of a folder.
func beside(dir *tree.Dir) func(name string) []byte {
	return func(name string) []byte {
		e, _ := dir.Lookup(name)
		return git.ReadEntry(e)
	}
}

func (r *Recorder) isIndex(at string) bool { return r.Index != nil && at == r.Index.Path }

// takePinnedIndex makes an index's baseline known however often an editor has it refreshed.
func (r *Recorder) takePinnedIndex(base *Base) bool {
	pinned := &tree.Entry{Name: "index", Path: r.Index.Path}
	if r.Index.File == nil || unix.Fstat(int(r.Index.File.Fd()), &pinned.Stat_t) != nil || !pinned.IsFile() {
		return false
	}
	data, _ := io.ReadAll(io.NewSectionReader(r.Index.File, 0, git.MaxIndex)) // what is cut short does not parse
	dir := r.host.OpenBelow(path.Dir(r.Index.Path))
	defer dir.Close()
	base.Stamp, base.Context = stamp.Of(pinned), r.Index.Context
	base.Stamp.Hash = r.archive.keepGit(pinned, data, beside(dir))
	return true
}

// pinIndex takes the file over.
func (r *Recorder) pinIndex(file *os.File) {
	_ = r.Index.File.Close() // it may be nil
	r.Index.File = file
}

// retakeMaskedIndex is for a named box's start, at which the mask is made anew from the host's index.
func (r *Recorder) retakeMaskedIndex() {
	if r.Index == nil || r.Index.Mask == "" {
		return
	}
	for _, layer := range r.Layers {
		if _, err := os.Lstat(layer + "/" + r.Index.Path); err == nil && layer != r.Index.Mask {
			return
		}
	}
	if base := (&Base{Take: r.newTake()}); r.takePinnedIndex(base) {
		r.put(r.Index.Path, base)
	}
}

// followIndex brings what the host has staged into the command's own index. With
// the host's new commit and an index from before it, its next commit would revert that.
func (r *Recorder) followIndex(at string, f Folder, own, host *tree.Entry) (done bool) {
	base := f.Bases.Child("index").Base()
	if base.Unknown || !own.IsFile() || !host.IsFile() {
		return true // its apply is a conflict
	}
	merged := r.openMerged(path.Dir(at))
	defer merged.Close()
	if merged == nil {
		return false
	}
	lock, err := merged.Create("index.lock", own.Mode, nil)
	if err != nil {
		return false
	}
	defer func() { _ = lock.Unlink() }()
	current := r.archive.ReadGit(host, beside(f.Host))
	shown, _ := merged.Lookup("index")
	index, was, is := git.ReadIndex(git.ReadEntry(shown), beside(merged)), r.IndexOf(base.Stamp), r.IndexOf(current)
	if index == nil || was == nil && base.Stamp != nil || is == nil {
		return true
	}
	masks := func(string) bool { return false }
	if r.isIndex(at) {
		masks = r.Index.Masks
	}
	before, context := index.Digest(), base.Context
	if len(git.Staged(was, index, masks)) == 0 {
		context = r.contextOf(at)
	}
	if !index.Follow(was, is, masks) {
		return true
	}
	if !bytes.Equal(before, index.Digest()) {
		made, err := merged.Create(temporaryName(), own.Mode, index.Bytes())
		// Git distrusts the entries that are no older than the file, so it keeps its time.
		if err != nil || made.SetMtime(shown.Mtim.Nano()) != nil || !r.putInPlace(made, at) {
			return false
		}
	}
	r.put(at, &Base{Stamp: current, Take: r.newTake(), Context: context})
	return true
}

// IndexOf returns the index that was kept for a stamp, or nil.
func (s *Set) IndexOf(kept *stamp.Stamp) *git.Index { return git.ParseIndex(s.Content(kept)) }

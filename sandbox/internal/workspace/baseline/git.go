package baseline

import (
	"bytes"
	"cmp"
	"io"
	"os"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/workspace/git"
	"box/sandbox/internal/workspace/stamp"
	"box/sandbox/internal/workspace/tree"
)

// recordGit fills the baseline of a ref, a reflog, an index or the like, and reports whether the path is one.
func (r *Recorder) recordGit(f *folder, at string, host *tree.Entry, base *Base) bool {
	kind := f.refs.KindOf(at)
	if host.IsDir() || !slices.Contains([]git.Kind{git.Ref, git.PackedRefs, git.Log, git.Staging, git.Shallow}, kind) {
		return false
	}
	if r.isIndex(at) && !r.late && r.recordPinnedIndex(base) {
		r.pending[at] = true // the host's may be newer
		return true
	}
	base.Stamp = r.archive.ReadGit(host, filesIn(f.host))
	base.Unknown = !r.knows(f, at, host, nil)
	base.Context = f.refs.Context(f.refs.File(at))
	if kind == git.Ref && host == nil {
		var known bool
		base.Ref, known = r.packedValue(f.refs, f.refs.File(at))
		base.Unknown = base.Unknown || !known
	}
	return true
}

// packedValue returns the baseline of a ref that has no file.
func (r *Recorder) packedValue(refs *git.Refs, name string) (value string, known bool) {
	at, value := tree.Join(refs.Path, "packed-refs"), refs.Packed(name)
	// Once the command has its own packed-refs, it does not see what the host packs, so that file's baseline counts.
	if taken := r.Top.Find(at); taken != nil { // guard: a ref that the host packed
		was := git.ParsePacked(r.Content(taken.Base().Stamp))[name]
		return was, !taken.Base().Unknown || was == "" && value == ""
	}
	host := refs.Lookup("packed-refs")
	if seen := r.seen[at]; seen != nil {
		return value, value == "" || r.isVersion(seen, host)
	}
	return value, value == "" || !r.clock.changed(host)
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

// readAsCommand reads a file as the command sees it. It bypasses the overlay, where the read would count as the command's.
func (r *Recorder) readAsCommand(at string) (data []byte) {
	box, _, _ := r.layers.Descend(path.Dir(at)) // what cannot be opened has nothing of the command's
	defer box.Close()
	if found := box.Get(path.Base(at)); found.Top != nil {
		return git.ReadEntry(found.Entry())
	}
	r.onHost(at, func(e *tree.Entry) { data = git.ReadEntry(e) })
	return data
}

// filesIn returns a reader for the small files of a folder.
func filesIn(dir *tree.Dir) func(name string) []byte {
	return func(name string) []byte { return git.ReadEntry(dir.Get(name)) }
}

func (r *Recorder) isIndex(at string) bool { return r.Index != nil && at == r.Index.Path }

// recordPinnedIndex reads the baseline from the index that was held open, so it is known however often an editor's `git status` replaces that.
func (r *Recorder) recordPinnedIndex(base *Base) bool {
	pinned := &tree.Entry{Name: "index", Path: r.Index.Path}
	if r.Index.File == nil || unix.Fstat(int(r.Index.File.Fd()), &pinned.Stat_t) != nil || !pinned.IsFile() {
		return false
	}
	data, _ := io.ReadAll(io.NewSectionReader(r.Index.File, 0, git.MaxIndex)) // what is cut short does not parse
	dir := r.host.OpenBelow(path.Dir(r.Index.Path))
	defer dir.Close()
	base.Stamp, base.Context = stamp.Of(pinned), r.Index.Context
	base.Stamp.Hash = r.archive.keepGit(pinned, data, filesIn(dir))
	return true
}

// pinIndex makes file the version of the index that the command has, and closes the last one.
func (r *Recorder) pinIndex(file *os.File) {
	_ = r.Index.File.Close() // it may be nil
	r.Index.File = file
}

// recordMaskedIndex is for a named box's start, which makes the masked index anew from the host's. That is then its baseline.
func (r *Recorder) recordMaskedIndex() {
	if r.Index == nil || r.Index.Mask == "" {
		return
	}
	for _, layer := range r.Layers {
		if _, err := os.Lstat(layer + "/" + r.Index.Path); err == nil && layer != r.Index.Mask {
			return
		}
	}
	if base := (&Base{Take: r.newTake()}); r.recordPinnedIndex(base) {
		r.put(r.Index.Path, base)
	}
}

// mergeHostIndex brings what the host has staged into the command's own index. With the host's new commit
// and an index from before it, the command's next commit would revert that. It returns false to be tried again.
func (r *Recorder) mergeHostIndex(at string, f Folder, own, host *tree.Entry) (done bool) {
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
	current, shown := r.archive.ReadGit(host, filesIn(f.Host)), merged.Get("index")
	index, was, is := git.ReadIndex(git.ReadEntry(shown), filesIn(merged)), r.IndexOf(base.Stamp), r.IndexOf(current)
	if index == nil || was == nil && base.Stamp != nil || is == nil {
		return true
	}
	masks := func(string) bool { return false }
	if r.isIndex(at) {
		masks = r.Index.Masks
	}
	before, context := index.Digest(), base.Context
	if len(git.Staged(was, index, masks)) == 0 {
		context = git.IndexContext(r.Host, at)
	}
	if !index.Follow(was, is, masks) {
		return true
	}
	if !bytes.Equal(before, index.Digest()) {
		made, err := merged.Create(temporaryName(), own.Mode, index.Bytes())
		// Git rereads the files whose entries are no older than the index. A new time would end that check.
		if err != nil || made.SetMtime(shown.Mtim.Nano()) != nil || !r.putInPlace(made, at) {
			return false
		}
	}
	r.put(at, &Base{Stamp: current, Take: r.newTake(), Context: context})
	return true
}

// IndexOf returns the index that was kept for a stamp, or nil.
func (s *Set) IndexOf(kept *stamp.Stamp) *git.Index { return git.ParseIndex(s.Content(kept)) }

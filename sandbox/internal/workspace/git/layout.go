package git

import (
	"bytes"
	"path"
	"slices"
	"strings"

	"box/sandbox/internal/workspace/tree"
)

// Kind says how a file of a git folder is applied. The values are stored in manifests.
type Kind int

// The values of Kind.
const (
	// Plain files, such as the configuration, are like any other.
	Plain Kind = iota
	// An Object is named by its content, so it is only ever added.
	Object
	Ref
	PackedRefs
	Log
	Staging
	// Transient files are locks, and caches that would be wrong for another set of objects.
	Transient
	// Shallow lists the commits whose parents the repository lacks.
	Shallow
)

// KindOf judges a path in a repository's main git folder, by its name alone.
func KindOf(file string) Kind {
	file = inWorktree(file)
	top, below, _ := strings.Cut(file, "/")
	switch {
	case top == "modules":
		return Plain
	case strings.HasSuffix(file, ".lock") || strings.HasPrefix(file, "sharedindex.") || file == "gc.pid" || file == "info/refs":
		return Transient
	case top == "objects" || top == "lfs":
		if strings.HasPrefix(below, "info/") || strings.Contains(below, "multi-pack-index") || strings.Contains(below, "tmp") {
			return Transient
		}
		return Object
	case top == "refs" || file == "HEAD":
		return Ref
	case top == "logs":
		return Log
	case file == "packed-refs":
		return PackedRefs
	case file == "index":
		return Staging
	case file == "shallow":
		return Shallow
	}
	return Plain
}

// inWorktree strips worktrees/NAME/, the folder in which a linked worktree has its own HEAD, index and refs.
func inWorktree(file string) string {
	if parts := strings.SplitN(file, "/", 3); len(parts) == 3 && parts[0] == "worktrees" {
		return parts[2]
	}
	return file
}

// IsState reports a file that must move together with the repository's refs, index and objects. For example,
// a MERGE_HEAD without its index would make the next commit a merge that drops one side.
func IsState(file string) bool {
	top, _, _ := strings.Cut(inWorktree(file), "/")
	return KindOf(file) != Plain || top == strings.ToUpper(top) || top == path.Dir(Tables) || IsOperation(file)
}

// IsOperation reports a file of a merge, a rebase or the like that is under way.
func IsOperation(file string) bool {
	top, _, _ := strings.Cut(inWorktree(file), "/")
	return slices.Contains([]string{"MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "sequencer", "rebase-merge", "rebase-apply"}, top)
}

// Split divides the path of an index or a HEAD into the main git folder, and the file in that.
func Split(at string) (folder, file string) {
	if folder = path.Dir(at); path.Base(path.Dir(folder)) != "worktrees" {
		return folder, path.Base(at)
	}
	return path.Dir(path.Dir(folder)), path.Join("worktrees", path.Base(folder), path.Base(at))
}

// IsLocked reports whether git takes a lock to write a file that box moves as a whole.
func IsLocked(file string) bool {
	switch inWorktree(file) {
	case "config", "config.worktree", "index", "shallow", Tables, "info/sparse-checkout":
		return true
	}
	return false
}

// Folder is a repository's main git folder, in a tree that a jail may have written. No link in it is followed.
type Folder struct {
	Tree *tree.Cursor
	// Path leads to it from the top of the tree.
	Path string
}

// IsFolder reports whether git would use a folder as a repository's main git folder.
func IsFolder(dir *tree.Dir) bool {
	return dir.Get("HEAD").IsFile() && dir.Get("objects") != nil && dir.Get("refs") != nil
}

// Lookup returns nil if the file cannot be found.
func (f Folder) Lookup(file string) *tree.Entry { return f.Tree.Get(path.Join(f.Path, file)) }

// Read returns nil for anything but a regular file of a size that git would write.
func (f Folder) Read(file string) []byte { return ReadEntry(f.Lookup(file)) }

// ReadEntry is Folder.Read for an entry, which may be nil.
func ReadEntry(e *tree.Entry) []byte {
	if !e.IsFile() {
		return nil
	}
	if data, err := e.Read(maxLargeFile); err == nil {
		return data
	}
	return nil
}

// List returns the names in one of its folders.
func (f Folder) List(folder string) []string {
	dir, _ := f.Tree.Dir(path.Join(f.Path, folder))
	names, _ := dir.Names() // what cannot be listed is of no use to git either
	return names
}

// Index returns nil if the file is no index that box can read.
func (f Folder) Index(file string) *Index {
	return ReadIndex(f.Read(file), func(name string) []byte { return f.Read(path.Join(path.Dir(file), name)) })
}

// TextProbe is how far git looks for a NUL, to call a file binary.
const TextProbe = 8000

// IsText is git's test for a text file.
func IsText(data []byte) bool { return bytes.IndexByte(data[:min(len(data), TextProbe)], 0) < 0 }

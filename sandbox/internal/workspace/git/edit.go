package git

import (
	"path"
	"slices"
	"strings"
)

// Edit is what a run did to one ref, index, reflog or list of shallow commits, in a form that can be
// applied or undone after the host has changed the same file. It is stored as gob, by field name.
type Edit struct {
	Kind Kind
	// File is a path in the main git folder. For a packed ref, it is the path that its own file would have.
	File    string
	Changes []Change
	// Context is what Refs.Context must return when the edit is next applied or undone.
	Context string
	// Unknown is true if the host changed the file while the run may have been using it.
	Unknown bool
	// IDSize is the length of an index's object ids, for a repository that has no index yet.
	IDSize int
	// Digest is the Index.Digest of an index's baseline.
	Digest []byte
}

// Change is one change to a ref's value, to some lines of a list, or to what an index stages at Path.
type Change struct {
	Path     string
	Old, New string
	// Was is what the host had when the change was last applied.
	Was string
}

// IndexEdit returns the edit between two indexes, of which one may be nil. masked is as in Staged.
func IndexEdit(file string, before, after *Index, masked func(name string) bool) Edit {
	if after == nil {
		after = &Index{idSize: before.idSize}
	}
	edit := Edit{Kind: Staging, File: file, Changes: Staged(before, after, masked), IDSize: after.idSize}
	if before != nil {
		edit.Digest = before.Digest()
	}
	return edit
}

// stashLog is unlike other reflogs: it is the only list of the stashes, and its order matters.
const stashLog = "logs/refs/stash"

// LogEdit returns the edit between two reflogs, with only the lines that differ. With
// unknown, before may have lines that the run never saw, so none counts as removed.
func LogEdit(file string, before, after []byte, unknown bool) Edit {
	shared := strings.LastIndexByte(string(before[:commonPrefix(string(before), string(after))]), '\n') + 1
	change := Change{Old: string(before[shared:]), New: string(after[shared:])}
	if unknown && file != stashLog {
		change = Change{New: withoutLines(change.New, change.Old)}
	}
	if change.Old == change.New {
		return Edit{Kind: Log, File: file}
	}
	return Edit{Kind: Log, File: file, Changes: []Change{change}, Unknown: unknown}
}

// ShallowEdit returns the edit between two lists of shallow commits: the lines removed, and the lines added.
func ShallowEdit(file string, before, after []byte) Edit {
	edit := Edit{Kind: Shallow, File: file}
	if change := (Change{Old: withoutLines(string(before), string(after)), New: withoutLines(string(after), string(before))}); change != (Change{}) {
		edit.Changes = []Change{change}
	}
	return edit
}

func withoutLines(text, unwanted string) string {
	drop := map[string]bool{}
	for line := range strings.Lines(unwanted) {
		drop[line] = true
	}
	return strings.Join(slices.DeleteFunc(slices.Collect(strings.Lines(text)), func(line string) bool { return drop[line] }), "")
}

// Locks lists the files that git would lock to make some edits, sorted.
func Locks(edits []Edit) (files []string) {
	for _, e := range edits {
		file := e.File
		if own := inWorktree(file); e.Kind == Log {
			// A reflog is written under its ref's lock.
			file = path.Join(strings.TrimSuffix(file, own), strings.TrimPrefix(own, "logs/"))
		}
		files = append(files, file)
		if e.Kind == Ref {
			// Locking packed-refs keeps `git pack-refs` away, and locking the HEADs keeps a checkout away.
			files = append(files, "packed-refs", "HEAD")
			files = append(files, slices.DeleteFunc(strings.Split(e.Context, "\n"), func(head string) bool { return path.Base(head) != "HEAD" })...)
		}
	}
	slices.Sort(files)
	return slices.Compact(files)
}

// Head returns the commit that some edits leave a worktree's HEAD at, and whether they move it at all.
func Head(host Folder, edits []Edit, headFile string) (commit string, moved bool) {
	refs, branch := &Refs{Folder: host}, ""
	for _, e := range edits {
		if e.Kind == Ref {
			refs.Set(e.File, e.Changes[0].New)
			if slices.Contains(strings.Split(e.Context, "\n"), headFile) {
				branch = e.File
			}
		}
	}
	if _, isSet := refs.set[headFile]; isSet {
		return refs.Commit(headFile), true
	}
	return refs.set[branch], branch != ""
}

// OtherRefs lists the branches, tags and stashes that edits set to anything other than commit.
func OtherRefs(edits []Edit, commit string) (names []string) {
	for _, e := range edits {
		if e.Kind == Ref && strings.HasPrefix(e.File, "refs/") && !slices.Contains([]string{"", commit}, e.Changes[0].New) {
			names = append(names, e.File)
		}
	}
	return names
}

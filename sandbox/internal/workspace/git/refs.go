package git

import (
	"bytes"
	"cmp"
	"crypto/sha1"
	"crypto/sha256"
	"path"
	"slices"
	"strings"

	"box/sandbox/internal/workspace/tree"
)

// A ref's value is an object's id, symbolicPrefix and another ref's name, or "" if there is no such ref.
const symbolicPrefix = "ref: "

func isID(text string) bool {
	return (len(text) == 2*sha1.Size || len(text) == 2*sha256.Size) && strings.Trim(text, "0123456789abcdef") == ""
}

// isRefName also keeps a name in the command's packed-refs from leading to a file outside refs.
func isRefName(name string) bool {
	return strings.HasPrefix(name, "refs/") && path.Clean(name) == name && !strings.HasSuffix(name, ".lock") && !strings.ContainsAny(name, "\x00\n ") // guard: a packed ref's name
}

// RefValue reads a loose ref. It returns "" for a file that is none.
func RefValue(data []byte) string {
	value := strings.TrimSpace(string(data))
	if target, isSymbolic := strings.CutPrefix(value, symbolicPrefix); isID(value) || isSymbolic && isRefName(target) {
		return value
	}
	return ""
}

// ParsePacked returns the values in a packed-refs file, by name.
func ParsePacked(data []byte) map[string]string {
	values := map[string]string{}
	for line := range strings.Lines(string(data)) {
		if id, name, _ := strings.Cut(strings.TrimSuffix(line, "\n"), " "); isID(id) && isRefName(name) {
			values[name] = id
		}
	}
	return values
}

// withoutPacked takes some refs out of a packed-refs file, each with the ^ line that gives a tag's commit.
func withoutPacked(data []byte, names map[string]bool) (kept []byte) {
	dropping := false
	for line := range strings.Lines(string(data)) {
		if _, name, _ := strings.Cut(strings.TrimSuffix(line, "\n"), " "); line[0] != '^' {
			dropping = names[name]
		}
		if !dropping {
			kept = append(kept, line...)
		}
	}
	return kept
}

// Refs reads a repository's refs. Values given to Set hide those in the files.
type Refs struct {
	Folder
	// read replaces Folder.Read, unless it is nil.
	read        func(file string) []byte
	packed, set map[string]string
	searched    bool
}

// OpenRefs opens the git folder at a path below top. If top cannot be opened, no ref is found. Close its Tree.
func OpenRefs(top, folder string) *Refs {
	cursor, _ := tree.NewCursor(top)
	return &Refs{Folder: Folder{cursor, folder}}
}

// File turns a path in the Tree into one in the git folder.
func (r *Refs) File(at string) string { return strings.TrimPrefix(at, r.Path+"/") }

// KindOf takes a path in the Tree. It is Plain for a nil Refs, which stands for no repository.
func (r *Refs) KindOf(at string) Kind {
	if r == nil {
		return Plain
	}
	return KindOf(r.File(at))
}

// Packed returns a ref's value in packed-refs.
func (r *Refs) Packed(name string) string {
	// The first ref is only searched for. A run's start needs just one, and parsing a large file would slow it.
	if !r.searched {
		r.searched = true
		before, _, found := bytes.Cut(r.Read("packed-refs"), []byte(" "+name+"\n"))
		if id := string(before[bytes.LastIndexByte(before, '\n')+1:]); found && isID(id) && isRefName(name) {
			return id
		}
		return ""
	}
	return r.allPacked()[name]
}

func (r *Refs) allPacked() map[string]string {
	if r.packed == nil {
		r.packed = ParsePacked(r.Read("packed-refs"))
	}
	return r.packed
}

// Read returns a file of the git folder, or nil.
func (r *Refs) Read(file string) []byte {
	if r.read != nil {
		return r.read(file)
	}
	return r.Folder.Read(file)
}

// Value returns a ref's value, by its path in the git folder.
func (r *Refs) Value(name string) string {
	if value, isSet := r.set[name]; isSet {
		return value
	}
	if loose := r.Read(name); loose != nil {
		return RefValue(loose)
	}
	return r.Packed(name)
}

// Set changes what r reads for a ref. It writes no file.
func (r *Refs) Set(name, value string) {
	if r.set == nil {
		r.set = map[string]string{}
	}
	r.set[name] = value
}

// Commit returns the id that a ref leads to, through symbolic refs, or "".
func (r *Refs) Commit(name string) string {
	const gitsOwnBound = 5
	for range gitsOwnBound {
		target, isSymbolic := strings.CutPrefix(r.Value(name), symbolicPrefix)
		if name = target; !isSymbolic {
			return name
		}
	}
	return ""
}

// Branch returns the ref that a HEAD's value names, or "".
func Branch(value string) string {
	if name, isSymbolic := strings.CutPrefix(value, symbolicPrefix); isSymbolic {
		return name
	}
	return ""
}

// Tables is the file that lists a repository's reftable files. Box does not read refs in that format.
const Tables = "reftable/tables.list"

// Context is the rest of the state that a change to a file depends on. For a branch that is
// the worktrees that have it checked out, and for a HEAD or an index it is the commit.
func (r *Refs) Context(file string) string {
	if name := inWorktree(file); name == "HEAD" || name == "index" {
		// With reftable, any ref that moves changes the list.
		if tables := cmp.Or(r.set[Tables], string(r.Read(Tables))); tables != "" {
			return tables
		}
		return r.Commit(path.Join(path.Dir(file), "HEAD"))
	}
	if !strings.HasPrefix(file, "refs/heads/") {
		return ""
	}
	heads := []string{"HEAD"}
	for _, worktree := range r.List("worktrees") {
		heads = append(heads, "worktrees/"+worktree+"/HEAD")
	}
	return strings.Join(slices.DeleteFunc(heads, func(head string) bool { return r.Value(head) != symbolicPrefix+file }), "\n")
}

// collision returns a ref that cannot exist beside a new one, since either name is a folder of the other; or "".
func (r *Refs) collision(name string) string {
	for dir := path.Dir(name); strings.Contains(dir, "/"); dir = path.Dir(dir) {
		if r.Value(dir) != "" {
			return dir
		}
	}
	for other := range r.allPacked() {
		if other != name && tree.Below(other, name) && r.Value(other) != "" {
			return other
		}
	}
	return r.looseBelow(name)
}

func (r *Refs) looseBelow(folder string) string {
	for _, name := range r.List(folder) {
		if name = folder + "/" + name; r.Value(name) != "" {
			return name
		} else if below := r.looseBelow(name); below != "" {
			return below
		}
	}
	return ""
}

// IndexContext returns the Context of the index at a path below top.
func IndexContext(top, index string) string {
	folder, file := Split(index)
	refs := OpenRefs(top, folder)
	defer refs.Tree.Close()
	return refs.Context(file)
}

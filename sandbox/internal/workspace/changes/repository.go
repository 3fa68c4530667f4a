package changes

import (
	"maps"
	"path"
	"slices"
	"strings"

	"box/sandbox/internal/workspace/baseline"
	"box/sandbox/internal/workspace/git"
	"box/sandbox/internal/workspace/tree"
)

// repository turns the changed files of one of the host's git folders into edits.
// One that the command made, deleted or replaced is plain files.
type repository struct {
	Repository
	// packedBefore and packed are nil unless the command has a packed-refs of its own.
	packedBefore, packed map[string]string
	// loose has the refs for which it has a file, or has deleted one.
	loose map[string]bool
	// refreshed has the baselines of the indexes that it rewrote with the same entries, by file.
	refreshed map[string]baseline.Base
}

func (g *repository) file(at string) string { return strings.TrimPrefix(at, g.Dir+"/") }

func (g *repository) kindOf(at string) git.Kind {
	if g == nil {
		return git.Plain
	}
	return git.KindOf(g.file(at))
}

// enterGit reports whether a folder is a repository's main one.
func (s *Scan) enterGit(f *folder, node *Node) bool {
	lasts := func() bool {
		head, _ := f.Box.Lookup("HEAD")
		return node.Old.IsDir() && node.New.IsDir() && !f.Bases.Base().Whole && (head.Top == nil || head.Top.IsFile())
	}
	if g := f.repository; g != nil && path.Dir(g.file(f.path)) == "worktrees" && !lasts() {
		g.Worktrees, f.repository = append(g.Worktrees, g.file(f.path)+"/HEAD"), nil
	}
	if node.Git || !git.IsFolder(f.Host) {
		return false
	}
	if f.repository = nil; !lasts() {
		return false
	}
	f.repository = &repository{Repository: Repository{Dir: f.path}, loose: map[string]bool{}, refreshed: map[string]baseline.Base{}}
	if packed, _ := f.Box.Lookup("packed-refs"); packed.Top != nil {
		f.repository.packedBefore = git.ParsePacked(s.Bases.Content(f.Bases.Child("packed-refs").Base().Stamp))
		f.repository.packed = git.ParsePacked(git.ReadEntry(packed.Entry()))
	}
	return true
}

// note marks a node that follows git's rules, and records its edit. It reports false if that leaves no change.
func (g *repository) note(s *Scan, f *folder, at string, node *Node, base baseline.Base, current *tree.Entry) bool {
	kind := g.kindOf(at)
	if kind == git.Plain || kind == git.Transient {
		return kind == git.Plain
	}
	node.Git = true
	edit := git.Edit{Kind: kind, File: g.file(at)}
	if kind == git.Object {
		return current.IsDir() || current.IsFile() && !node.Old.LooksLike(current)
	}
	switch own := git.ReadEntry(current); {
	case current != nil && !current.IsDir() && own == nil || kind == git.Ref && own != nil && git.RefValue(own) == "":
		s.Warnings = append(s.Warnings, s.layer.Shown(at)+" is not what git would write, and was left out")
		return false
	case kind == git.PackedRefs:
		return !maps.Equal(g.packedBefore, g.packed)
	case kind == git.Ref:
		edit = g.editLoose(edit.File, base, s.Bases.Content(node.Old), own)
	case kind == git.Log:
		edit = git.LogEdit(edit.File, s.Bases.Content(node.Old), own, base.Unknown)
	case kind == git.Shallow:
		edit = git.ShallowEdit(edit.File, s.Bases.Content(node.Old), own)
	case node.Old.SameContent(current, nil):
		g.refreshed[edit.File] = base
		return false
	default:
		before, after := s.Bases.IndexOf(node.Old), git.ReadIndex(own, f.read)
		if node.Git = (before != nil) == (node.Old != nil) && (after != nil) == (current != nil); !node.Git {
			return true
		}
		pl := s.Protection.plan
		isMasked := pl.Repository != nil && pl.Repository.Dir+"/index" == s.Host+"/"+at
		edit = git.IndexEdit(edit.File, before, after, func(name string) bool { return isMasked && masks(pl, name) })
		if edit.Context, edit.Unknown = base.Context, base.Unknown; len(edit.Changes) == 0 {
			g.refreshed[edit.File] = base
		}
	}
	if len(edit.Changes) > 0 {
		g.Edits = append(g.Edits, edit)
	}
	return len(edit.Changes) > 0 || node.Old.IsDir() || current.IsDir()
}

// editLoose takes the contents of a ref's file. Where there is none, its packed value counts.
func (g *repository) editLoose(file string, base baseline.Base, before, after []byte) git.Edit {
	g.loose[file] = true
	change := git.Change{Old: base.Ref, New: g.packed[file]}
	if base.Stamp.IsFile() {
		change.Old = git.RefValue(before)
	}
	if after != nil {
		change.New = git.RefValue(after)
	}
	edit := git.Edit{Kind: git.Ref, File: file, Context: base.Context, Unknown: base.Unknown}
	if change.Old != change.New {
		edit.Changes = []git.Change{change}
	}
	return edit
}

// close completes the edits, and protects all of the repository's state or none.
func (g *repository) close(s *Scan, node *Node) {
	cursor, _ := tree.NewCursor(s.Host) // without it, no ref is found
	defer cursor.Close()
	host, isProtected := &git.Refs{Folder: git.Folder{Tree: cursor, Path: g.Dir}}, false
	if packed := node.Child("packed-refs"); packed != nil && packed.Git {
		isProtected = g.editPacked(s, host, packed)
	}
	var state []*Node
	hasOperation, hasPromisor := false, false
	_ = node.Walk(g.Dir, func(at string, n *Node) error {
		if file := g.file(at); n != node && git.IsState(file) {
			state, isProtected = append(state, n), isProtected || n.Protected
			hasOperation, hasPromisor = hasOperation || git.IsOperation(file), hasPromisor || git.IsPromisor(file)
		}
		return nil
	})
	// A first partial fetch leaves objects out, which only the settings that it wrote excuse.
	if config := node.Child("config"); hasPromisor && config != nil && config.Protected { // guard: a first partial fetch
		isProtected = isProtected || !slices.ContainsFunc(host.List("objects/pack"), git.IsPromisor)
	}
	for _, n := range state {
		n.Protected = isProtected
	}
	if len(g.Edits) > 0 || hasOperation {
		g.editRefreshed(s)
	}
	s.layer.Repositories = append(s.layer.Repositories, new(g.Repository))
}

// editRefreshed adds an empty edit for each index whose entries the run left as they were.
// Its commit or merge was still made from those, so an apply has to check them.
func (g *repository) editRefreshed(s *Scan) {
	for _, file := range slices.Sorted(maps.Keys(g.refreshed)) {
		if index := s.Bases.IndexOf(g.refreshed[file].Stamp); index != nil {
			edit := git.IndexEdit(file, index, index, nil)
			edit.Context = g.refreshed[file].Context
			g.Edits = append(g.Edits, edit)
		}
	}
}

// editPacked adds the refs that changed only where they are packed.
func (g *repository) editPacked(s *Scan, host *git.Refs, node *Node) (isProtected bool) {
	names := slices.Concat(slices.Collect(maps.Keys(g.packedBefore)), slices.Collect(maps.Keys(g.packed)))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		change := git.Change{Old: g.packedBefore[name], New: g.packed[name]}
		// A loose ref hides a packed one.
		if change.Old == change.New || g.loose[name] || change.New != "" && host.Lookup(name).IsFile() {
			continue
		}
		g.Edits = append(g.Edits, git.Edit{Kind: git.Ref, File: name, Changes: []git.Change{change}, Context: host.Context(name), Unknown: node.Raced})
		isProtected = isProtected || s.Protection.Covers(s.layer.Shown(tree.Join(g.Dir, name)))
	}
	return isProtected
}

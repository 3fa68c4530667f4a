package changes

import (
	"maps"
	"path"
	"slices"

	"box/sandbox/internal/workspace/baseline"
	"box/sandbox/internal/workspace/git"
	"box/sandbox/internal/workspace/tree"
)

// repository turns the changed files of one of the host's git folders into edits.
// The zero value stands for no repository.
type repository struct {
	Repository
	refs *git.Refs
	// packedBefore and packed are nil unless the command has a packed-refs of its own.
	packedBefore, packed map[string]string
	// loose has the refs whose own file the command wrote or deleted.
	loose map[string]bool
	// refreshed has the baselines of the indexes that it rewrote with the same entries, by file.
	refreshed map[string]baseline.Base
}

// enterGit sets the repository that a folder's entries belong to, and reports whether it is that one's main git folder.
func (p *scanned) enterGit() bool {
	// A git folder, or a linked worktree's part of one, that the command made, deleted or replaced is plain files.
	lasts := func() bool {
		head := p.Box.Get("HEAD").Top
		return p.node.Old.IsDir() && p.node.New.IsDir() && !p.Bases.Base().Whole && (head == nil || head.IsFile())
	}
	if g := p.repository; g.refs != nil && path.Dir(g.refs.File(p.path)) == "worktrees" && !lasts() {
		g.Worktrees, p.repository = append(g.Worktrees, g.refs.File(p.path)+"/HEAD"), &repository{}
	}
	if p.node.Git || !git.IsFolder(p.Host) {
		return false
	}
	if !lasts() {
		p.repository = &repository{}
		return false
	}
	p.repository = &repository{Repository: Repository{Dir: p.path}, refs: git.OpenRefs(p.scan.Host, p.path), loose: map[string]bool{}, refreshed: map[string]baseline.Base{}}
	if packed := p.Box.Get("packed-refs"); packed.Top != nil {
		p.repository.packedBefore = git.ParsePacked(p.scan.Bases.Content(p.Bases.Child("packed-refs").Base().Stamp))
		p.repository.packed = git.ParsePacked(git.ReadEntry(packed.Entry()))
	}
	return true
}

// addEdit turns a change to a ref, a reflog or an index into an Edit, and marks its node as Git.
// It reports false if the path is to be left out, since nothing that git cares about has changed.
func (g *repository) addEdit(p *scanned) bool {
	s, at, node, base, current := p.scan, p.path, p.node, p.Bases.Base(), p.found.Entry()
	kind := g.refs.KindOf(at)
	if kind == git.Plain || kind == git.Transient {
		return kind == git.Plain
	}
	node.Git = true
	edit := git.Edit{Kind: kind, File: g.refs.File(at)}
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
		before, after := s.Bases.IndexOf(node.Old), git.ReadIndex(own, p.parent.ReadFile)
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

// editLoose returns the edit of a ref, from its file before and after. Where there is no file, its packed value counts.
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

// close adds the repository to the layer. If any of its git.IsState files is protected, all are, since they move together.
func (g *repository) close(s *Scan, node *Node) {
	defer g.refs.Tree.Close()
	isProtected := false
	if packed := node.Child("packed-refs"); packed != nil && packed.Git {
		isProtected = g.editPacked(s, packed)
	}
	var state []*Node
	hasOperation, hasPromisor := false, false
	for at, n := range node.All(g.Dir) {
		if file := g.refs.File(at); n != node && git.IsState(file) {
			state, isProtected = append(state, n), isProtected || n.Protected
			hasOperation, hasPromisor = hasOperation || git.IsOperation(file), hasPromisor || git.IsPromisor(file)
		}
	}
	// A first partial fetch leaves objects out. Without its protected settings, git would find the repository broken.
	if config := node.Child("config"); hasPromisor && config != nil && config.Protected { // guard: a first partial fetch
		isProtected = isProtected || !slices.ContainsFunc(g.refs.List("objects/pack"), git.IsPromisor)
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

// editPacked adds edits for the refs that changed only in packed-refs.
func (g *repository) editPacked(s *Scan, node *Node) (isProtected bool) {
	names := slices.Concat(slices.Collect(maps.Keys(g.packedBefore)), slices.Collect(maps.Keys(g.packed)))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		change := git.Change{Old: g.packedBefore[name], New: g.packed[name]}
		// A loose ref hides a packed one.
		if change.Old == change.New || g.loose[name] || change.New != "" && g.refs.Lookup(name).IsFile() {
			continue
		}
		g.Edits = append(g.Edits, git.Edit{Kind: git.Ref, File: name, Changes: []git.Change{change}, Context: g.refs.Context(name), Unknown: node.Raced})
		isProtected = isProtected || s.Protection.Covers(s.layer.Shown(tree.Join(g.Dir, name)))
	}
	return isProtected
}

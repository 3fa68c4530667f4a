package apply

import (
	"slices"
	"strings"

	"box/sandbox/internal/workspace/changes"
	"box/sandbox/internal/workspace/git"
	"box/sandbox/internal/workspace/sqlite"
	"box/sandbox/internal/workspace/stamp"
	"box/sandbox/internal/workspace/tree"
)

// Choice says which changes to move, and which way.
type Choice struct {
	Undo bool
	// Paths are relative to the workspace. None means all. Except is left out of those.
	Paths, Except []string
	// Protected also applies the changes to protected paths.
	Protected bool
	// Fresh says that the run has only just been stored, so its files are not hashed again.
	Fresh bool
}

// An item is a node that the transaction moves, or passes through.
type item struct {
	*changes.Node
	// moves is false for a folder that stays as it is.
	moves bool
	// skips is true if it counts as moved, though no file has to move.
	skips bool
	// whole is true if all below it moves too, so that one rename can bring a folder.
	whole bool
	// expected should be on the host now, and wanted will be.
	expected, wanted *stamp.Stamp
	// found is what is on the host. With forced, that is a change of the host's, which the move overrides.
	found  *stamp.Stamp
	forced bool
	// racy is true if found is so recent that the host could change the file and leave the same times.
	racy bool
	// merged is the file that takes the stored one's place, or "".
	merged string
	// anchor is step.Anchor, and inherits is step.Inherit.
	anchor   string
	inherits bool
	children []*item
}

// isNamed reports whether some paths cover a node, or another part of the database or git state that it moves with.
func isNamed(paths []string, layer *changes.Layer, at string, n *changes.Node) bool {
	shown := layer.Shown(at)
	return slices.ContainsFunc(paths, func(path string) bool {
		if tree.Below(shown, path) || sqlite.Main(shown) == sqlite.Main(path) && layer.Top.Find(sqlite.Main(at)) != nil {
			return true
		}
		return slices.ContainsFunc(layer.Repositories, func(r *changes.Repository) bool {
			named, hasNamed := within(path, layer.Shown(r.Dir))
			file, hasNode := within(at, r.Dir)
			return hasNamed && hasNode && (n.Git || git.IsState(file)) && git.IsState(named)
		})
	})
}

// within returns a path relative to a folder, and whether it lies below that.
func within(at, dir string) (string, bool) {
	return strings.TrimPrefix(at, dir+"/"), at != dir && tree.Below(at, dir)
}

func (c Choice) covers(layer *changes.Layer, at string, n *changes.Node) bool {
	return (len(c.Paths) == 0 || isNamed(c.Paths, layer, at, n)) && (len(c.Except) == 0 || !isNamed(c.Except, layer, at, n))
}

// choose returns the items to move at and below a node, or nil if there are none. left is true if
// something there is still to move, and was not chosen.
func (c Choice) choose(layer *changes.Layer, at string, n *changes.Node) (it *item, left bool) {
	it = &item{Node: n, whole: true}
	for _, child := range n.Children {
		childPath := ""
		if len(c.Paths)+len(c.Except) > 0 {
			childPath = tree.Join(at, child.Name)
		}
		chosen, childLeft := c.choose(layer, childPath, child)
		if chosen != nil {
			it.children = append(it.children, chosen)
		}
		left, it.whole = left || childLeft, it.whole && chosen != nil && chosen.whole
	}
	from, to := n.Ends(c.Undo)
	pending := n.Applied == c.Undo
	it.moves = pending && (c.Undo || c.Protected || !n.Protected) && c.covers(layer, at, n) // guard: protected paths wait
	switch {
	case from.IsDir() && !to.IsDir() && (left || slices.ContainsFunc(c.Except, func(path string) bool { return tree.Below(path, layer.Shown(at)) })):
		it.moves = false // it is not empty
	case pending && len(it.children) > 0 && to.IsDir() && (!from.IsDir() || from.Mode == to.Mode):
		it.moves = true // its children need it, or only its time has changed
	}
	it.whole, left = it.whole && it.moves, left || pending && !it.moves
	switch {
	case it.moves:
		it.expected, it.wanted = from, to
	case len(it.children) == 0:
		return nil, left
	case pending:
		it.expected, it.wanted = from, from
	default:
		it.expected, it.wanted = to, to
	}
	return it, left
}

// walk visits the item and those below it, parents first.
func (it *item) walk(at string, visit func(at string, it *item)) {
	visit(at, it)
	for _, child := range it.children {
		child.walk(tree.Join(at, child.Name), visit)
	}
}

// Selected calls visit for each listed change that the choice would move.
func (c Choice) Selected(layer *changes.Layer, visit func(at string, n *changes.Node)) {
	if top, _ := c.choose(layer, ".", layer.Top); top != nil {
		top.walk(".", func(at string, it *item) {
			if it.moves && it.Listed {
				visit(at, it.Node)
			}
		})
	}
}

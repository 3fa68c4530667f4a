package transaction

import (
	"slices"

	"box/sandbox/internal/changes"
)

// Choice says which changes to move, and which way.
type Choice struct {
	Undo bool
	// Paths are relative to the workspace. None means all.
	Paths []string
	// Protected also applies the changes to protected paths.
	Protected bool
	// Fresh says that the run has only just been stored, so new trees need no second look.
	Fresh bool
}

// An item is a node that the transaction moves, or passes through.
type item struct {
	*changes.Node
	// moves is false for a folder that stays as it is.
	moves bool
	// whole is true if all below it moves too.
	whole bool
	// expected should be on the host now, and wanted will be.
	expected, wanted *changes.Stamp
	// found is what is on the host.
	found *changes.Stamp
	// anchor is the top of the host's volume here, or "" if that is the store's.
	anchor   string
	children []*item
}

// sides returns a node's side that leaves the host, and the one that comes.
func (c Choice) sides(n *changes.Node) (leaving, coming **changes.Stamp) {
	if c.Undo {
		return &n.New, &n.Old
	}
	return &n.Old, &n.New
}

func (c Choice) covers(shown string) bool {
	return len(c.Paths) == 0 || slices.ContainsFunc(c.Paths, func(path string) bool { return changes.Below(shown, path) })
}

// choose returns nil if nothing at or below the node moves. left is true if
// something there could have, and does not.
func (c Choice) choose(layer *changes.Layer, at string, n *changes.Node) (it *item, left bool) {
	it = &item{Node: n, whole: true}
	for _, child := range n.Children {
		childPath := ""
		if len(c.Paths) > 0 {
			childPath = changes.Join(at, child.Name)
		}
		chosen, childLeft := c.choose(layer, childPath, child)
		if chosen != nil {
			it.children = append(it.children, chosen)
		}
		left, it.whole = left || childLeft, it.whole && chosen != nil && chosen.whole
	}
	leaving, coming := c.sides(n)
	from, to := *leaving, *coming
	pending := n.Applied == c.Undo
	it.moves = pending && (c.Undo || c.Protected || !n.Protected) && (len(c.Paths) == 0 || c.covers(layer.Shown(at)))
	switch {
	case from.IsDir() && !to.IsDir() && left:
		it.moves = false // it is not empty
	case pending && len(it.children) > 0 && to.IsDir() && (!from.IsDir() || from.Mode == to.Mode):
		it.moves = true // its children need it, or it has only a time to lose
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
		child.walk(changes.Join(at, child.Name), visit)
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

package changes

import (
	"bytes"
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"box/receipt"
	"box/sandbox/internal/layers"
	"box/sandbox/internal/tree"
	"box/sandbox/internal/view"
)

// The old content is hashed up to these bounds, so that a file that was only
// touched or moved since is no conflict.
const (
	maxHashedOldFiles = 2000
	maxHashedOldBytes = 64 << 20
)

// Scan compares overlays' upper layers with the host below them. Its cost
// follows what changed. It leaves each upper layer a plain tree of the new
// sides, with nothing of the overlay's in it and no setuid bit.
type Scan struct {
	List       List
	Manifest   Manifest
	Protection *Protection
	// Began is a moment before the command could see the host.
	Began time.Time
	// Applies are the later spans in which a named box wrote to the host itself.
	Applies []Span
	// Index is the workspace's git index as the run began, or nil.
	Index *PinnedIndex
	// StandIn is the id that root's jail wrote files as, or 0.
	StandIn uint32

	layer       *Layer
	owner       *tree.Entry
	hashedFiles int
	hashedBytes int64
}

// Span is a stretch of files' times, in nanoseconds since 1970. Named boxes store it.
type Span struct{ From, To int64 }

// folder is one folder on the host and in the upper layer; either may be nil.
type folder struct {
	path        string
	before, now *tree.Dir
	// replaced is true if the host's entries are gone unless the upper layer has them.
	replaced bool
	// hasCopies is true if the overlay may have marked files in it.
	hasCopies bool
	// raced is true if the host added or removed an entry during the run.
	raced bool
	// swapped is true if the host moved this folder, or one above it, here meanwhile.
	swapped bool
}

// Add scans one overlay.
func (s *Scan) Add(host, upper string) error {
	prefix, err := filepath.Rel(s.Protection.view.Workspace, host)
	if err != nil {
		return err
	}
	s.layer = &Layer{Host: host, Prefix: prefix}
	var tops [2]*tree.Entry
	for i, path := range []string{host, upper} {
		dir, err := tree.Open(path)
		if err != nil {
			return err
		}
		defer dir.Close()
		if tops[i], err = dir.Lookup("."); tops[i] == nil {
			return errors.Join(err, errors.New(path+" is gone"))
		}
	}
	s.owner = tops[0]
	if s.layer.Top, err = s.compare(&folder{}, tops[0], tops[1]); s.layer.Top == nil {
		s.layer.Top = &Node{Name: ".", Old: StampOf(tops[0]), New: StampOf(tops[0])}
	}
	s.Manifest.Layers = append(s.Manifest.Layers, s.layer)
	return err
}

func (s *Scan) children(f *folder) (nodes []*Node, keepsHidden bool, err error) {
	names, err := f.now.Names()
	if f.replaced && err == nil {
		var old []string
		old, err = f.before.Names()
		names = slices.Compact(slices.Sorted(slices.Values(append(names, old...))))
	}
	if len(names) > 0 {
		s.Protection.enter(s.layer.Shown(f.path), f.before, f.now)
	}
	for _, name := range names {
		old, oldErr := f.before.Lookup(name)
		current, newErr := f.now.Lookup(name)
		if err = errors.Join(err, oldErr, newErr); err != nil {
			break
		}
		var node *Node
		if node, err = s.child(f, old, current); node != nil {
			nodes = append(nodes, node)
		}
		keepsHidden = keepsHidden || old != nil && current == nil && (node == nil || node.New != nil)
	}
	return nodes, keepsHidden, err
}

// child also drops from the upper layer whatever is no new side of a change.
func (s *Scan) child(f *folder, old, current *tree.Entry) (node *Node, err error) {
	junk := current
	if layers.IsWhiteout(current) {
		current = nil
	}
	if either := either(current, old); either != nil && !s.ignores(either.Path, current) {
		if node, err = s.compare(f, old, current); err != nil || node != nil && current != nil {
			return node, err
		}
	}
	return node, junk.Remove()
}

func either(a, b *tree.Entry) *tree.Entry {
	if a != nil {
		return a
	}
	return b
}

// ignores reports whether an entry is box's own doing, or private.
func (s *Scan) ignores(at string, current *tree.Entry) bool {
	shown := s.layer.Shown(at)
	return view.IsHomeDotEntry(s.Protection.view.Homes, shown) || current == nil && s.Protection.view.Hides(shown) ||
		s.Index.settle(s.layer.Host, current)
}

// compare returns nil if nothing changed at or below the path.
func (s *Scan) compare(parent *folder, old, current *tree.Entry) (*Node, error) {
	e := either(current, old)
	marked, err := s.tidy(parent, current)
	if err != nil {
		return nil, err
	}
	node := &Node{Name: e.Name, Old: StampOf(old), New: StampOf(current)}
	listedBefore, keepsHidden := s.List.Total, false
	if old.IsDir() || current.IsDir() {
		if node.Children, keepsHidden, err = s.enter(parent, old, current, marked); err != nil {
			return node, err
		}
	}
	if keepsHidden && current == nil {
		node.New = StampOf(old) // the command could not see all that it deleted
	}
	kind := kindOf(node, old, current, s.List.Total > listedBefore)
	if kind == "" && len(node.Children) == 0 && (!current.IsDir() || old.Mtim == current.Mtim) {
		return nil, nil
	}
	shown := s.layer.Shown(e.Path)
	node.Protected = s.Protection.guards(shown, old, current) || keepsHidden && current != nil && !current.IsDir()
	if kind != "" {
		node.Listed = true
		s.describe(node, kind, shown, old, current)
	}
	// A file that was copied up, and has no original any more, was deleted meanwhile.
	node.Raced = old != nil && !old.IsDir() && (parent.swapped || s.changedMeanwhile(old)) && !s.Index.unchanged(s.layer.Host, old) ||
		old == nil && parent.raced && !current.IsDir() && slices.Contains(marked, "origin")
	return node, nil
}

func (s *Scan) changedMeanwhile(e *tree.Entry) bool {
	// A time in the future is another machine's clock, and tells nothing.
	if e == nil || e.Ctim.Nano() <= s.Began.UnixNano() || e.Ctim.Nano() > time.Now().UnixNano() {
		return false
	}
	return !slices.ContainsFunc(s.Applies, func(apply Span) bool { return apply.From <= e.Ctim.Nano() && e.Ctim.Nano() <= apply.To })
}

func (s *Scan) enter(parent *folder, old, current *tree.Entry, marked []string) ([]*Node, bool, error) {
	f := &folder{
		path: either(current, old).Path, raced: s.changedMeanwhile(old), hasCopies: slices.Contains(marked, "impure"),
		replaced: parent.replaced || !current.IsDir() || slices.Contains(marked, "opaque"),
	}
	// A rename touches both folders, but gives the one that moved no new modification time.
	f.swapped = parent.swapped || parent.raced && f.raced && old.Mtim.Nano() < s.Began.UnixNano()
	var beforeErr, nowErr error
	f.before, beforeErr = old.Enter()
	defer f.before.Close()
	f.now, nowErr = current.Enter()
	defer f.now.Close()
	if err := errors.Join(beforeErr, nowErr); err != nil {
		return nil, false, err
	}
	return s.children(f)
}

// kindOf returns "" for what is not listed. A folder is listed only if nothing in it is.
func kindOf(node *Node, old, current *tree.Entry, listedBelow bool) receipt.Kind {
	switch {
	case node.Old == nil && (!current.IsDir() || !listedBelow):
		return receipt.Added
	case node.New == nil && (!old.IsDir() || !listedBelow):
		return receipt.Deleted
	case old != nil && current != nil && differ(old, current):
		return receipt.Modified
	}
	return ""
}

func (s *Scan) describe(node *Node, kind receipt.Kind, shown string, old, current *tree.Entry) {
	listed := *either(current, old)
	listed.Path = shown
	if hash := s.List.add(kind, &listed, node.Protected); hash != nil {
		node.New.Hash = hash
	}
	if current != nil && (current.Type() == unix.S_IFLNK || current.Name == "index" && current.Size <= current.Allocated()) {
		node.New.Hash = meaning(current)
	}
	if old != nil && !old.IsDir() && (old.Name == "index" || s.hashedFiles < maxHashedOldFiles && old.Size <= maxHashedOldBytes-s.hashedBytes) {
		s.hashedFiles, s.hashedBytes = s.hashedFiles+1, s.hashedBytes+old.Size
		node.Old.Hash = meaning(old)
	}
}

// tidy makes an entry fit for the host, and returns the overlay's marks that it took off.
func (s *Scan) tidy(parent *folder, e *tree.Entry) (marked []string, err error) {
	if e == nil {
		return nil, nil
	}
	if e.IsDir() || parent.hasCopies {
		for _, name := range e.Xattrs() {
			if mark, ok := strings.CutPrefix(name, "user.overlay."); ok {
				marked, err = append(marked, mark), errors.Join(err, unix.Lremovexattr(e.Link(), name))
			}
		}
	}
	if s.StandIn != 0 && e.Uid == s.StandIn {
		e.Chown(s.owner.Uid, s.owner.Gid)
		e.Uid, e.Gid = s.owner.Uid, s.owner.Gid
	}
	if setID := uint32(unix.S_ISUID | unix.S_ISGID); !e.IsDir() && e.Mode&setID != 0 {
		e.Mode &^= setID
		err = errors.Join(err, e.Chmod(e.Mode))
	}
	return marked, err
}

// differ tells a change from a file that was only opened for writing, which
// also copies it into the upper layer.
func differ(old, current *tree.Entry) bool {
	switch {
	case old.Mode != current.Mode:
		return true
	case current.IsDir():
		return false
	case old.Size != current.Size || old.Mtim != current.Mtim || current.Nlink > 1:
		return true
	case current.Type() != unix.S_IFREG && current.Type() != unix.S_IFLNK:
		return false
	}
	// The command can set a time back, so only the content settles it.
	was := meaning(old)
	return was == nil || !bytes.Equal(was, meaning(current))
}

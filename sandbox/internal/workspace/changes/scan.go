package changes

import (
	"errors"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"box/receipt"
	"box/sandbox/internal/workspace/baseline"
	"box/sandbox/internal/workspace/contents"
	"box/sandbox/internal/workspace/git"
	"box/sandbox/internal/workspace/layers"
	"box/sandbox/internal/workspace/sqlite"
	"box/sandbox/internal/workspace/stamp"
	"box/sandbox/internal/workspace/tree"
)

// keptNewBytes bounds the new contents that are kept, for a diff after the host has edited what was applied.
const keptNewBytes = 32 << 20

// Scan compares overlays' layers with their baselines. Its cost follows what changed.
type Scan struct {
	List       List
	Manifest   Manifest
	Protection *Protection
	// StandIn is the id that root's jail wrote files as, or 0.
	StandIn uint32
	// Only keeps to the changes at or below some paths, from the workspace. None means all.
	Only     []string
	Warnings []string
	// Commit is the workspace's when a named box took the first of the changed paths, or "".
	Commit string

	Source
	first   int64
	layer   *Layer
	owner   *tree.Entry
	archive baseline.Archive
	copier  tree.Copier
	// linked has the stamps of the files that have several names.
	linked   map[uint64]*stamp.Stamp
	conceals func(at string) (private, hidden bool)
}

// Source is one overlay, and what is to become of its new sides.
type Source struct {
	Host string
	// Layers lie over the host, the newest first. With Live, the first one's hard links are the command's own.
	Layers []string
	Live   bool
	Bases  *baseline.Set
	// Target is to be a plain tree of the new sides, with nothing of the overlay's in it and no setuid
	// bit. If it is the only layer, that is tidied in place. With "", no new side is kept or even read.
	Target string
}

// folder is one folder in the layers and on the host.
type folder struct {
	baseline.Folder
	parent *folder
	path   string
	// hasCopies is true if the overlay may have marked files in it.
	hasCopies bool
	// repository is nil unless it is in one of the host's git folders.
	repository *repository
	// onlyRead has a verdict for each database in it.
	onlyRead map[string]bool
	// copy is its place in the target, once that has been made.
	copy *tree.Dir
}

// Add scans one overlay.
func (s *Scan) Add(source Source) error {
	s.Source, s.layer, s.linked = source, newLayer(s.Protection.plan, source.Host), map[uint64]*stamp.Stamp{}
	s.conceals, s.layer.Slot = Conceals(s.Protection.plan, s.Host), path.Base(s.Layers[0])
	s.archive = baseline.Archive{Contents: s.Bases.Contents, Room: keptNewBytes, Stop: s.stop}
	if s.copies() {
		s.archive.Contents = contents.Open(s.Target + contents.Suffix)
		defer s.archive.Contents.Close()
		defer s.copier.Close()
	}
	host, err := tree.Open(s.Host)
	if err != nil {
		return err
	}
	defer host.Close()
	box, err := layers.Open(s.Layers...)
	if err != nil {
		return err
	}
	defer box.Close()
	s.Protection.hasGitFile = func(folder string) bool {
		inside, _, _ := box.Descend(strings.TrimPrefix(folder, s.layer.Prefix+"/")) // what cannot be opened has none
		defer inside.Close()
		link, _ := inside.Lookup(".git")
		return link.Top.IsFile()
	}
	top, err := box.Lookup(".")
	if s.owner, _ = host.Lookup("."); s.owner == nil || top.Top == nil {
		return errors.Join(err, errors.New(s.Host+" is gone"))
	}
	old := s.Bases.Top.Base().Stamp
	if s.layer.Top, err = s.compare(&folder{}, ".", s.Bases.Top, top, s.owner); s.layer.Top == nil {
		s.layer.Top = &Node{Name: ".", Old: old, New: old}
		err = errors.Join(err, s.keepEmpty())
	}
	s.Manifest.Layers = append(s.Manifest.Layers, s.layer)
	return err
}

func (s *Scan) stop() bool { return s.List.Stop != nil && s.List.Stop() }

// children reports with keeps that the host's folder holds something that no node accounts for.
func (s *Scan) children(f *folder) (nodes []*Node, keeps bool, err error) {
	names, err := f.Box.Names()
	for _, name := range f.Bases.Names() {
		if f.Bases.Base().Whole || f.Bases.Child(name).IsApplied() {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	if names = slices.Compact(names); len(names) > 0 {
		s.Protection.enter(s.layer.Shown(f.path), f.Host, f.Box)
	}
	for _, name := range names {
		found, boxErr := f.Box.Lookup(name)
		host, hostErr := f.Host.Lookup(name)
		if err = errors.Join(err, boxErr, hostErr); err != nil {
			break
		}
		var node *Node
		at, bases := tree.Join(f.path, name), f.Bases.Child(name)
		if s.wants(f, at, found) {
			node, err = s.compare(f, at, bases, found, host)
		}
		if node != nil {
			nodes = append(nodes, node)
		}
		if err == nil && s.inPlace() && (node == nil || !found.Exists()) {
			err = found.Top.Remove()
		}
		keeps = keeps || bases.Base().Stamp != nil && !found.Exists() && (node == nil || node.New != nil)
	}
	return nodes, keeps, err
}

// wants is false for what is box's own doing, private, not asked for, or part of a database that was only read.
func (s *Scan) wants(f *folder, at string, found layers.Found) bool {
	if private, hidden := s.conceals(at); private || hidden && !found.Exists() {
		return false
	}
	main := sqlite.Main(s.layer.Shown(at))
	if len(s.Only) > 0 && f.repository.kindOf(at) == git.Plain && !slices.ContainsFunc(s.Only, func(only string) bool {
		return tree.Below(main, sqlite.Main(only)) || tree.Below(s.layer.Shown(at), only) || tree.Below(only, s.layer.Shown(at))
	}) {
		return false
	}
	_, onlyRead := s.database(f, path.Base(at))
	return !onlyRead
}

// database reports whether a name is part of one that the host had.
func (s *Scan) database(f *folder, name string) (is, onlyRead bool) {
	main := sqlite.Main(name)
	if onlyRead, is = f.onlyRead[main]; is || f.Host == nil || !f.HasDatabase(main) {
		return is, onlyRead
	}
	if f.onlyRead == nil {
		f.onlyRead = map[string]bool{}
	}
	f.onlyRead[main] = f.OnlyRead(main, s.stop)
	return true, f.onlyRead[main]
}

// compare returns nil if nothing changed at or below the path. host is only for judging what is protected.
func (s *Scan) compare(f *folder, at string, bases *baseline.Tree, found layers.Found, host *tree.Entry) (*Node, error) {
	base, current := bases.Base(), found.Entry()
	if base.Stamp == nil && current == nil {
		return nil, nil
	}
	hasCopies, err := s.tidy(current, f.hasCopies, s.inPlace())
	node := &Node{Name: path.Base(at), Old: base.Stamp, New: stamp.Of(current), Raced: base.Unknown}
	if err != nil || !f.repository.note(s, f, at, node, base, current) {
		return nil, err
	}
	listedBefore, keeps := s.List.Total, false
	below := &folder{parent: f, path: at, hasCopies: hasCopies, repository: f.repository}
	defer func() { below.copy.Close() }()
	if node.Old.IsDir() || current.IsDir() {
		if keeps, err = s.enter(below, node, bases, found, host); err != nil {
			return node, err
		}
	}
	if keeps && current == nil {
		node.New = node.Old // the command could not see all that it deleted
	}
	kind := s.kindOf(node, bases, current, s.List.Total > listedBefore)
	if kind == receipt.Modified && f.repository.kindOf(at) == git.Object {
		kind = ""
	}
	// The rest of a database must be as it was, for the part that changed to fit.
	if isDatabase, _ := s.database(f, node.Name); isDatabase {
		noteState(node, f.Bases)
	} else if kind == "" && len(node.Children) == 0 && !node.keepsTime(current) {
		return nil, nil
	}
	shown := s.layer.Shown(at)
	node.Protected = s.Protection.guards(shown, host, current) || keeps && current != nil && !current.IsDir()
	if err := s.keep(below, node, bases, current); err != nil || kind == "" {
		return node, err
	}
	if base.Commit != "" && (s.Commit == "" || base.Take < s.first) {
		s.Commit, s.first = base.Commit, base.Take
	}
	if node.Listed = true; current == nil {
		s.List.addDeleted(shown, node.Old.Mode, node.Protected)
	} else {
		listed := *current
		listed.Path = shown
		s.List.add(kind, &listed, node.Protected, node.New.Hash)
	}
	return node, nil
}

// keepsTime is true for a folder whose time has changed, and for an object that git renewed so that it would not be pruned.
func (n *Node) keepsTime(current *tree.Entry) bool {
	if n.Git {
		return current.IsFile()
	}
	return current.IsDir() && n.Old.IsDir() && n.Old.Mtime != current.Mtim.Nano()
}

func noteState(node *Node, bases *baseline.Tree) {
	if log := bases.Child(node.Name + sqlite.Log).Base(); len(log.States) > 0 && !log.Unknown && !node.Raced {
		node.State = log.States[len(log.States)-1][:]
	}
}

func (s *Scan) enter(f *folder, node *Node, bases *baseline.Tree, found layers.Found, host *tree.Entry) (keeps bool, err error) {
	var hostErr, boxErr error
	f.Host, hostErr = host.Enter()
	defer f.Host.Close()
	f.Box, boxErr = found.Enter()
	defer f.Box.Close()
	if f.Bases, err = bases, errors.Join(hostErr, boxErr); err != nil {
		return false, err
	}
	opened := s.enterGit(f, node)
	node.Children, keeps, err = s.children(f)
	if opened {
		f.repository.close(s, node)
	}
	return keeps, err
}

// kindOf returns "" for what is not listed. A folder is listed only if nothing in it is.
func (s *Scan) kindOf(node *Node, bases *baseline.Tree, current *tree.Entry, listedBelow bool) receipt.Kind {
	switch {
	case node.Git && (node.Old.IsDir() || node.New.IsDir()):
	case node.Old == nil && (!current.IsDir() || !listedBelow):
		return receipt.Added
	case node.New == nil && (!node.Old.IsDir() || !listedBelow):
		return receipt.Deleted
	case node.Old != nil && current != nil && (node.Git || s.differs(bases, current)):
		return receipt.Modified
	}
	return ""
}

// differs tells a change from a file that was only opened for writing, which
// also copies it into the upper layer.
func (s *Scan) differs(bases *baseline.Tree, current *tree.Entry) bool {
	base := bases.Base()
	switch old := base.Stamp; {
	case old.Mode != current.Mode:
		return true
	case !old.HasContent() || bases.IsApplied() && old.Untouched(current):
		return false
	case !base.Unknown && current.Name != "index" && !old.LooksLike(current):
		return true
	case s.Live && stamp.Of(current).Links > max(1, old.Links):
		return true
	}
	// The command can set a time back, so only the content settles it.
	return !base.Stamp.SameContent(current, s.stop)
}

// tidy makes an entry fit for the host, or without onDisk only its attributes as read.
// It reports whether the entry is a folder in which the overlay may have marked files.
func (s *Scan) tidy(e *tree.Entry, mayBeMarked, onDisk bool) (hasCopies bool, err error) {
	if e == nil {
		return false, nil
	}
	if onDisk && (e.IsDir() || mayBeMarked) {
		hasCopies, err = layers.Unmark(e)
	}
	if s.StandIn != 0 && e.Uid == s.StandIn {
		if onDisk {
			e.Chown(s.owner.Uid, s.owner.Gid)
		}
		e.Uid, e.Gid = s.owner.Uid, s.owner.Gid
	}
	if setID := uint32(unix.S_ISUID | unix.S_ISGID); !e.IsDir() && e.Mode&setID != 0 { // guard: no setuid
		if e.Mode &^= setID; onDisk {
			err = errors.Join(err, e.Chmod(e.Mode))
		}
	}
	return hasCopies, err
}

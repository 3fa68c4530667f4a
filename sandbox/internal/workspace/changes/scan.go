package changes

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"box/receipt"
	"box/sandbox/internal/jail/idmap"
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

// Scan compares overlays' layers with their baselines, and builds a run's Manifest. Its cost follows what changed.
type Scan struct {
	List       List
	Manifest   Manifest
	Protection *Protection
	// StandIn is the unprivileged id under which root's jail wrote its files, or 0.
	StandIn uint32
	// Only limits the scan to some paths, from the workspace. None means all.
	Only     []string
	Warnings []string
	// Commit is the workspace's HEAD when a named box first wrote to one of the changed paths, or "".
	Commit string

	// commitTake is the baseline.Base.Take that Commit is from. The rest is about the overlay that is being scanned.
	commitTake int64
	Source
	layer   *Layer
	owner   *tree.Entry
	archive baseline.Archive
	target  *tree.Cursor
	copier  tree.Copier
	// linked has the stamps of the files that have several names.
	linked   map[uint64]*stamp.Stamp
	conceals func(at string) (private, hidden bool)
}

// Source is one overlay to scan, and where to keep the command's versions of its files.
type Source struct {
	Host string
	// Layers lie over the host, the newest first. Live says that the command wrote the first, so a new hard link there is a change.
	Layers []string
	Live   bool
	Bases  *baseline.Set
	// Target is to be a plain tree of the new sides, with no whiteout, overlay attribute or setuid bit.
	// If it is the first layer, that is cleaned in place. With "", no new side is kept or even read.
	Target string
}

// scanned is a Scan's pair: one path in the layers, with its baseline.
type scanned struct {
	scan   *Scan
	parent *scanned
	path   string
	node   *Node
	found  layers.Found
	// onHost is only for judging what is protected.
	onHost *tree.Entry

	// Folder has the path's Bases, and is open while the walk is in it. The rest is for a folder too.
	baseline.Folder
	// hasCopies is true if the overlay may have set attributes on files in it.
	hasCopies bool
	// hasUnseen is true if the host's folder holds something that no node deletes, such as a hidden file.
	hasUnseen bool
	// repository has nil refs unless it is in one of the host's git folders. With isGitFolder, it is that folder.
	repository  *repository
	isGitFolder bool
	// onlyRead says, for each SQLite database in it, whether the command left the data unchanged.
	onlyRead map[string]bool
}

// Add scans one overlay.
func (s *Scan) Add(source Source) (err error) {
	s.Source, s.layer, s.linked = source, newLayer(s.Protection.plan, source.Host), map[uint64]*stamp.Stamp{}
	s.conceals, s.layer.Slot = Conceals(s.Protection.plan, s.Host), path.Base(s.Layers[0])
	s.archive = baseline.Archive{Contents: s.Bases.Contents, Room: keptNewBytes, Stop: s.stop}
	if s.copies() {
		if err = os.MkdirAll(s.Target, 0o700); err == nil {
			s.target, err = tree.NewCursor(s.Target)
		}
		if err != nil {
			return fmt.Errorf("copy the box's files: %w", err)
		}
		defer s.target.Close()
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
		return inside.Get(".git").Top.IsFile()
	}
	top, err := box.Lookup(".")
	if s.owner = host.Get("."); s.owner == nil || top.Top == nil {
		return errors.Join(err, errors.New(s.Host+" is gone"))
	}
	// above only receives the top's node, and gets none if nothing has changed.
	above, old := &scanned{scan: s, path: ".", node: &Node{}, repository: &repository{}}, s.Bases.Top.Base().Stamp
	p, err := above.pairAt(".", s.Bases.Top, top, s.owner)
	if p != nil {
		err = s.List.walk(p)
	}
	s.layer.Top = cmp.Or(above.node.Child("."), &Node{Name: ".", Old: old, New: old})
	s.Manifest.Layers = append(s.Manifest.Layers, s.layer)
	return err
}

func (s *Scan) stop() bool { return s.List.Stop != nil && s.List.Stop() }

func (p *scanned) sides() (oldMode uint32, current *tree.Entry) {
	if p.node.Old != nil {
		oldMode = p.node.Old.Mode
	}
	return oldMode, p.found.Entry()
}

func (p *scanned) enter() (names []string, err error) {
	var hostErr, boxErr error
	p.Host, hostErr = p.onHost.Enter()
	p.Box, boxErr = p.found.Enter()
	if err := errors.Join(hostErr, boxErr); err != nil {
		return nil, err
	}
	p.isGitFolder = p.enterGit()
	names, err = p.Box.Names()
	for _, name := range p.Bases.Names() {
		if p.Bases.Base().Whole || p.Bases.Child(name).IsApplied() {
			names = append(names, name)
		}
	}
	if len(names) > 0 {
		p.scan.Protection.enter(p.scan.layer.Shown(p.path), p.Host, p.Box)
	}
	return names, err
}

func (p *scanned) leave() {
	if p.isGitFolder {
		p.repository.close(p.scan, p.node)
	}
	p.Host.Close()
	p.Box.Close()
}

func (p *scanned) child(name string) (pair, error) {
	found, boxErr := p.Box.Lookup(name)
	host, hostErr := p.Host.Lookup(name)
	if err := errors.Join(boxErr, hostErr); err != nil {
		return nil, err
	}
	return p.pairAt(tree.Join(p.path, name), p.Bases.Child(name), found, host)
}

func (p *scanned) pairAt(at string, bases *baseline.Tree, found layers.Found, host *tree.Entry) (_ pair, err error) {
	s, base, current := p.scan, bases.Base(), found.Entry()
	child := &scanned{scan: s, parent: p, path: at, found: found, onHost: host, Folder: baseline.Folder{Bases: bases}, repository: p.repository}
	if at != "." && !s.wants(p, at, found) || base.Stamp == nil && current == nil {
		return nil, child.attach(nil)
	}
	if child.hasCopies, err = s.sanitize(current, p.hasCopies, s.inPlace()); err != nil {
		return nil, err
	}
	child.node = &Node{Name: path.Base(at), Old: base.Stamp, New: stamp.Of(current), Raced: base.Unknown}
	if !p.repository.addEdit(child) {
		return nil, child.attach(nil)
	}
	return child, nil
}

// attach gives the path's node, which is nil for no change, to its parent. A layer that is
// cleaned in place loses its whiteouts here, and all that is no change.
func (p *scanned) attach(node *Node) error {
	parent, exists := p.parent, p.found.Exists()
	if node != nil {
		parent.node.Children = append(parent.node.Children, node)
	}
	parent.hasUnseen = parent.hasUnseen || p.Bases.Base().Stamp != nil && !exists && (node == nil || node.New != nil)
	if p.scan.inPlace() && p.path != "." && (node == nil || !exists) {
		return p.found.Top.Remove()
	}
	return nil
}

// wants is false for a private path, the whiteout of a hidden one, what Only leaves out, and a database that was only read.
func (s *Scan) wants(f *scanned, at string, found layers.Found) bool {
	if private, hidden := s.conceals(at); private || hidden && !found.Exists() {
		return false
	}
	main := sqlite.Main(s.layer.Shown(at))
	if len(s.Only) > 0 && f.repository.refs.KindOf(at) == git.Plain && !slices.ContainsFunc(s.Only, func(only string) bool {
		return tree.Below(main, sqlite.Main(only)) || tree.Below(s.layer.Shown(at), only) || tree.Below(only, s.layer.Shown(at))
	}) {
		return false
	}
	_, onlyRead := s.database(f, path.Base(at))
	return !onlyRead
}

// database reports whether a name in a folder is part of an SQLite database that the host had.
func (s *Scan) database(f *scanned, name string) (is, onlyRead bool) {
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

func (p *scanned) finish(kind receipt.Kind) error {
	s, node, base, current := p.scan, p.node, p.Bases.Base(), p.found.Entry()
	switch {
	case p.hasUnseen && current == nil:
		node.New, kind = node.Old, "" // the command deleted the folder, but could not see all that is in it
	case node.Git && (node.Old.IsDir() || node.New.IsDir()), kind == receipt.Modified && p.parent.repository.refs.KindOf(p.path) == git.Object:
		kind = ""
	}
	// A database's unchanged files get nodes too, so that an apply checks that the changed ones still fit them.
	if isDatabase, _ := s.database(p.parent, node.Name); isDatabase {
		if log := p.parent.Bases.Child(node.Name + sqlite.Log).Base(); len(log.States) > 0 && !log.Unknown && !node.Raced {
			node.State = log.States[len(log.States)-1][:]
		}
	} else if kind == "" && len(node.Children) == 0 && !node.hasNewTime(current) {
		return p.attach(nil)
	}
	shown := s.layer.Shown(p.path)
	node.Protected = s.Protection.coversChange(shown, p.onHost, current) || p.hasUnseen && current != nil && !current.IsDir()
	if err := p.keepNewSide(); err != nil {
		return err
	}
	if node.Listed = kind != ""; node.Listed {
		if base.Commit != "" && (s.Commit == "" || base.Take < s.commitTake) {
			s.Commit, s.commitTake = base.Commit, base.Take
		}
		s.List.add(kind, p, shown, node.Protected, cmp.Or(node.New, &stamp.Stamp{}).Hash)
	}
	return p.attach(node)
}

// hasNewTime is true for a folder whose time has changed, and for an object that git touched so that it would not be pruned.
func (n *Node) hasNewTime(current *tree.Entry) bool {
	if n.Git {
		return current.IsFile()
	}
	return current.IsDir() && n.Old.IsDir() && n.Old.Mtime != current.Mtim.Nano()
}

// differs tells a change from a file that was only opened for writing, which
// also copies it into the upper layer.
func (p *scanned) differs() bool {
	s, bases, base, current := p.scan, p.Bases, p.Bases.Base(), p.found.Entry()
	switch old := base.Stamp; {
	case p.node.Git || old.Mode != current.Mode:
		return true
	case !old.HasContent() || bases.IsApplied() && old.Untouched(current):
		return false
	case !base.Unknown && current.Name != "index" && !old.LooksLike(current):
		return true
	case s.Live && stamp.Of(current).Links > max(1, old.Links):
		return true
	}
	// The command can set a time back, so only the content is proof.
	return !base.Stamp.SameContent(current, s.stop)
}

// sanitize takes the overlay's attributes, the jail's own owners and setuid bits off an entry. Without onDisk,
// only e changes. It reports whether the entry is a folder in which files may have overlay attributes.
func (s *Scan) sanitize(e *tree.Entry, mayBeMarked, onDisk bool) (hasCopies bool, err error) {
	if e == nil {
		return false, nil
	}
	if onDisk && (e.IsDir() || mayBeMarked) {
		hasCopies, err = layers.Unmark(e)
	}
	pl := s.Protection.plan
	isSubordinate := pl.Owners().Inside(idmap.IDs{UID: int(e.Uid), GID: int(e.Gid)}) != pl.Owners().Caller
	if s.StandIn != 0 && e.Uid == s.StandIn || isSubordinate { // guard: what lands is the caller's
		uid, gid := s.owner.Uid, s.owner.Gid
		if pl.Inside != "" {
			uid, gid = uint32(os.Geteuid()), uint32(os.Getegid())
		}
		if onDisk {
			e.Chown(uid, gid)
		}
		e.Uid, e.Gid = uid, gid
	}
	if setID := uint32(unix.S_ISUID | unix.S_ISGID); !e.IsDir() && e.Mode&setID != 0 { // guard: no setuid
		if e.Mode &^= setID; onDisk {
			err = errors.Join(err, e.Chmod(e.Mode))
		}
	}
	return hasCopies, err
}

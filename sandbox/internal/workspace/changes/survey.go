package changes

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	"golang.org/x/sys/unix"

	"box/receipt"
	"box/sandbox/internal/workspace/layers"
	"box/sandbox/internal/workspace/stamp"
	"box/sandbox/internal/workspace/tree"
	"box/sandbox/internal/workspace/watch"
)

// Survey lists what changed in overlays that stay mounted, from one look to the
// next. Unlike a Scan it stores nothing, and it reads only the paths that were written.
type Survey struct {
	Protection *Protection
	// List takes what the looks find.
	List *List

	// last has what each upper layer held at the last look, by Overlay.Host.
	last map[string]*lastSeen
	Overlay
	layer *Layer
}

// lastSeen has a zero version for a path that the upper layer deleted.
type lastSeen struct {
	version
	children map[string]*lastSeen
}

// version changes whenever a file does; the command cannot set a ctime.
type version struct {
	mode         uint32
	inode        uint64
	size         int64
	ctime, mtime unix.Timespec
}

func versionOf(e *tree.Entry) version {
	switch {
	case e == nil:
		return version{}
	case e.IsDir():
		return version{mode: e.Mode}
	}
	return version{e.Mode, e.Ino, e.Size, e.Ctim, e.Mtim}
}

// Overlay is an upper layer, and the folders below it down to the host's.
type Overlay struct {
	Host, Upper string
	Frozen      []string
	// Written is where it may have changed since the last look.
	Written *watch.Dirty
	// IsCopy reports a path that is not to be listed, such as a file that box itself copied from the host. It may be nil.
	IsCopy func(at string) bool

	// direct is set for a Snapshot, which has no layer but Host. It is asked whether to look at each entry.
	direct func(*tree.Entry) bool
}

// Look lists what changed in an overlay since the last look at it.
func (s *Survey) Look(o Overlay) error {
	if o.Written == nil {
		return nil
	}
	s.Overlay, s.layer = o, newLayer(s.Protection.plan, o.Host)
	folders := []string{o.Host}
	if o.direct == nil {
		folders = slices.Concat([]string{o.Upper}, o.Frozen, folders)
	}
	all, err := layers.Open(folders...)
	if err != nil {
		return err
	}
	if s.last == nil {
		s.last = map[string]*lastSeen{}
	}
	s.last[o.Host] = cmp.Or(s.last[o.Host], &lastSeen{})
	return s.List.walkBelow(&surveyed{Survey: s, at: ".", seen: s.last[o.Host], upper: all[0], lower: all[1:], written: o.Written, opaque: o.direct != nil})
}

// surveyed is a Survey's pair. Its old side is what the last look saw, or else what the lower layers have.
type surveyed struct {
	*Survey
	parent   *surveyed
	at, name string
	current  *tree.Entry
	below    layers.Found
	// seen is the path's record, which finish brings up to date. With isNew, no look has had one.
	seen  *lastSeen
	isNew bool

	// upper and lower are open while the walk is in the folder. With opaque, the upper one hides the lower entries.
	upper   *tree.Dir
	lower   layers.Stack
	opaque  bool
	written *watch.Dirty
}

func (p *surveyed) sides() (oldMode uint32, current *tree.Entry) {
	if p.isNew {
		return versionOf(p.below.Entry()).mode, p.current
	}
	return p.seen.mode, p.current
}

func (p *surveyed) differs() bool {
	if !p.isNew {
		return p.seen.version != versionOf(p.current)
	}
	// Opening a file for writing also copies it into the upper layer, so the content has to tell.
	old := stamp.Of(p.below.Top)
	if !old.HasContent() {
		return old.Mode != p.current.Mode
	}
	return !old.LooksLike(p.current) || p.current.Nlink > 1 || !stamp.Equal(p.below.Top, p.current, p.List.Stop)
}

func (p *surveyed) enter() (names []string, err error) {
	if p.parent != nil {
		var upperErr, lowerErr error
		p.upper, upperErr = p.current.Enter()
		p.lower, lowerErr = p.below.Enter()
		if err := p.unlessClosed(errors.Join(upperErr, lowerErr)); err != nil {
			return nil, err
		}
		p.opaque = p.parent.opaque || !p.current.IsDir() || layers.IsOpaque(p.current)
	}
	if p.seen.children == nil {
		p.seen.children = map[string]*lastSeen{}
	}
	if p.upper == nil {
		p.written = watch.Everything()
	}
	if !p.written.All() {
		return p.written.Names(), nil
	}
	folders := layers.Stack{p.upper}
	if p.opaque {
		folders = append(folders, p.lower...)
	}
	names, err = folders.Names()
	return slices.AppendSeq(names, maps.Keys(p.seen.children)), p.unlessClosed(err)
}

func (p *surveyed) leave() {
	p.upper.Close()
	p.lower.Close()
}

// unlessClosed lets direct mode pass over other users' folders, which the command cannot enter either.
func (s *Survey) unlessClosed(err error) error {
	if s.direct != nil && errors.Is(err, unix.EACCES) {
		return nil
	}
	return err
}

func (p *surveyed) child(name string) (pair, error) {
	seen := p.seen.children[name]
	e, err := p.upper.Lookup(name)
	if err = p.unlessClosed(err); err != nil || e != nil && p.direct != nil && !p.direct(e) {
		return nil, err
	}
	if seen != nil && e != nil && !e.IsDir() && seen.version == versionOf(e) {
		return nil, nil
	}
	below, err := p.lower.Lookup(name)
	switch {
	case err != nil:
		return nil, err
	case p.direct == nil && layers.IsWhiteout(e):
		e = nil
	case e == nil && !p.opaque && below.Exists():
		// Box has dropped an unchanged copy from the upper layer, so the lower file shows again.
		delete(p.seen.children, name)
		return nil, nil
	}
	return &surveyed{
		Survey: p.Survey, parent: p, at: tree.Join(p.at, name), name: name, current: e, below: below,
		seen: cmp.Or(seen, &lastSeen{}), isNew: seen == nil, written: p.written.Below(name),
	}, nil
}

func (p *surveyed) finish(kind receipt.Kind) error {
	if kind != "" && (p.IsCopy == nil || !p.IsCopy(p.at)) {
		shown := p.layer.Shown(p.at)
		p.List.add(kind, p, shown, p.Protection.Covers(shown), nil)
	}
	if p.current == nil && !p.below.Exists() {
		delete(p.parent.seen.children, p.name)
	} else {
		p.seen.version, p.parent.seen.children[p.name] = versionOf(p.current), p.seen
	}
	return nil
}

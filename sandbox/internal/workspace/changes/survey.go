package changes

import (
	"bytes"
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

// Survey tells what changed in overlays that stay mounted, from one look to the
// next. Unlike a Scan it only reads, and it looks only where it is told to.
type Survey struct {
	Protection *Protection
	// List takes what the looks find.
	List *List

	// last holds what each upper layer had, or took away.
	last map[string]*surveyed
	Overlay
	layer *Layer
}

// surveyed has a zero version for a path that was deleted.
type surveyed struct {
	version
	children map[string]*surveyed
}

// Overlay is an upper layer, and the folders below it down to the host's.
type Overlay struct {
	Host, Upper string
	Frozen      []string
	// Written is where it may have changed since the last look.
	Written *watch.Dirty
	// IsCopy reports a file that is no change, whatever it looks like. It may be nil.
	IsCopy func(at string) bool
}

// Look lists what changed in an overlay since the last look at it.
func (s *Survey) Look(o Overlay) error {
	if o.Written == nil {
		return nil
	}
	s.Overlay, s.layer = o, newLayer(s.Protection.plan, o.Host)
	all, err := layers.Open(slices.Concat([]string{o.Upper}, o.Frozen, []string{o.Host})...)
	if err != nil {
		return err
	}
	defer all.Close()
	if s.last == nil {
		s.last = map[string]*surveyed{}
	}
	if s.last[o.Host] == nil {
		s.last[o.Host] = &surveyed{}
	}
	return s.folder(place{at: ".", upper: all[0], lower: all[1:], last: s.last[o.Host]}, o.Written)
}

// place is an upper folder, which may be nil, and those below it.
type place struct {
	at    string
	upper *tree.Dir
	lower layers.Stack
	last  *surveyed
	// replaces is true if the lower entries are gone unless the upper folder has them.
	replaces bool
}

func (s *Survey) folder(p place, written *watch.Dirty) (err error) {
	names := written.Names()
	if written.All() {
		names, err = p.upper.Names()
		if p.replaces && err == nil {
			var hidden []string
			hidden, err = p.lower.Names()
			names = append(names, hidden...)
		}
		names = slices.AppendSeq(names, maps.Keys(p.last.children))
		slices.Sort(names)
	}
	if p.last.children == nil {
		p.last.children = map[string]*surveyed{}
	}
	for _, name := range slices.Compact(names) {
		if err == nil {
			err = s.entry(p, name, written.Below(name))
		}
	}
	return err
}

func (s *Survey) entry(p place, name string, written *watch.Dirty) error {
	at, was := tree.Join(p.at, name), p.last.children[name]
	e, err := p.upper.Lookup(name)
	if err != nil || was != nil && e != nil && !e.IsDir() && was.version == versionOf(e) {
		return err
	}
	old, err := p.lower.Lookup(name)
	if layers.IsWhiteout(e) {
		e = nil
	} else if e == nil && !p.replaces && old.Exists() {
		// Box has let go of a copy, and what lies below shows again.
		delete(p.last.children, name)
		return err
	}
	is, before := &surveyed{}, uint32(0)
	if was != nil {
		before, is.children = was.mode, was.children
	} else if old.Exists() {
		before = old.Top.Mode
	}
	listedBefore := s.List.Total
	if err == nil && (e.IsDir() || before&unix.S_IFMT == unix.S_IFDIR) {
		err = s.enter(place{at: at, last: is, replaces: p.replaces || !e.IsDir() || layers.IsOpaque(e)}, e, old, written)
	}
	if e != nil {
		is.version = versionOf(e)
	}
	if p.last.children[name] = is; e == nil && !old.Exists() {
		delete(p.last.children, name)
	}
	unchanged := was != nil && was.version == is.version || was == nil && e != nil && old.Exists() && !s.differ(old.Top, e)
	// A folder is listed only if nothing in it is.
	if !unchanged && (s.List.Total == listedBefore || e != nil && before != 0 || e != nil && !e.IsDir()) {
		s.list(at, before, e)
	}
	return err
}

func (s *Survey) enter(p place, e *tree.Entry, old layers.Found, written *watch.Dirty) error {
	var upperErr, lowerErr error
	p.upper, upperErr = e.Enter()
	defer p.upper.Close()
	p.lower, lowerErr = old.Enter()
	defer p.lower.Close()
	if err := errors.Join(upperErr, lowerErr); err != nil {
		return err
	}
	if p.upper == nil {
		written = watch.Everything()
	}
	return s.folder(p, written)
}

// list takes the mode that the path had, or 0.
func (s *Survey) list(at string, before uint32, e *tree.Entry) {
	shown := s.layer.Shown(at)
	switch {
	case before == 0 && e == nil || s.IsCopy != nil && s.IsCopy(at):
	case e == nil:
		s.List.addDeleted(shown, before, s.Protection.Covers(shown))
	default:
		listed, kind := *e, receipt.Modified
		if listed.Path = shown; before == 0 {
			kind = receipt.Added
		}
		s.List.add(kind, &listed, s.Protection.Covers(shown), nil)
	}
}

// differ is Scan.differs for what the lower layers have now.
func (s *Survey) differ(old, current *tree.Entry) bool {
	switch was := stamp.Of(old); {
	case !was.HasContent():
		return old.Mode != current.Mode
	case !was.LooksLike(current) || current.Nlink > 1:
		return true
	}
	sum := stamp.Sum(old, s.List.Stop)
	return sum == nil || !bytes.Equal(sum, stamp.Sum(current, s.List.Stop))
}

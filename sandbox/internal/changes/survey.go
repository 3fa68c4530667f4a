package changes

import (
	"errors"
	"maps"
	"path"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"box/receipt"
	"box/sandbox/internal/layers"
	"box/sandbox/internal/tree"
)

// Survey tells what changed in overlays that stay mounted, from one look to the
// next. Unlike a Scan it only reads, and it costs a walk of the upper layers.
type Survey struct {
	Protection *Protection

	// last and next hold what the upper layers have, or take away, by path.
	last, next map[string]surveyed
	list       *List
	layer      *Layer
}

// surveyed has a zero stamp for a path that was deleted.
type surveyed struct {
	stamp
	// below is the mode of what the lower layers have there, or 0.
	below uint32
}

// Overlay is an upper layer, and the folders below it down to the host's.
type Overlay struct {
	Host, Upper string
	Frozen      []string
}

// Look lists what changed since the last look.
func (s *Survey) Look(overlays []Overlay) (*List, error) {
	s.list, s.next = &List{}, make(map[string]surveyed, len(s.last))
	var err error
	for _, o := range overlays {
		err = errors.Join(err, s.lookAt(o))
	}
	if err != nil {
		return s.list, err
	}
	gone := map[string]uint32{}
	for at, was := range s.last {
		if _, still := s.next[at]; !still && was.mode != 0 {
			gone[at] = was.mode
		}
	}
	for at, is := range s.next {
		if was, seen := s.last[at]; is.mode == 0 && (!seen || was.mode != 0) {
			gone[at] = is.below
		}
	}
	s.listDeleted(gone)
	s.last = s.next
	return s.list, nil
}

// listDeleted lists a folder only if nothing in it is.
func (s *Survey) listDeleted(gone map[string]uint32) {
	paths := slices.Sorted(maps.Keys(gone))
	for _, at := range paths {
		delete(gone, path.Dir(at))
	}
	for _, at := range paths {
		if mode, listed := gone[at]; listed {
			s.list.add(receipt.Deleted, &tree.Entry{Path: at, Stat_t: unix.Stat_t{Mode: mode}}, s.Protection.covers(at))
		}
	}
}

func (s *Survey) lookAt(o Overlay) error {
	prefix, err := filepath.Rel(s.Protection.view.Workspace, o.Host)
	if err != nil {
		return err
	}
	s.layer = &Layer{Host: o.Host, Prefix: prefix}
	all, err := layers.Open(slices.Concat([]string{o.Upper}, o.Frozen, []string{o.Host})...)
	if err != nil {
		return err
	}
	defer all.Close()
	return s.folder(all[0], all[1:], false)
}

// folder compares an upper folder, which may be nil, with those below it.
func (s *Survey) folder(upper *tree.Dir, lower layers.Stack, replaces bool) error {
	names, err := upper.Names()
	if replaces && err == nil {
		var hidden []string
		hidden, err = lower.Names()
		names = slices.Compact(slices.Sorted(slices.Values(append(names, hidden...))))
	}
	for _, name := range names {
		if err == nil {
			err = s.entry(upper, lower, name, replaces)
		}
	}
	return err
}

func (s *Survey) entry(upper *tree.Dir, lower layers.Stack, name string, replaces bool) error {
	e, err := upper.Lookup(name)
	if layers.IsWhiteout(e) {
		e = nil
	}
	if e != nil && !e.IsDir() {
		if was := s.last[s.layer.Shown(e.Path)]; was.stamp == stampOf(e) && was.below&unix.S_IFMT != unix.S_IFDIR {
			s.next[s.layer.Shown(e.Path)] = was
			return nil
		}
	}
	old, lowerErr := lower.Lookup(name)
	if err = errors.Join(err, lowerErr); err != nil || e == nil && !old.Exists() {
		return err
	}
	listedBefore := s.list.Total
	if e.IsDir() || old.Top.IsDir() {
		inside, insideErr := e.Enter()
		below, belowErr := old.Enter()
		if err = errors.Join(insideErr, belowErr); err == nil {
			err = s.folder(inside, below, replaces || !e.IsDir() || layers.IsOpaque(e))
		}
		inside.Close()
		below.Close()
	}
	s.note(e, old, s.list.Total > listedBefore)
	return err
}

func (s *Survey) note(e *tree.Entry, old layers.Found, listedBelow bool) {
	at := s.layer.Shown(either(e, old.Top).Path)
	var is surveyed
	if old.Exists() {
		is.below = old.Top.Mode
	}
	if e != nil {
		is.stamp = stampOf(e)
	}
	s.next[at] = is
	was, seen := s.last[at]
	kind := receipt.Modified
	switch {
	case e == nil || seen && was.stamp == is.stamp || !seen && old.Exists() && !differ(old.Top, e):
		return
	case seen && was.mode == 0 || !seen && !old.Exists():
		if kind = receipt.Added; e.IsDir() && listedBelow {
			return
		}
	}
	listed := *e
	listed.Path = at
	s.list.add(kind, &listed, s.Protection.covers(at))
}

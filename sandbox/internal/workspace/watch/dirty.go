package watch

import (
	"maps"
	"slices"
	"strings"
)

// Dirty is the part of a tree that has to be looked at again. A nil Dirty is none of it.
type Dirty struct {
	all   bool
	below map[string]*Dirty
}

// Everything returns a Dirty that covers the whole tree.
func Everything() *Dirty { return &Dirty{all: true} }

// Mark adds a path, and with all whatever is below it. It returns d, or a new Dirty for nil.
func (d *Dirty) Mark(at string, all bool) *Dirty {
	if d == nil {
		d = &Dirty{}
	}
	marked := d
	for name := range strings.SplitSeq(at, "/") {
		if marked.all || name == "." {
			break
		}
		if marked.below == nil {
			marked.below = map[string]*Dirty{}
		}
		if marked.below[name] == nil {
			marked.below[name] = &Dirty{}
		}
		marked = marked.below[name]
	}
	if all {
		marked.all, marked.below = true, nil
	}
	return d
}

// All reports whether every entry of the folder is dirty.
func (d *Dirty) All() bool { return d != nil && d.all }

// Names lists the dirty entries, sorted, unless All is true.
func (d *Dirty) Names() []string {
	if d == nil {
		return nil
	}
	return slices.Sorted(maps.Keys(d.below))
}

// Below returns the part in one entry.
func (d *Dirty) Below(name string) *Dirty {
	if d == nil || d.all {
		return d
	}
	return d.below[name]
}

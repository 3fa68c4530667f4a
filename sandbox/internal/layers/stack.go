// Package layers reads and merges the layers of an overlay, without mounting them.
package layers

import (
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/tree"
)

const opaqueMark = "user.overlay.opaque"

// IsWhiteout reports whether an entry is the overlay's mark of a deletion, the
// only kind of device that a jail can make.
func IsWhiteout(e *tree.Entry) bool { return e != nil && e.Type() == unix.S_IFCHR }

// IsOpaque reports whether a folder hides those of its name below it.
func IsOpaque(e *tree.Entry) bool {
	var mark [1]byte
	n, _ := unix.Lgetxattr(e.Link(), opaqueMark, mark[:])
	return n == 1 && mark[0] == 'y'
}

// Stack is one folder in each of the layers that have it, the newest first.
type Stack []*tree.Dir

// Open opens the tops of some layers.
func Open(folders ...string) (Stack, error) {
	var s Stack
	for _, folder := range folders {
		dir, err := tree.Open(folder)
		if err != nil {
			s.Close()
			return nil, err
		}
		s = append(s, dir)
	}
	return s, nil
}

// Close releases the folders.
func (s Stack) Close() {
	for _, dir := range s {
		dir.Close()
	}
}

// Names lists the names in any layer, deleted ones too. It works once.
func (s Stack) Names() ([]string, error) {
	var all []string
	for _, dir := range s {
		names, err := dir.Names()
		if err != nil {
			return nil, err
		}
		all = append(all, names...)
	}
	slices.Sort(all)
	return slices.Compact(all), nil
}

// Found is what a stack has under a name.
type Found struct {
	// Top is the newest entry, which may be a whiteout, or nil.
	Top *tree.Entry
	// Opaque is true for a folder that hides whatever is below the stack.
	Opaque  bool
	folders []*tree.Entry
}

// Exists reports whether an overlay would show anything.
func (f Found) Exists() bool { return f.Top != nil && !IsWhiteout(f.Top) }

// Lookup finds a name as an overlay would.
func (s Stack) Lookup(name string) (f Found, err error) {
	for _, dir := range s {
		e, err := dir.Lookup(name)
		if err != nil {
			return f, err
		}
		if e == nil {
			continue
		}
		if f.Top == nil {
			f.Top = e
		}
		if e.IsDir() {
			f.folders = append(f.folders, e)
		}
		if f.Opaque = !e.IsDir() || IsOpaque(e); f.Opaque {
			break
		}
	}
	return f, nil
}

// Enter opens a folder in all its layers. Anything else gives an empty stack.
func (f Found) Enter() (s Stack, err error) {
	for _, e := range f.folders {
		dir, enterErr := e.Enter()
		if err = errors.Join(err, enterErr); dir != nil {
			s = append(s, dir)
		}
	}
	return s, err
}

// Package layers reads and merges the layers of an overlay, without mounting them.
package layers

import (
	"errors"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/workspace/tree"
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

// IsCopy reports whether the overlay made a file by copying one from below.
func IsCopy(e *tree.Entry) bool {
	_, err := unix.Lgetxattr(e.Link(), "user.overlay.origin", nil)
	return err == nil
}

// Unmark removes the overlay's extended attributes from an entry. It reports whether that is a folder whose files may have some.
func Unmark(e *tree.Entry) (hasCopies bool, err error) {
	for _, name := range e.Xattrs() {
		if mark, ok := strings.CutPrefix(name, "user.overlay."); ok {
			hasCopies, err = hasCopies || mark == "impure", errors.Join(err, unix.Lremovexattr(e.Link(), name))
		}
	}
	return hasCopies, err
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

// Names lists the names in any layer, deleted ones too.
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
	// Opaque is true if it hides whatever is below the stack. Only a folder without the opaque attribute does not.
	Opaque  bool
	folders []*tree.Entry
}

// Exists reports whether an overlay would show anything.
func (f Found) Exists() bool { return f.Top != nil && !IsWhiteout(f.Top) }

// Entry returns what an overlay would show, or nil.
func (f Found) Entry() *tree.Entry {
	if !f.Exists() {
		return nil
	}
	return f.Top
}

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

// Get is Lookup for a caller to whom an error means that nothing more is there.
func (s Stack) Get(name string) Found {
	found, _ := s.Lookup(name)
	return found
}

// Enter opens a folder in all its layers. Anything else gives an empty stack.
func (f Found) Enter() (s Stack, err error) {
	for _, e := range f.folders {
		dir, err := e.Enter()
		if err != nil {
			s.Close()
			return nil, err
		} else if dir != nil {
			s = append(s, dir)
		}
	}
	return s, nil
}

// Descend opens the folder at a path in all the layers that have it. With
// opaque, it or something on the way hides whatever is below the stack.
func (s Stack) Descend(folder string) (inside Stack, opaque bool, err error) {
	for i, name := range strings.Split(folder, "/") {
		found, lookupErr := s.Lookup(name)
		inside, err = found.Enter()
		if i > 0 {
			s.Close()
		}
		if err = errors.Join(err, lookupErr); err != nil {
			inside.Close()
			return nil, false, err
		}
		s, opaque = inside, opaque || found.Opaque
	}
	return inside, opaque, nil
}

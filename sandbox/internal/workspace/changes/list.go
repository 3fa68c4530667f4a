// Package changes finds what a command did to the workspace. One walk, in list.go, decides what counts as a change.
// A Scan feeds it an overlay's layers and their baselines, to store the changes. A Survey, and direct
// mode's Snapshot, feed it what they saw at their last look, and only list.
package changes

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"box/receipt"
	"box/sandbox/internal/workspace/tree"
)

// maxHoleBytes bounds the holes that a list reads. A sparse file of any size
// costs the command nothing, and would cost box hours to hash.
const maxHoleBytes = 1 << 30

// List is the receipt's part of the changes. Protected paths come first when
// not all fit, so that a flood of files cannot push one out of sight.
type List struct {
	Total int
	// Stop, once it returns true, leaves the remaining files without a hash. It may be nil.
	Stop func() bool
	// OnlyTotal counts the changes, and lists none.
	OnlyTotal bool

	ordinary, protected []receipt.File
	holeBytes           int64
	hashes              map[[2]uint64][]byte
}

// Files returns the listed changes, by path.
func (l *List) Files() []receipt.File {
	files := slices.Concat(l.protected, l.ordinary)
	files = files[:min(len(files), receipt.MaxListed)]
	slices.SortStableFunc(files, func(a, b receipt.File) int { return cmp.Compare(a.Path, b.Path) })
	return files
}

// A pair is one path, as it was before and as it is now.
type pair interface {
	// sides returns 0 and nil where there is nothing at the path.
	sides() (oldMode uint32, current *tree.Entry)
	// differs is asked only if both sides exist.
	differs() bool
	// enter opens a path that is a folder on either side, and returns the names to compare in it. leave follows even an error.
	enter() (names []string, err error)
	leave()
	// child returns nil for a name that needs no comparing.
	child(name string) (pair, error)
	// finish is told the verdict, which is "" for no change, and adds a change to the List.
	finish(kind receipt.Kind) error
}

// walk classifies a path, after all that is below it. A folder that was added or deleted is a change only if nothing in it is.
func (l *List) walk(p pair) error {
	oldMode, current := p.sides()
	listedBefore := l.Total
	if oldMode&unix.S_IFMT == unix.S_IFDIR || current.IsDir() {
		if err := l.walkBelow(p); err != nil {
			return err
		}
	}
	var kind receipt.Kind
	switch existed, exists := oldMode != 0, current != nil; {
	case existed && exists && p.differs():
		kind = receipt.Modified
	case existed == exists || l.Total > listedBefore:
	case exists:
		kind = receipt.Added
	default:
		kind = receipt.Deleted
	}
	return p.finish(kind)
}

func (l *List) walkBelow(p pair) error {
	names, err := p.enter()
	defer p.leave()
	if err != nil {
		return err
	}
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		child, err := p.child(name)
		if child != nil {
			err = l.walk(child)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// add lists a change. at is from the workspace, and digest is the file's tree.Digest, or nil if that has not been read.
func (l *List) add(kind receipt.Kind, p pair, at string, protected bool, digest []byte) {
	l.Total++
	list := &l.ordinary
	if protected {
		list = &l.protected
	}
	if len(*list) == receipt.MaxListed || l.OnlyTotal {
		return
	}
	mode, e := p.sides()
	if e != nil {
		mode = e.Mode
	}
	file := receipt.File{Path: at, Kind: kind, Type: cmp.Or(typeNames[mode&unix.S_IFMT], "other"), Protected: protected}
	if !utf8.ValidString(at) {
		file.PathBase64 = []byte(at)
	}
	if e.IsFile() {
		// The digest of a file with a block of zeros, or of git's index, is not the file's SHA-256.
		if file.Bytes = new(e.Size); len(digest) != sha256.Size || e.Name == "index" {
			digest = l.hash(e)
		}
		if digest != nil {
			file.SHA256 = new(hex.EncodeToString(digest))
		}
	}
	*list = append(*list, file)
}

var typeNames = map[uint32]string{unix.S_IFREG: "file", unix.S_IFLNK: "symlink", unix.S_IFDIR: "directory"}

// hash returns nil if the file cannot be read, or has more holes than maxHoleBytes still allows.
func (l *List) hash(e *tree.Entry) []byte {
	id := [2]uint64{e.Dev, e.Ino}
	if known, ok := l.hashes[id]; ok {
		return known
	}
	holes := max(0, e.Size-e.Allocated())
	if holes > maxHoleBytes-l.holeBytes {
		return nil
	}
	l.holeBytes += holes
	if l.hashes == nil {
		l.hashes = map[[2]uint64][]byte{}
	}
	l.hashes[id] = e.SHA256(l.Stop)
	return l.hashes[id]
}

// Package changes finds what a command did to the workspace.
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
	// Stop, once it says so, leaves the rest of the files without a hash. It may be nil.
	Stop func() bool
	// OnlyTotal lists no file.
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

// add takes the file's tree.Digest, or nil if that has not been read.
func (l *List) add(kind receipt.Kind, e *tree.Entry, protected bool, digest []byte) {
	l.Total++
	list := &l.ordinary
	if protected {
		list = &l.protected
	}
	if len(*list) == receipt.MaxListed || l.OnlyTotal {
		return
	}
	file := receipt.File{Path: e.Path, Kind: kind, Type: typeName(e.Type()), Protected: protected}
	if !utf8.ValidString(e.Path) {
		file.PathBase64 = []byte(e.Path)
	}
	if kind != receipt.Deleted && e.IsFile() {
		if file.Bytes = new(e.Size); len(digest) != sha256.Size || e.Name == "index" {
			digest = l.hash(e)
		}
		if digest != nil {
			file.SHA256 = new(hex.EncodeToString(digest))
		}
	}
	*list = append(*list, file)
}

func (l *List) addDeleted(at string, mode uint32, protected bool) {
	l.add(receipt.Deleted, &tree.Entry{Path: at, Stat_t: unix.Stat_t{Mode: mode}}, protected, nil)
}

func typeName(fileType uint32) string {
	switch fileType {
	case unix.S_IFREG:
		return "file"
	case unix.S_IFLNK:
		return "symlink"
	case unix.S_IFDIR:
		return "directory"
	}
	return "other"
}

// hash returns nil for a file that it cannot or will not read.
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

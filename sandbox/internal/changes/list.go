// Package changes finds what a command did to the workspace.
package changes

import (
	"cmp"
	"encoding/hex"
	"slices"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"box/receipt"
	"box/sandbox/internal/tree"
)

// maxHoleBytes bounds the holes that a list reads. A sparse file of any size
// costs the command nothing, and would cost box hours to hash.
const maxHoleBytes = 1 << 30

// List is the receipt's part of the changes. Protected paths come first when
// not all fit, so that a flood of files cannot push one out of sight.
type List struct {
	Total int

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

// add returns the file's hash, if it was listed with one.
func (l *List) add(kind receipt.Kind, e *tree.Entry, protected bool) (hash []byte) {
	l.Total++
	list := &l.ordinary
	if protected {
		list = &l.protected
	}
	if len(*list) == receipt.MaxListed {
		return nil
	}
	file := receipt.File{Path: e.Path, Kind: kind, Type: typeName(e.Type()), Protected: protected}
	if !utf8.ValidString(e.Path) {
		file.PathBase64 = []byte(e.Path)
	}
	if kind != receipt.Deleted && e.Type() == unix.S_IFREG {
		file.Bytes, hash = new(e.Size), l.hash(e)
	}
	if hash != nil {
		file.SHA256 = new(hex.EncodeToString(hash))
	}
	*list = append(*list, file)
	return hash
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
	l.hashes[id] = digest(e)
	return l.hashes[id]
}

// Package changes finds what a command did to the workspace.
package changes

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"io"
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
	hashes              map[[2]uint64]*string
}

// Files returns the listed changes, by path.
func (l *List) Files() []receipt.File {
	files := slices.Concat(l.protected, l.ordinary)
	files = files[:min(len(files), receipt.MaxListed)]
	slices.SortStableFunc(files, func(a, b receipt.File) int { return cmp.Compare(a.Path, b.Path) })
	return files
}

func (l *List) add(kind receipt.Kind, e *tree.Entry, protected bool) {
	l.Total++
	list := &l.ordinary
	if protected {
		list = &l.protected
	}
	if len(*list) == receipt.MaxListed {
		return
	}
	file := receipt.File{Path: e.Path, Kind: kind, Type: typeName(e.Type()), Protected: protected}
	if !utf8.ValidString(e.Path) {
		file.PathBase64 = []byte(e.Path)
	}
	if kind != receipt.Deleted && e.Type() == unix.S_IFREG {
		file.Bytes, file.SHA256 = new(e.Size), l.hash(e)
	}
	*list = append(*list, file)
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
func (l *List) hash(e *tree.Entry) *string {
	id := [2]uint64{e.Dev, e.Ino}
	if known, ok := l.hashes[id]; ok {
		return known
	}
	holes := max(0, e.Size-e.Allocated())
	if holes > maxHoleBytes-l.holeBytes {
		return nil
	}
	l.holeBytes += holes
	sum, err := digest(e)
	if err != nil {
		return nil
	}
	if l.hashes == nil {
		l.hashes = map[[2]uint64]*string{}
	}
	l.hashes[id] = &sum
	return &sum
}

func digest(e *tree.Entry) (string, error) {
	file, err := e.Open()
	if err != nil {
		return "", err
	}
	defer file.Close()
	hash := sha256.New()
	_, err = io.Copy(hash, io.LimitReader(file, e.Size))
	return hex.EncodeToString(hash.Sum(nil)), err
}

// Package stamp records what a file was, and tells whether it still is.
package stamp

import (
	"bytes"
	"crypto/sha256"
	"time"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/workspace/git"
	"box/sandbox/internal/workspace/tree"
)

// Stamp is a file's attributes and the digest of its content. A nil Stamp says
// that nothing was there. It is stored as gob, by field name.
type Stamp struct {
	Mode, UID, GID     uint32
	Size, Mtime, Ctime int64
	// Inode is 0 if it is not known.
	Inode, Links uint64
	// Hash is from Sum, or nil if the content was not read.
	Hash []byte
}

// Of stamps an entry without reading its content. It returns nil for a nil entry.
func Of(e *tree.Entry) *Stamp {
	if e == nil {
		return nil
	}
	return &Stamp{
		Mode: e.Mode, UID: e.Uid, GID: e.Gid, Size: e.Size, Mtime: e.Mtim.Nano(), Ctime: e.Ctim.Nano(),
		Inode: e.Ino, Links: uint64(e.Nlink), //nolint:unconvert // it is narrower on arm64
	}
}

// Type returns the S_IF* bits of the mode, or 0 for a nil Stamp.
func (s *Stamp) Type() uint32 {
	if s == nil {
		return 0
	}
	return s.Mode & unix.S_IFMT
}

// IsDir is false for a nil Stamp.
func (s *Stamp) IsDir() bool { return s.Type() == unix.S_IFDIR }

// IsFile reports a regular file. It is false for a nil Stamp.
func (s *Stamp) IsFile() bool { return s.Type() == unix.S_IFREG }

// HasContent is true for a regular file or a link.
func (s *Stamp) HasContent() bool { return s.IsFile() || s.Type() == unix.S_IFLNK }

// LooksLike compares the mode, the size and the modification time, which a copy or a move keeps.
func (s *Stamp) LooksLike(e *tree.Entry) bool {
	if s == nil || e == nil {
		return s == nil && e == nil
	}
	// A filesystem may keep only whole seconds.
	sameTime := s.Mtime == e.Mtim.Nano() || e.Mtim.Nsec == 0 && e.Ctim.Nsec == 0 && s.Mtime/int64(time.Second) == e.Mtim.Sec
	return s.Mode == e.Mode && s.Size == e.Size && sameTime
}

// Untouched reports whether e is the same inode, with the same attributes and change time.
func (s *Stamp) Untouched(e *tree.Entry) bool {
	return s.LooksLike(e) && (s == nil || s.Ctime == e.Ctim.Nano() && s.Inode == e.Ino)
}

// Matches reports whether e has the stamped mode and content. Without a Hash it goes by the attributes.
// moved leaves out the change time and the inode, which box changes when it moves a file.
func (s *Stamp) Matches(e *tree.Entry, moved bool, stop func() bool) bool {
	switch {
	case s == nil || e == nil || s.Mode != e.Mode:
		return s == nil && e == nil
	case !s.HasContent():
		return true
	case s.Hash == nil:
		return s.LooksLike(e) && (moved || s.Ctime == e.Ctim.Nano() && (s.Inode == 0 || s.Inode == e.Ino))
	}
	return s.SameContent(e, stop)
}

// SameContent reports whether e has the stamped content. It is false for a Stamp without a Hash.
func (s *Stamp) SameContent(e *tree.Entry, stop func() bool) bool {
	if s == nil || e == nil || s.Hash == nil || s.Type() != e.Type() || s.Size != e.Size && e.Name != indexName {
		return false
	}
	sum := Sum(e, stop)
	// Format 1 had no Inode, hashed the zeros too, and left out a split index's shared part.
	if s.Inode == 0 && !bytes.Equal(s.Hash, sum) {
		if index := readIndex(e); index != nil {
			sum = index.OwnDigest()
		} else if len(sum) > sha256.Size {
			sum = e.SHA256(stop)
		}
	}
	return bytes.Equal(s.Hash, sum)
}

// Equal reports whether two entries have the same content. It is false if either cannot be read.
func Equal(a, b *tree.Entry, stop func() bool) bool {
	if a.Size != b.Size {
		return false
	}
	sum := Sum(a, stop)
	return sum != nil && bytes.Equal(sum, Sum(b, stop))
}

const indexName = "index"

func readIndex(e *tree.Entry) *git.Index {
	if e.Name != indexName || !e.IsFile() || e.Size > e.Allocated()+1<<20 {
		return nil
	}
	data, _ := e.Read(git.MaxIndex) // what is cut short does not parse
	return git.ParseIndex(data)
}

// Sum identifies a file's content, a link's text, or what a git index stages. It
// is nil if there is nothing to read, or if stop, which may be nil, says so.
func Sum(e *tree.Entry, stop func() bool) []byte {
	if index := readIndex(e); index != nil {
		return index.Digest()
	}
	if e.Type() != unix.S_IFLNK {
		return e.Digest(stop)
	}
	text, err := e.Readlink()
	if err != nil {
		return nil
	}
	return tree.Digest([]byte(text))
}

// SumOf is Sum for an entry that has been read.
func SumOf(e *tree.Entry, data []byte) []byte {
	if e.Name == indexName && e.IsFile() {
		if index := git.ParseIndex(data); index != nil {
			return index.Digest()
		}
	}
	return tree.Digest(data)
}

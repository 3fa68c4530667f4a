package git

import (
	"bytes"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/binary"
	"slices"
)

// MaxIndex bounds the index files that box reads.
const MaxIndex = maxLargeFile

// The layout of an index, from gitformat-index(5).
const (
	indexHeader   = 12
	entryMode     = 24
	entryID       = 40
	flagUnchanged = 0x80 // in the first byte of the flags
	flagExtended  = 0x40
)

// Index is git's staging area.
type Index struct {
	data    []byte
	idSize  int
	entries []indexEntry
}

type indexEntry struct {
	name string
	// start is the entry's offset, and nameAt that of its name.
	start, nameAt int
}

// ParseIndex returns nil for anything but an index of version 2, 3 or 4.
func ParseIndex(data []byte) *Index {
	if len(data) < indexHeader || string(data[:4]) != "DIRC" {
		return nil
	}
	version := binary.BigEndian.Uint32(data[4:])
	// Only the repository's configuration says which hash it has.
	for _, idSize := range []int{sha1.Size, sha256.Size} {
		if index := (&Index{data: data, idSize: idSize}); version >= 2 && version <= 4 && index.parseEntries(version) {
			return index
		}
	}
	return nil
}

func (x *Index) parseEntries(version uint32) bool {
	end := len(x.data) - x.idSize
	at, name, nameBytes := indexHeader, "", 0
	for range binary.BigEndian.Uint32(x.data[8:]) {
		flags := at + entryID + x.idSize
		nameAt := flags + 2
		if nameAt < end && x.data[flags]&flagExtended != 0 {
			nameAt += 2
		}
		textAt, drop := nameAt, len(name)
		if version == 4 && nameAt < end {
			drop, textAt = readOffset(x.data[:end], nameAt)
		}
		if textAt >= end || drop < 0 || drop > len(name) {
			return false
		}
		length := bytes.IndexByte(x.data[textAt:end], 0)
		name = name[:len(name)-drop] + string(x.data[textAt:textAt+max(length, 0)])
		// Version 4 shares prefixes, so a small file could spell endless names.
		if nameBytes += len(name); length < 0 || nameBytes > MaxIndex || int(binary.BigEndian.Uint16(x.data[flags:])&0xfff) != min(len(name), 0xfff) {
			return false
		}
		x.entries = append(x.entries, indexEntry{name, at, nameAt})
		if version == 4 {
			at = textAt + length + 1
		} else {
			at += (textAt + length - at + 8) &^ 7
		}
	}
	return at <= end
}

// readOffset reads git's variable-width number, and returns the position after it.
func readOffset(data []byte, at int) (n, next int) {
	for i, b := range data[at:min(at+4, len(data))] {
		if n = n<<7 | int(b&0x7f); b&0x80 == 0 {
			return n, at + i + 1
		}
		n++
	}
	return -1, len(data)
}

// Digest identifies what is staged. It leaves out the file times that git
// caches, which a mere `git status` rewrites.
func (x *Index) Digest() []byte {
	hash := sha256.New()
	for _, e := range x.entries {
		hash.Write(x.data[e.start+entryMode : e.start+entryMode+4])
		hash.Write(x.data[e.start+entryID : e.nameAt])
		hash.Write(append([]byte(e.name), 0))
	}
	return hash.Sum(nil)
}

// AssumeUnchanged sets or clears that flag on the chosen files, and returns
// those on which it changed. Git does not look at a file that has it.
func (x *Index) AssumeUnchanged(on bool, chosen func(name string) bool) map[string]bool {
	changed := map[string]bool{}
	for _, e := range x.entries {
		if flags := &x.data[e.start+entryID+x.idSize]; (*flags&flagUnchanged != 0) != on && chosen(e.name) {
			*flags ^= flagUnchanged
			changed[e.name] = true
		}
	}
	body, checksum := x.data[:len(x.data)-x.idSize], x.data[len(x.data)-x.idSize:]
	switch {
	case len(changed) == 0 || !slices.ContainsFunc(checksum, func(b byte) bool { return b != 0 }): // index.skipHash
	case x.idSize == sha1.Size:
		*(*[sha1.Size]byte)(checksum) = sha1.Sum(body)
	default:
		*(*[sha256.Size]byte)(checksum) = sha256.Sum256(body)
	}
	return changed
}

// Bytes returns the index as a file.
func (x *Index) Bytes() []byte { return x.data }

package git

import (
	"bytes"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/binary"
	"hash"
	"slices"
	"strings"
)

// MaxIndex bounds the index files that box reads.
const MaxIndex = maxLargeFile

// The layout of an index, from gitformat-index(5).
const (
	indexHeader = 12
	entryMode   = 24
	entryID     = 40
	longestName = 0xfff // the most that the flags can hold; a longer name has this length there

	flagUnchanged = 0x80 // in the first byte of the flags
	flagExtended  = 0x40
	flagStage     = 0x30
	flagAbsent    = 0x60 // skip-worktree or intent-to-add, in the first byte of the extended flags
)

// Index is git's staging area. It drops the optional extensions, which are caches that git rebuilds.
type Index struct {
	version uint32
	idSize  int
	// entries is sorted by name and stage, unless the index is split.
	entries []indexEntry
	// link is the extension that makes it a split index, or nil.
	link []byte
}

type indexEntry struct {
	name string
	// head is all that precedes the name: the file's attributes, the object's id and the flags.
	head []byte
}

func (x *Index) flagsAt() int { return entryID + x.idSize }

// ParseIndex returns nil for anything but an index of version 2, 3 or 4 that it wholly understands.
func ParseIndex(data []byte) *Index {
	if len(data) < indexHeader || string(data[:4]) != "DIRC" {
		return nil
	}
	// Only the repository's configuration says which hash it uses, so both are tried.
	for _, idSize := range []int{sha1.Size, sha256.Size} {
		if x := (&Index{version: binary.BigEndian.Uint32(data[4:]), idSize: idSize}); x.version >= 2 && x.version <= 4 && x.parse(data) {
			return x
		}
	}
	return nil
}

func (x *Index) parse(data []byte) bool {
	end := len(data) - x.idSize
	at, name, nameBytes := indexHeader, "", 0
	for range binary.BigEndian.Uint32(data[8:]) {
		flags := at + x.flagsAt()
		nameAt := flags + 2
		if nameAt < end && data[flags]&flagExtended != 0 {
			nameAt += 2
		}
		textAt, drop := nameAt, len(name)
		if x.version == 4 && nameAt < end {
			drop, textAt = readOffset(data[:end], nameAt)
		}
		if textAt >= end || drop < 0 || drop > len(name) {
			return false
		}
		length := bytes.IndexByte(data[textAt:end], 0)
		name = name[:len(name)-drop] + string(data[textAt:textAt+max(length, 0)])
		// Version 4 shares prefixes between names, so a small file could expand to gigabytes.
		if nameBytes += len(name); length < 0 || nameBytes > MaxIndex || int(binary.BigEndian.Uint16(data[flags:])&longestName) != min(len(name), longestName) {
			return false
		}
		x.entries = append(x.entries, indexEntry{name, data[at:nameAt:nameAt]})
		if x.version == 4 {
			at = textAt + length + 1
		} else {
			at += (textAt + length - at + 8) &^ 7
		}
	}
	return at <= end && x.parseExtensions(data[at:end])
}

func (x *Index) parseExtensions(data []byte) bool {
	for len(data) >= 8 {
		name, size := string(data[:4]), int(binary.BigEndian.Uint32(data[4:]))
		// Git allows a reader to ignore an extension only if its name starts with a capital.
		if size > len(data)-8 || name != "link" && name != "sdir" && (name[0] < 'A' || name[0] > 'Z') {
			return false
		}
		if name == "link" {
			x.link = data[8 : 8+size]
		}
		data = data[8+size:]
	}
	return len(data) == 0
}

// readOffset reads git's variable-width number, and returns the position after it.
func readOffset(data []byte, at int) (n, next int) {
	for i, b := range data[at:min(at+8, len(data))] {
		if n = n<<7 | int(b&0x7f); b&0x80 == 0 {
			return n, at + i + 1
		}
		n++
	}
	return -1, len(data)
}

func appendOffset(data []byte, n int) []byte {
	digits := []byte{byte(n & 0x7f)}
	for n >>= 7; n > 0; n >>= 7 {
		n--
		digits = slices.Insert(digits, 0, byte(n)|0x80)
	}
	return append(data, digits...)
}

// Digest identifies what is staged. It leaves out the file times that git
// caches, which a mere `git status` rewrites.
func (x *Index) Digest() []byte { return x.digest(x.link) }

// OwnDigest is Digest without a split index's shared part.
func (x *Index) OwnDigest() []byte { return x.digest(nil) }

func (x *Index) digest(link []byte) []byte {
	hash := sha256.New()
	for _, e := range x.entries {
		hash.Write(e.head[entryMode : entryMode+4])
		hash.Write(e.head[entryID:])
		hash.Write(append([]byte(e.name), 0))
	}
	hash.Write(link)
	return hash.Sum(nil)
}

// AssumeUnchanged sets that flag on the chosen files, so that git does not look
// at them. It reports whether any lacked it.
func (x *Index) AssumeUnchanged(chosen func(name string) bool) (changed bool) {
	for _, e := range x.entries {
		if flags := &e.head[x.flagsAt()]; *flags&flagUnchanged == 0 && chosen(e.name) {
			*flags, changed = *flags|flagUnchanged, true
		}
	}
	return changed
}

// Bytes returns the index as a file. It must not be split.
func (x *Index) Bytes() []byte {
	version := x.version
	if version == 2 && slices.ContainsFunc(x.entries, func(e indexEntry) bool { return e.head[x.flagsAt()]&flagExtended != 0 }) {
		version = 3
	}
	data := binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32([]byte("DIRC"), version), uint32(len(x.entries)))
	previous, sparse := "", false
	for _, e := range x.entries {
		start := len(data)
		data = append(data, e.head...)
		flags := data[start+x.flagsAt():]
		binary.BigEndian.PutUint16(flags, binary.BigEndian.Uint16(flags)&^longestName|uint16(min(len(e.name), longestName)))
		if version == 4 {
			shared := commonPrefix(previous, e.name)
			data = append(append(appendOffset(data, len(previous)-shared), e.name[shared:]...), 0)
		} else {
			data = append(data, e.name...)
			data = append(data, make([]byte, 8-(len(data)-start)%8)...)
		}
		previous, sparse = e.name, sparse || strings.HasSuffix(e.name, "/")
	}
	if sparse {
		data = append(data, "sdir\x00\x00\x00\x00"...)
	}
	checksum := newHash(x.idSize)
	checksum.Write(data)
	return checksum.Sum(data)
}

func newHash(idSize int) hash.Hash {
	if idSize == sha256.Size {
		return sha256.New()
	}
	return sha1.New()
}

func commonPrefix(a, b string) (n int) {
	for n < len(a) && n < len(b) && a[n] == b[n] {
		n++
	}
	return n
}

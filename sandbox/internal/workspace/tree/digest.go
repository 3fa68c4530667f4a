package tree

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"hash"
	"sync"

	"golang.org/x/sys/unix"
)

// digestBlock is the unit in which a digest skips zeros. Stored digests depend on it.
const digestBlock = 64 << 10

var (
	zeros  [digestBlock]byte
	blocks = sync.Pool{New: func() any { return new([digestBlock]byte) }}
)

// digester hashes the blocks that are not all zeros, and separately the offsets of the gaps between them.
type digester struct {
	data hash.Hash
	// gaps is nil until a block has been skipped.
	gaps hash.Hash
	end  int64
}

func (d *digester) add(offset int64, block []byte) {
	if bytes.Equal(block, zeros[:]) {
		return
	}
	d.skipTo(offset)
	d.data.Write(block)
	d.end += int64(len(block))
}

func (d *digester) skipTo(offset int64) {
	if offset == d.end {
		return
	}
	if d.gaps == nil {
		d.gaps = sha256.New()
	}
	_ = binary.Write(d.gaps, binary.BigEndian, [2]int64{d.end, offset}) // writing to a hash cannot fail
	d.end = offset
}

func (d *digester) sum(size int64) []byte {
	if d.skipTo(size); d.gaps == nil {
		return d.data.Sum(nil)
	}
	d.gaps.Write(d.data.Sum(nil))
	// The extra byte keeps this digest from ever equalling a file's SHA-256.
	return d.gaps.Sum([]byte{0})
}

// Digest identifies some bytes. It is their SHA-256, unless they have a whole block of zeros.
func Digest(data []byte) []byte {
	d := digester{data: sha256.New()}
	for at := 0; at < len(data); at += digestBlock {
		d.add(int64(at), data[at:min(at+digestBlock, len(data))])
	}
	return d.sum(int64(len(data)))
}

// Digest is the Digest of a regular file, and takes no time for its holes. It is
// nil if the file cannot be read, or if stop, which may be nil, says so.
func (e *Entry) Digest(stop func() bool) []byte {
	d := digester{data: sha256.New()}
	if !e.eachBlock(e.Size > e.Allocated(), stop, d.add) {
		return nil
	}
	return d.sum(e.Size)
}

// SHA256 is the plain hash of a regular file, holes included. It is nil where Digest is.
func (e *Entry) SHA256(stop func() bool) []byte {
	hash := sha256.New()
	if !e.eachBlock(false, stop, func(_ int64, block []byte) { hash.Write(block) }) {
		return nil
	}
	return hash.Sum(nil)
}

func (e *Entry) eachBlock(skipHoles bool, stop func() bool, visit func(offset int64, block []byte)) bool {
	fd, err := e.open()
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	buffer := blocks.Get().(*[digestBlock]byte)
	defer blocks.Put(buffer)
	for at := int64(0); at < e.Size; at += digestBlock {
		if skipHoles {
			if data, err := unix.Seek(fd, at, unix.SEEK_DATA); err == nil {
				at = min(data, e.Size) &^ (digestBlock - 1)
			} else if errors.Is(err, unix.ENXIO) {
				at = e.Size &^ (digestBlock - 1)
			}
		}
		block := buffer[:min(digestBlock, e.Size-at)]
		if stop != nil && stop() || readAt(fd, block, at) != nil {
			return false
		}
		visit(at, block)
	}
	return true
}

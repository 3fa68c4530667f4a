package git

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"io"
	"math"
	"os"
	"sort"
	"strings"
)

// The layout of a pack and of its index of version 2, from gitformat-pack(5). The index has
// a header, a running count for each first byte, and then tables of ids, checksums and offsets.
const (
	packCounts = 8
	packIDs    = packCounts + 4*256

	deltaByOffset = 6
	deltaByID     = 7
)

type pack struct {
	index, data *os.File
	// bases has the objects that deltas have been built on, by offset.
	bases map[int64]object
}

// openPack returns nil unless the file is the index of a pack.
func openPack(folder Folder, file string) *pack {
	open := func(file string) (opened *os.File) {
		if e := folder.Lookup(file); e.IsFile() {
			opened, _ = e.Open() // nil fails each read
		}
		return opened
	}
	name, isIndex := strings.CutSuffix(file, ".idx")
	if !isIndex {
		return nil
	}
	return &pack{index: open(file), data: open(name + ".pack"), bases: map[int64]object{}}
}

func (p *pack) close() {
	_ = p.index.Close()
	_ = p.data.Close()
}

// number reads four bytes of the pack's index. Past its end there are zeros.
func (p *pack) number(at int) int {
	var word [4]byte
	_, _ = p.index.ReadAt(word[:], int64(at))
	return int(binary.BigEndian.Uint32(word[:]))
}

func (p *pack) find(id []byte) (offset int64, found bool) {
	start, other := 0, make([]byte, len(id))
	if id[0] > 0 {
		start = p.number(packCounts + 4*int(id[0]-1))
	}
	i, found := sort.Find(p.number(packCounts+4*int(id[0]))-start, func(i int) int {
		if _, err := p.index.ReadAt(other, int64(packIDs+(start+i)*len(id))); err != nil {
			return -1
		}
		return bytes.Compare(id, other)
	})
	if !found {
		return 0, false
	}
	count := p.number(packIDs - 4)
	offsets := packIDs + count*(len(id)+4)
	small := p.number(offsets + 4*(start+i))
	if small <= math.MaxInt32 {
		return int64(small), true
	}
	large := offsets + 4*count + 8*(small&math.MaxInt32)
	return int64(p.number(large))<<32 | int64(p.number(large+4)), true
}

func (p *pack) read(o *Objects, offset int64, idSize int) object {
	header := make([]byte, 64)
	_, _ = p.data.ReadAt(header, offset) // zeros are no object
	_, at := binary.Uvarint(header[:10])
	if at <= 0 || !o.spend(0) {
		return object{}
	}
	content := func() []byte { return o.inflate(io.NewSectionReader(p.data, offset+int64(at), math.MaxInt64)) }
	var base object
	switch kind := header[0] >> 4 & 7; kind {
	case deltaByOffset:
		var back int
		back, at = readOffset(header, at)
		if base = p.bases[offset-int64(back)]; base.kind == "" && back > 0 {
			base = p.read(o, offset-int64(back), idSize)
			p.bases[offset-int64(back)] = base
		}
	case deltaByID:
		base = o.read(hex.EncodeToString(header[at : at+idSize]))
		at += idSize
	default:
		if data := content(); data != nil {
			return object{[8]string{1: "commit", "tree", "blob", "tag"}[kind], data}
		}
	}
	if base.kind != "" {
		if data := o.applyDelta(base.data, content()); data != nil {
			return object{base.kind, data}
		}
	}
	return object{}
}

// applyDelta returns nil for a delta that does not fit.
func (o *Objects) applyDelta(base, delta []byte) []byte {
	stream := bytes.NewBuffer(delta)
	_, _ = binary.ReadUvarint(stream) // the base's size; each copy is checked instead
	size, err := binary.ReadUvarint(stream)
	if err != nil || size > readBudget || !o.spend(int(size)) {
		return nil
	}
	result := make([]byte, 0, size)
	for stream.Len() > 0 && len(result) <= int(size) {
		op, _ := stream.ReadByte()
		if op < 0x80 {
			result = append(result, stream.Next(int(op))...)
			continue
		}
		// Seven bits say which bytes of the start and the length follow.
		var fields [8]byte
		for i := range 7 {
			if op>>i&1 != 0 {
				fields[i], _ = stream.ReadByte()
			}
		}
		start, length := int(binary.LittleEndian.Uint32(fields[:])), int(binary.LittleEndian.Uint32(fields[4:]))
		if length == 0 {
			length = 1 << 16
		}
		if start+length > len(base) {
			return nil
		}
		result = append(result, base[start:start+length]...)
	}
	if len(result) != int(size) {
		return nil
	}
	return result
}

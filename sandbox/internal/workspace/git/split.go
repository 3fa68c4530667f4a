package git

import (
	"cmp"
	"encoding/binary"
	"encoding/hex"
	"slices"
	"strings"
)

// ReadIndex is ParseIndex that joins a split index with its shared part, which read finds by name.
func ReadIndex(data []byte, read func(name string) []byte) *Index {
	x := ParseIndex(data)
	if x == nil || x.link == nil {
		return x
	}
	if len(x.link) < x.idSize {
		return nil
	}
	id, bitmaps := hex.EncodeToString(x.link[:x.idSize]), x.link[x.idSize:]
	if x.link = nil; isZero(id) {
		return x
	}
	shared := ParseIndex(read("sharedindex." + id))
	if shared == nil || shared.link != nil || shared.idSize != x.idSize || !x.join(shared.entries, bitmaps) {
		return nil
	}
	return x
}

func isZero(id string) bool { return strings.Trim(id, "0") == "" }

// join merges the shared entries in. The index's first entries replace the shared ones that a bitmap marks, and the rest are additions.
func (x *Index) join(shared []indexEntry, bitmaps []byte) bool {
	deleted, bitmaps := readBitmap(bitmaps, len(shared))
	replaced, _ := readBitmap(bitmaps, len(shared))
	if deleted == nil || replaced == nil {
		return false
	}
	own, kept := x.entries, []indexEntry(nil)
	for i, e := range shared {
		if replaced[i] {
			if len(own) == 0 {
				return false
			}
			e.head, own = own[0].head, own[1:]
		}
		if !deleted[i] {
			kept = append(kept, e)
		}
	}
	order := func(a, b indexEntry) int {
		return cmp.Or(strings.Compare(a.name, b.name), cmp.Compare(a.head[x.flagsAt()]&flagStage, b.head[x.flagsAt()]&flagStage))
	}
	// The index's own entries come first, so that they win where both have a name.
	x.entries = slices.Concat(own, kept)
	slices.SortStableFunc(x.entries, order)
	x.entries = slices.CompactFunc(x.entries, func(a, b indexEntry) bool { return order(a, b) == 0 })
	return true
}

// readBitmap reads the first bits of an EWAH bitmap, and returns the data that follows it. Empty data is an empty bitmap.
func readBitmap(data []byte, length int) (bits []bool, rest []byte) {
	const header, wordSize, footer = 8, 8, 4
	if bits = make([]bool, length); len(data) == 0 {
		return bits, nil
	}
	if len(data) < header+footer {
		return nil, nil
	}
	end := header + wordSize*int(binary.BigEndian.Uint32(data[4:]))
	if end+footer > len(data) {
		return nil, nil
	}
	at, literals := 0, uint64(0)
	for chunk := range slices.Chunk(data[header:end], wordSize) {
		word, count := binary.BigEndian.Uint64(chunk), 64
		bit := func(i int) bool { return word>>i&1 == 1 }
		if literals > 0 {
			literals--
		} else {
			// A marker word: its lowest bit repeats for a number of words, and then a number of literal words follow.
			bit, count, literals = func(int) bool { return word&1 == 1 }, 64*int(uint32(word>>1)), word>>33
		}
		for i := 0; i < count && at < length; i, at = i+1, at+1 {
			bits[at] = bit(i)
		}
	}
	return bits, data[end+footer:]
}

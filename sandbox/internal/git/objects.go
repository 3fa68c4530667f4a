package git

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"os"
	"path/filepath"
	"sort"
	"strings"

	"box/sandbox/internal/tree"
)

// Objects tells which objects some object folders have. It reads none of them.
type Objects struct {
	folders []Folder
	packs   []*os.File
	// partial is true for a partial clone, which may lack any blob.
	partial bool
}

// OpenObjects takes object folders, and adds those that they borrow from. It passes over any that is missing.
func OpenObjects(paths ...string) *Objects {
	const mostFolders = 20
	o := &Objects{}
	for i := 0; i < min(len(paths), mostFolders); i++ {
		resolved, _ := filepath.EvalSymlinks(paths[i])
		cursor, err := tree.NewCursor(resolved)
		if err != nil {
			continue
		}
		folder := Folder{cursor, "."}
		o.folders = append(o.folders, folder)
		for line := range strings.Lines(string(folder.Read("info/alternates"))) {
			paths = append(paths, from(resolved, strings.TrimSpace(line)))
		}
		for _, name := range folder.list("pack") {
			if e := folder.Lookup("pack/" + name); e != nil && strings.HasSuffix(name, ".idx") {
				if file, err := e.Open(); err == nil {
					o.packs = append(o.packs, file)
				}
			}
			o.partial = o.partial || strings.HasSuffix(name, ".promisor")
		}
	}
	return o
}

// Close releases the folders.
func (o *Objects) Close() {
	for _, folder := range o.folders {
		folder.Tree.Close()
	}
	for _, pack := range o.packs {
		_ = pack.Close()
	}
}

// lacks returns the first id that names no object here, or "". It passes over what is no id.
func (o *Objects) lacks(ids ...string) string {
	for _, id := range ids {
		if isID(id) && !isZero(id) && !o.has(id) {
			return id
		}
	}
	return ""
}

func (o *Objects) has(id string) bool {
	for _, folder := range o.folders {
		if folder.Lookup(id[:2] + "/" + id[2:]).IsFile() {
			return true
		}
	}
	raw, _ := hex.DecodeString(id)
	for _, pack := range o.packs {
		if packHas(pack, raw) {
			return true
		}
	}
	return false
}

// packHas searches a pack's index of version 2: a header, a running count for each first byte, and the sorted ids.
func packHas(index *os.File, id []byte) bool {
	const counts, ids = 8, 8 + 4*256
	upTo := func(firstByte int) int {
		var count [4]byte
		if firstByte >= 0 {
			_, _ = index.ReadAt(count[:], int64(counts+4*firstByte)) // a short file has no ids
		}
		return int(binary.BigEndian.Uint32(count[:]))
	}
	start, other := upTo(int(id[0])-1), make([]byte, len(id))
	_, found := sort.Find(upTo(int(id[0]))-start, func(i int) int {
		if _, err := index.ReadAt(other, int64(ids+(start+i)*len(id))); err != nil {
			return -1
		}
		return bytes.Compare(id, other)
	})
	return found
}

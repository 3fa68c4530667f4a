package git

import (
	"encoding/binary"
	"encoding/hex"
	"maps"
	"path"
	"slices"
	"strings"
)

// A "value" is what an index stages under one name, as a string: for each stage its mode,
// its object's id, and two bytes of flags. It is "" for a name that the index lacks.

func (x *Index) values() map[string]string {
	values := map[string]string{}
	if x == nil {
		return values
	}
	for _, e := range x.entries {
		flags := []byte{e.head[x.flagsAt()] & (flagUnchanged | flagStage), 0}
		if len(e.head) > x.flagsAt()+2 {
			flags[1] = e.head[x.flagsAt()+2]
		}
		values[e.name] += string(e.head[entryMode:entryMode+4]) + string(e.head[entryID:x.flagsAt()]) + string(flags)
	}
	return values
}

// entriesOf turns a value into entries. They have no file attributes, so git will compare the files' content.
func (x *Index) entriesOf(name, value string) (entries []indexEntry) {
	for stage := range slices.Chunk([]byte(value), 4+x.idSize+2) {
		head := make([]byte, x.flagsAt()+2)
		copy(head[entryMode:], stage[:4])
		copy(head[entryID:], stage[4:len(stage)-1])
		if extended := stage[len(stage)-1]; extended != 0 {
			head[x.flagsAt()] |= flagExtended
			head = append(head, extended, 0)
		}
		entries = append(entries, indexEntry{name, head})
	}
	return entries
}

// Staged lists what differs between two indexes, of which before may be nil. masked
// names the files on which box set assume-unchanged, which is then no difference.
func Staged(before, after *Index, masked func(name string) bool) (changes []Change) {
	old, current := before.values(), after.values()
	for name := range old {
		current[name] += ""
	}
	for name, value := range current {
		flags := 4 + after.idSize
		wasSet := len(old[name]) > flags && old[name][flags]&flagUnchanged != 0
		if value != old[name] && value != "" && !wasSet && masked(name) {
			value = value[:flags] + string([]byte{value[flags] &^ flagUnchanged}) + value[flags+1:]
		}
		if value != old[name] {
			changes = append(changes, Change{Path: name, Old: old[name], New: value})
		}
	}
	slices.SortFunc(changes, func(a, b Change) int { return strings.Compare(a.Path, b.Path) })
	return changes
}

// stage sets some names' values. It returns a name that is then both a file and a folder, or "".
func (x *Index) stage(values map[string]string) (collision string) {
	x.entries = slices.DeleteFunc(x.entries, func(e indexEntry) bool { _, set := values[e.name]; return set })
	for _, name := range slices.Sorted(maps.Keys(values)) {
		x.entries = append(x.entries, x.entriesOf(name, values[name])...)
	}
	slices.SortStableFunc(x.entries, func(a, b indexEntry) int { return strings.Compare(a.name, b.name) })
	files := map[string]bool{}
	for _, e := range x.entries {
		// The sides of an unfinished merge may collide.
		if e.head[x.flagsAt()]&flagStage != 0 {
			continue
		}
		name := strings.TrimSuffix(e.name, "/")
		for dir := path.Dir(name); dir != "." && dir != "/"; dir = path.Dir(dir) {
			if files[dir] {
				return dir
			}
		}
		files[name] = true
	}
	return ""
}

// needs lists the objects of a value that the repository must have.
func (x *Index) needs(name, value string) (ids []string) {
	for _, e := range x.entriesOf(name, value) {
		isAbsent := len(e.head) > x.flagsAt()+2 && e.head[x.flagsAt()+2]&flagAbsent != 0
		if !isAbsent && binary.BigEndian.Uint32(e.head[entryMode:]) != submoduleMode {
			ids = append(ids, hex.EncodeToString(e.head[entryID:x.flagsAt()]))
		}
	}
	return ids
}

// stages reports whether a value is exactly that file, whatever its flags.
func (x *Index) stages(value string, file File) bool {
	if len(value) != 4+x.idSize+2 {
		return value == "" && file == File{}
	}
	return file == File{binary.BigEndian.Uint32([]byte(value)), hex.EncodeToString([]byte(value[4 : 4+x.idSize]))}
}

// Follow makes the changes between base and other in this index too. It reports
// false, and leaves the index unusable, if this one has changed the same files.
func (x *Index) Follow(base, other *Index, masked func(name string) bool) bool {
	own, values := map[string]string{}, map[string]string{}
	for _, c := range Staged(base, x, masked) {
		own[c.Path] = c.New
	}
	for _, c := range Staged(base, other, func(string) bool { return false }) {
		if value, changed := own[c.Path]; changed && value != c.New {
			return false
		}
		values[c.Path] = c.New
	}
	if x.idSize != other.idSize || x.stage(values) != "" {
		return false
	}
	x.AssumeUnchanged(masked)
	return true
}

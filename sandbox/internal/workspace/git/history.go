package git

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/workspace/tree"
)

const submoduleMode = 0o160000

// File is what a commit has at a path. The zero File means that it has nothing there.
type File struct {
	Mode uint32
	ID   string
}

func (f File) isFolder() bool { return f.Mode == unix.S_IFDIR }

// Is reports whether a file of the work tree has this one's content, unfiltered.
func (f File) Is(e *tree.Entry) bool {
	if e == nil || e.IsDir() || f.ID == "" {
		return (e == nil || e.IsDir()) && (f.ID == "" || f.Mode == submoduleMode)
	}
	content, _ := e.Read(MaxIndex) // what cannot be read matches nothing
	hash := newHash(len(f.ID) / 2)
	_, _ = fmt.Fprintf(hash, "blob %d\x00%s", len(content), content)
	return hex.EncodeToString(hash.Sum(nil)) == f.ID
}

// header returns the values of one field of a commit or a tag.
func (o object) header(field string) (values []string) {
	headers, _, _ := bytes.Cut(o.data, []byte("\n\n"))
	for line := range bytes.Lines(headers) {
		if value, found := bytes.CutPrefix(line, []byte(field+" ")); found {
			values = append(values, string(bytes.TrimSpace(value)))
		}
	}
	return values
}

// entries lists a tree. The id "" is the empty one.
func (o *Objects) entries(id string) (entries map[string]File, ok bool) {
	entries = map[string]File{}
	if id == "" {
		return entries, true
	}
	read := o.read(id)
	for rest := read.data; len(rest) > 0; rest = rest[len(id)/2:] {
		var line []byte
		line, rest, _ = bytes.Cut(rest, []byte{0})
		octal, name, _ := strings.Cut(string(line), " ")
		mode, err := strconv.ParseUint(octal, 8, 32)
		if err != nil || len(rest) < len(id)/2 {
			return nil, false
		}
		entries[name] = File{uint32(mode), hex.EncodeToString(rest[:len(id)/2])}
	}
	return entries, read.kind == "tree"
}

// Diff returns both versions of each file that differs between two commits. The commit "" has no files.
func (o *Objects) Diff(from, to string) (files map[string][2]File, ok bool) {
	o.budget, files = readBudget, map[string][2]File{}
	if from == to {
		return files, true
	}
	var trees [2]string
	for i, id := range []string{from, to} {
		if named := o.read(id).header("tree"); len(named) == 1 {
			trees[i] = named[0]
		} else if id != "" {
			return nil, false
		}
	}
	return files, o.diffTrees(files, "", trees)
}

func (o *Objects) diffTrees(files map[string][2]File, folder string, trees [2]string) bool {
	if trees[0] == trees[1] {
		return true
	}
	old, hasOld := o.entries(trees[0])
	current, hasCurrent := o.entries(trees[1])
	if !hasOld || !hasCurrent || len(folder) > unix.PathMax {
		return false
	}
	names := maps.Clone(old)
	maps.Copy(names, current)
	for name := range names {
		pair, below := [2]File{old[name], current[name]}, [2]string{}
		for i, file := range pair {
			if file.isFolder() {
				pair[i], below[i] = File{}, file.ID
			}
		}
		if pair[0] != pair[1] {
			files[folder+name] = pair
			o.budget -= len(folder) + len(name) + 256 // what the entry takes in memory
		}
		if !o.diffTrees(files, folder+name+"/", below) {
			return false
		}
	}
	return true
}

// lacks returns the first id whose object neither the host nor the run has, or "". It skips text that is no id.
func (o *Objects) lacks(ids ...string) string {
	for _, id := range ids {
		if isID(id) && !isZero(id) && !has(o.host, id) && !has(o.run, id) {
			return id
		}
	}
	return ""
}

// missing is lacks for some objects and all that they refer to, except the parents of shallow commits. It
// trusts the host's objects to be complete, as git does, and the run's once readBudget is used up.
func (o *Objects) missing(shallow map[string]bool, ids ...string) string {
	o.budget = readBudget
	for ; len(ids) > 0 && o.budget > 0; ids = ids[1:] {
		id := ids[0]
		if o.complete[id] || has(o.host, id) {
			o.complete[id] = true
			continue
		}
		if o.lacks(id) != "" {
			clear(o.complete)
			return id
		}
		o.complete[id] = true
		switch read := o.read(id); read.kind {
		case "tag":
			ids = append(ids, read.header("object")...)
		case "commit":
			if !shallow[id] {
				ids = append(ids, read.header("parent")...)
			}
			if !o.partial { // guard: all that a commit leads to
				ids = append(ids, read.header("tree")...)
			}
		case "tree":
			entries, _ := o.entries(id)
			for _, name := range slices.Sorted(maps.Keys(entries)) {
				// A blob refers to nothing, so it is not read.
				if file := entries[name]; file.Mode != submoduleMode && !o.complete[file.ID] {
					if o.complete[file.ID] = !file.isFolder() && o.lacks(file.ID) == ""; !o.complete[file.ID] {
						ids = append(ids, file.ID)
					}
				}
			}
		}
	}
	return ""
}

// hasParents reports whether the repository has all of a commit's parents. It is true if the commit itself is gone.
func (o *Objects) hasParents(id string) bool {
	o.budget = readBudget
	return o.lacks(o.read(id).header("parent")...) == ""
}

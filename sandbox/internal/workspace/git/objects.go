package git

import (
	"bytes"
	"compress/zlib"
	"encoding/hex"
	"io"
	"slices"
	"strings"

	"box/sandbox/internal/workspace/tree"
)

// The command chooses what its objects hold, so one query reads at most
// readBudget bytes of them, and each object counts as at least leastCost.
const (
	readBudget = 256 << 20
	leastCost  = 4 << 10
)

// Objects reads the objects of a repository, and those that a run would add to it.
type Objects struct {
	host, run []objectFolder
	// partial is true for a partial clone, which may lack any blob or tree.
	partial bool
	budget  int
	// complete has the objects that missing has already checked.
	complete map[string]bool
}

type objectFolder struct {
	Folder
	packs []*pack
}

// object has the kind "" if it could not be read.
type object struct {
	kind string
	data []byte
}

// OpenObjects takes two object folders, of which either may be missing.
func OpenObjects(host, run string) *Objects {
	o := &Objects{complete: map[string]bool{}}
	o.host, o.run = o.open(host), o.open(run)
	return o
}

// ObjectFolders returns an object folder, if it exists, and those that it borrows from.
func ObjectFolders(first string) []string {
	const mostFolders = 20
	paths := slices.DeleteFunc([]string{from("", first)}, func(path string) bool { return path == "" })
	for i := 0; i < len(paths); i++ {
		for line := range strings.Lines(string(readFile(paths[i]+"/info/alternates", maxSmallFile))) {
			if other := from(paths[i], strings.TrimSpace(line)); other != "" && len(paths) < mostFolders {
				paths = append(paths, other)
			}
		}
	}
	return paths
}

func (o *Objects) open(first string) (folders []objectFolder) {
	for _, path := range ObjectFolders(first) {
		cursor, err := tree.NewCursor(path)
		if err != nil {
			continue
		}
		folder := objectFolder{Folder: Folder{cursor, "."}}
		for _, name := range folder.List("pack") {
			if p := openPack(folder.Folder, "pack/"+name); p != nil {
				folder.packs = append(folder.packs, p)
			}
			o.partial = o.partial || IsPromisor(name)
		}
		folders = append(folders, folder)
	}
	return folders
}

// IsPromisor reports the file that marks a pack as a partial clone's.
func IsPromisor(name string) bool { return strings.HasSuffix(name, ".promisor") }

// Close releases the folders.
func (o *Objects) Close() {
	for _, folder := range slices.Concat(o.host, o.run) {
		folder.Tree.Close()
		for _, p := range folder.packs {
			p.close()
		}
	}
}

// find returns a loose object's file, or else a pack and the place in it.
func find(folders []objectFolder, id string) (loose *tree.Entry, in *pack, offset int64) {
	if !isID(id) {
		return nil, nil, 0
	}
	raw, _ := hex.DecodeString(id)
	for _, folder := range folders {
		for _, p := range folder.packs {
			if offset, found := p.find(raw); found {
				return nil, p, offset
			}
		}
		if e := folder.Lookup(id[:2] + "/" + id[2:]); e.IsFile() {
			return e, nil, 0
		}
	}
	return nil, nil, 0
}

func has(folders []objectFolder, id string) bool {
	loose, in, _ := find(folders, id)
	return loose != nil || in != nil
}

func (o *Objects) spend(size int) bool {
	o.budget -= max(size, leastCost)
	return o.budget > 0
}

func (o *Objects) read(id string) object {
	loose, in, offset := find(slices.Concat(o.host, o.run), id)
	if in != nil {
		return in.read(o, offset, len(id)/2)
	}
	if loose == nil {
		return object{}
	}
	file, err := loose.Open()
	if err != nil {
		return object{}
	}
	defer file.Close()
	header, data, _ := bytes.Cut(o.inflate(file), []byte{0})
	kind, _, _ := strings.Cut(string(header), " ")
	return object{kind, data}
}

// inflate returns nil for a broken stream, and past the budget.
func (o *Objects) inflate(compressed io.Reader) []byte {
	stream, err := zlib.NewReader(compressed)
	if err != nil {
		return nil
	}
	data, err := io.ReadAll(io.LimitReader(stream, int64(o.budget)))
	if !o.spend(len(data)) || err != nil {
		return nil
	}
	return data
}

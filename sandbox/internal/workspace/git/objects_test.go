package git

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// similarCommits makes trees and files that are alike, so that a pack has chains of deltas.
const similarCommits = `mkdir -p d/e; seq 3000 >long; (cd d/e; seq 40 | xargs touch)
	for i in 1 2 3 4 5 6; do echo $i >>long; echo $i >d/e/$i; git add .; git commit -qm $i; done
	rm -r d/e; ln -s long d/e; chmod +x long; git add .; git commit -qm last; git tag -am v v; `

func TestObjectsAgainstRealGit(t *testing.T) {
	for _, format := range []string{"sha1", "sha256"} {
		for _, packing := range []string{"true", "git gc -q", "git -c repack.useDeltaBaseOffset=false repack -qadf"} {
			dir := t.TempDir()
			shell(t, dir, "git init -q --object-format="+format+"; "+similarCommits+packing)
			objects := OpenObjects(dir+"/.git/objects", "")
			defer objects.Close()
			for line := range strings.Lines(shell(t, dir, "git cat-file --batch-all-objects --batch-check='%(objectname) %(objecttype)'")) {
				id, kind, _ := strings.Cut(strings.TrimSpace(line), " ")
				objects.budget = readBudget
				read, hash := objects.read(id), newHash(len(id)/2)
				_, _ = fmt.Fprintf(hash, "%s %d\x00%s", kind, len(read.data), read.data)
				if read.kind != kind || fmt.Sprintf("%x", hash.Sum(nil)) != id {
					t.Errorf("%s, %s: the %s %s reads as a %q of other bytes", format, packing, kind, id, read.kind)
				}
			}
			for _, from := range []string{"HEAD~", "HEAD~6"} {
				files, ok := objects.Diff(shell(t, dir, "git rev-parse "+from), shell(t, dir, "git rev-parse HEAD"))
				got, want := slices.Sorted(maps.Keys(files)), strings.Fields(shell(t, dir, "git diff --name-only --no-renames "+from+" HEAD | sort"))
				if !ok || !slices.Equal(got, want) {
					t.Errorf("%s, %s: from %s got %q, want %q", format, packing, from, got, want)
				}
			}
		}
	}
}

func TestATreeBombEndsWithTheBudget(t *testing.T) {
	dir := t.TempDir()
	// Forty small trees that hold 2^40 files.
	commit := shell(t, dir, `git init -q; entry="100644 blob $(git hash-object -w /dev/null)"
		for i in $(seq 40); do tree=$(printf '%s\ta\n%s\tb\n' "$entry" "$entry" | git mktree); entry="040000 tree $tree"; done
		git commit-tree -m bomb $tree`)
	objects := OpenObjects("", dir+"/.git/objects")
	defer objects.Close()
	if _, ok := objects.Diff("", commit); ok {
		t.Error("the diff claims to be whole")
	}
}

func FuzzPack(f *testing.F) {
	dir := f.TempDir()
	head := shell(f, dir, "git init -q; "+strings.ReplaceAll(similarCommits, "3000", "30")+"git gc -q; git rev-parse HEAD")
	shell(f, dir, "cp .git/objects/pack/*.idx idx; cp .git/objects/pack/*.pack pack")
	f.Add(readFile(dir+"/idx", MaxIndex), readFile(dir+"/pack", MaxIndex))
	f.Fuzz(func(t *testing.T, index, data []byte) {
		folder := filepath.Join(t.TempDir(), "pack")
		if os.Mkdir(folder, 0o700) != nil || os.WriteFile(folder+"/p.idx", index, 0o600) != nil || os.WriteFile(folder+"/p.pack", data, 0o600) != nil {
			t.Fatal("cannot write the pack")
		}
		objects := OpenObjects("", filepath.Dir(folder))
		defer objects.Close()
		if _, ok := objects.Diff("", head); ok && objects.missing(nil, head) == head {
			t.Error("a commit that could be read counts as missing")
		}
	})
}

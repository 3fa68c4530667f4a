package git

import (
	"bytes"
	"compress/zlib"
	"errors"
	"maps"
	"os"
	"os/exec"
	"path"
	"slices"
	"strings"
	"testing"
)

func FuzzIndex(f *testing.F) {
	for _, setUp := range []string{"git init -q", "git init -q --object-format=sha256", "git init -q; git config index.version 4"} {
		dir := f.TempDir()
		shell(f, dir, setUp+"; mkdir d; touch d/long-name d/longer n; git add d; git add -N n")
		f.Add(readFile(dir+"/.git/index", MaxIndex))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		index := ReadIndex(slices.Clone(data), func(string) []byte { return data })
		if index == nil {
			return
		}
		written := ParseIndex(index.Bytes())
		if written == nil || len(Staged(index, written, func(string) bool { return false })) > 0 {
			t.Fatal("the written index reads differently")
		}
		names := map[string]bool{}
		for _, e := range index.entries {
			if names[e.name] {
				return // only the first stage of a name is masked
			}
			names[e.name] = true
		}
		all := func(string) bool { return true }
		if written.AssumeUnchanged(all); len(Staged(index, written, all)) > 0 {
			t.Fatal("the mask counts as a change")
		}
	})
}

// riskySettings asks git itself what a file sets, and leaves out what is harmless.
func riskySettings(config []byte, harmless []string) (settings []string, ok bool) {
	list := exec.Command("git", "config", "--no-includes", "--file", "-", "--list", "-z")
	list.Dir, list.Env, list.Stdin = "/", []string{"GIT_CONFIG_NOSYSTEM=1"}, bytes.NewReader(config)
	output, err := list.Output()
	for setting := range strings.SplitSeq(string(output), "\x00") {
		key, value, _ := strings.Cut(setting, "\n")
		parts := strings.Split(key, ".")
		name := parts[0] + "." + parts[len(parts)-1]
		if !slices.Contains(harmless, name) && !slices.Contains(harmless, name+"="+value) {
			settings = append(settings, setting)
		}
	}
	return settings, err == nil
}

func FuzzHarmlessConfig(f *testing.F) {
	f.Add("[core]\n\tbare = false\n", "[branch \"a\"]\n\tremote = origin\n", "[alias]\n\tst = status\n")
	f.Add("[core] ; note\n", "[branch \"a\"]\n\tmerge = x\n", "\tpager = less\n")
	f.Add("", "[remote \"o\"]\n\turl = /x\n", "")
	f.Fuzz(func(t *testing.T, start, added, end string) {
		before, after, harmless := []byte(start+end), []byte(start+added+end), checkoutSettings
		if len(before) == 0 {
			before, harmless = nil, slices.Concat(checkoutSettings, freshSettings)
		}
		if added == "" || !HarmlessConfig(before, after, "") {
			return
		}
		// Git refuses to work with a file that it cannot read, so that one runs nothing.
		was, _ := riskySettings(before, harmless)
		if is, ok := riskySettings(after, harmless); ok && !slices.Equal(was, is) {
			t.Fatalf("for git, %q became %q", was, is)
		}
	})
}

func FuzzRefs(f *testing.F) {
	id := strings.Repeat("a", 40)
	f.Add("# pack-refs with: peeled\n"+id+" refs/heads/main\n"+id+" refs/tags/v1\n^"+id+"\n", "refs/tags/v1")
	f.Add("ref: refs/heads/../../config\n", "")
	f.Fuzz(func(t *testing.T, file, dropped string) {
		packed := ParsePacked([]byte(file))
		for _, name := range append(slices.Collect(maps.Keys(packed)), Branch(RefValue([]byte(file)))) {
			if name != "" && !strings.HasPrefix(path.Clean(name), "refs/") {
				t.Errorf("the name %q leads out of refs", name)
			}
		}
		delete(packed, dropped)
		if rest := ParsePacked(withoutPacked([]byte(file), map[string]bool{dropped: true})); !maps.Equal(rest, packed) {
			t.Errorf("the other refs are %q, want %q", rest, packed)
		}
	})
}

// Box does not hash loose objects, so here any bytes can be a commit and a tree, even a tree that holds itself.
func FuzzLooseObjects(f *testing.F) {
	commitID, treeID := strings.Repeat("63", 20), strings.Repeat("74", 20)
	commit := "commit 0\x00tree " + treeID + "\nparent " + commitID + "\n\n"
	f.Add(commit, "tree 0\x00100644 a\x00"+strings.Repeat("b", 20))
	f.Add(commit, "tree 0\x0040000 itself\x00"+strings.Repeat("t", 20))
	f.Fuzz(func(t *testing.T, commit, tree string) {
		dir := t.TempDir()
		for id, content := range map[string]string{commitID: commit, treeID: tree} {
			var compressed bytes.Buffer
			writer, _ := zlib.NewWriterLevel(&compressed, zlib.NoCompression)
			_, _ = writer.Write([]byte(content))
			if err := errors.Join(writer.Close(), os.Mkdir(dir+"/"+id[:2], 0o700), os.WriteFile(dir+"/"+id[:2]+"/"+id[2:], compressed.Bytes(), 0o600)); err != nil {
				t.Fatal(err)
			}
		}
		objects := OpenObjects("", dir)
		defer objects.Close()
		objects.Diff("", commitID)
		if id := objects.missing(nil, commitID); id == commitID || id == treeID {
			t.Errorf("%s is there, and counts as missing", id)
		}
	})
}

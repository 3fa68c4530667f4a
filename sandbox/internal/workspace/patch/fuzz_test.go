package patch

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"strings"
	"testing"

	"box/sandbox/internal/workspace/tree"
)

func FuzzGitAppliesThePatch(f *testing.F) {
	f.Add("a b", []byte("one\ntwo\n"), []byte("one\n++ b/x\n\\ two"))
	f.Add("\"é\n", []byte("\x00\x00\x00\x00\x00"), []byte("text\r\n"))
	f.Add("f", []byte("gone\n"), []byte{})
	f.Fuzz(func(t *testing.T, name string, before, after []byte) {
		// Git refuses every name that some filesystem could take for .git.
		if name == "" || len(name) > 200 || strings.ContainsAny(name, "/\\\x00") || name[0] == '.' || strings.Contains(name, "~") || bytes.Equal(before, after) {
			return
		}
		dirs, entries := []string{t.TempDir(), t.TempDir()}, make([]*tree.Entry, 2)
		for i, content := range [][]byte{before, after} {
			cursor, err := tree.NewCursor(dirs[i])
			if err = errors.Join(err, os.WriteFile(dirs[i]+"/"+name, content, 0o644)); err != nil {
				t.Fatal(err)
			}
			defer cursor.Close()
			entries[i], _ = cursor.Lookup(name)
		}
		var patch bytes.Buffer
		if _, err := Write(&patch, name, SideOf(entries[0]), SideOf(entries[1])); err != nil {
			t.Fatal(err)
		}
		apply := exec.Command("git", "apply")
		apply.Dir, apply.Env, apply.Stdin = dirs[0], []string{"GIT_CONFIG_NOSYSTEM=1", "GIT_DIR=/nowhere"}, bytes.NewReader(patch.Bytes())
		output, err := apply.CombinedOutput()
		if got, _ := os.ReadFile(dirs[0] + "/" + name); err != nil || !bytes.Equal(got, after) {
			t.Fatalf("got %q; %v: %s\n%s", got, err, output, &patch)
		}
	})
}

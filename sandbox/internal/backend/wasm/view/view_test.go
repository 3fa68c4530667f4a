package view

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	wasi "github.com/tetratelabs/wazero/experimental/sys"
)

// newView has a workspace, whose links lead to the folder beside it, which is no place.
func newView(t testing.TB, granted ...string) (v *View, outside string) {
	top, err := filepath.EvalSymlinks(t.TempDir())
	workspace, outside := top+"/workspace", top+"/outside"
	if err = errors.Join(err, os.MkdirAll(workspace+"/sub", 0o755), os.Mkdir(outside, 0o755), os.WriteFile(outside+"/canary", []byte("dummy"), 0o644),
		os.WriteFile(workspace+"/file", nil, 0o644), os.Symlink("../outside", workspace+"/up"), os.Symlink(outside, workspace+"/absolute"),
		os.Symlink("../../outside/canary", workspace+"/sub/link")); err != nil {
		t.Fatal(err)
	}
	t.Chdir(workspace)
	places := map[string]string{workspace: workspace}
	for _, path := range granted {
		places[path] = path
	}
	if v, err = New(places, workspace, nil); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		for _, p := range v.places {
			_ = (&file{fd: p.folder}).Close()
		}
	})
	return v, outside
}

func TestAGrantWithAProcShowsNoneOfIt(t *testing.T) {
	v, _ := newView(t, "/proc")
	if _, errno := v.OpenFile("proc/self/maps", wasi.O_RDONLY, 0); errno != wasi.EACCES {
		t.Errorf("opening the runtime's own files gave %v", errno)
	}
}

// FuzzPaths makes calls with any paths, as far as wazero lets those through, and then looks at the folder outside.
func FuzzPaths(f *testing.F) {
	for _, name := range []string{"up/canary", "up/", "absolute/canary", "sub/link", "sub/link/", "up/new", "sub/../../outside/canary", "/", "."} {
		f.Add(name, "file")
		f.Add("file", name)
	}
	f.Fuzz(func(t *testing.T, a, b string) {
		v, outside := newView(t)
		before, _ := os.Stat(outside + "/canary")
		_ = v.Symlink(a, b)
		_ = v.Link(a, b)
		for _, name := range []string{a, b} {
			if st, errno := v.Stat(name); errno == 0 && st.Size == before.Size() && st.Mode.IsRegular() {
				t.Errorf("%q is the canary", name)
			}
			if file, errno := v.OpenFile(name, wasi.O_WRONLY|wasi.O_CREAT|wasi.O_TRUNC, 0); errno == 0 {
				_ = file.Close()
			}
			_ = v.Mkdir(name, 0)
			_ = v.Utimens(name, 1, 1)
		}
		_ = v.Rename(a, b)
		_ = v.Unlink(b)
		_ = v.Rmdir(b)
		after, err := os.Stat(outside + "/canary")
		if left, _ := filepath.Glob(filepath.Dir(outside) + "/[^w]*/*"); err != nil || after.ModTime() != before.ModTime() || strings.Join(left, " ") != outside+"/canary" {
			t.Errorf("outside is now %q: %v", left, err)
		}
	})
}

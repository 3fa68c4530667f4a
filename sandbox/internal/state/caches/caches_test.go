package caches

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"box/sandbox/internal/state/store"
)

var roomy = Limits{Age: time.Hour, Each: 1 << 30, All: 1 << 30}

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// accept adds a layer with a file of some size.
func accept(t *testing.T, w Workspace, size int) {
	t.Helper()
	u, added := w.Use(), filepath.Join(t.TempDir(), "added")
	u.Close()
	must(t, os.MkdirAll(added+"/slot", 0o700), os.WriteFile(added+"/slot/file", make([]byte, size), 0o600), u.Describe(added), w.Accept(added))
}

func count(w Workspace) int {
	u := w.Use()
	defer u.Close()
	return len(u.Slots["slot"])
}

func mergeEmpty(target string, _ ...string) error { return os.Mkdir(target+"/slot", 0o700) }

func TestPruneHoldsTheBounds(t *testing.T) {
	s := store.Store{Dir: t.TempDir()}
	workspaces := []struct {
		name      string
		megabytes int
		unused    time.Duration
		left      int
	}{{"large", 4, 0, 0}, {"recent", 2, time.Minute, 1}, {"beyond the total", 2, 2 * time.Minute, 0}, {"small", 0, 3 * time.Minute, 1}, {"old", 0, 2 * time.Hour, 0}}
	for _, c := range workspaces {
		accept(t, Of(s, c.name), c.megabytes<<20)
		must(t, os.Chtimes(Of(s, c.name).dir, time.Time{}, time.Now().Add(-c.unused)))
	}
	_, _, err := Prune(s, Limits{Age: time.Hour, Each: 3 << 20, All: 3 << 20}, mergeEmpty)
	must(t, err)
	for _, c := range workspaces {
		if left := count(Of(s, c.name)); left != c.left {
			t.Errorf("%s has %d layers, want %d", c.name, left, c.left)
		}
	}
}

func TestOnlySyncedLayersOutlastARestart(t *testing.T) {
	s := store.Store{Dir: t.TempDir()}
	w := Of(s, "project")
	accept(t, w, 0)
	_, _, err := Prune(s, roomy, mergeEmpty)
	accept(t, w, 0)
	marks, _ := filepath.Glob(w.dir + "/*/" + bootPrefix + "*")
	for _, mark := range marks {
		must(t, err, os.Rename(mark, filepath.Dir(mark)+"/"+bootPrefix+"earlier"))
	}
	if left := count(w); left != 1 {
		t.Errorf("%d layers are used after a restart, want 1", left)
	}
}

func TestLayerInUseOutlastsADrop(t *testing.T) {
	s := store.Store{Dir: t.TempDir()}
	w := Of(s, "project")
	accept(t, w, 0)
	u := w.Use()
	folder, err := os.OpenRoot(u.Slots["slot"][0])
	u.Mounted()
	must(t, err, w.Drop())
	defer folder.Close()
	s.Sweep()
	if _, err := folder.Stat("file"); err != nil || count(w) != 0 {
		t.Errorf("the jail's file: %v; a new jail has %d layers", err, count(w))
	}
	u.Close()
	s.Sweep()
	if _, err := folder.Stat("file"); err == nil {
		t.Error("the file outlasts its last jail")
	}
}

func TestMergeThatIsCutShortOrOvertaken(t *testing.T) {
	s := store.Store{Dir: t.TempDir()}
	w := Of(s, "project")
	for range manyLayers {
		accept(t, w, 0)
	}
	if _, _, err := Prune(s, roomy, func(string, ...string) error { return errors.New("full") }); err == nil || count(w) != manyLayers {
		t.Errorf("a failed merge gives %v, and leaves %d layers", err, count(w))
	}
	// A kill can leave the merged layer beside those that it replaces.
	current, _ := w.layers()
	merged := w.path(layer(current[0].last() + "-" + current[2].first()))
	must(t, os.MkdirAll(merged+"/slot", 0o700))
	if got := count(w); got != manyLayers-2 {
		t.Errorf("%d layers are used beside a merged one", got)
	}
	must(t, os.RemoveAll(merged))
	_, _, err := Prune(s, roomy, func(target string, _ ...string) error { return errors.Join(mergeEmpty(target), w.Drop()) })
	if must(t, err); count(w) != 0 {
		t.Error("a merge brought dropped layers back")
	}
}

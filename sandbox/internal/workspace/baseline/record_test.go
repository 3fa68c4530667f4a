package baseline

import (
	"errors"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/workspace/watch"
)

// The moments are too short for a real jail to aim at, so the test plays the overlay.
func TestACopyWhoseOriginalIsGoneHasNoBaseline(t *testing.T) {
	kinds := map[string]func(string) error{
		"file":   func(at string) error { return os.WriteFile(at, nil, 0o644) },
		"folder": func(at string) error { return os.Mkdir(at, 0o755) },
	}
	for kind, create := range kinds {
		for moment, watched := range map[string]bool{"before the watches": false, "after the last event was read": true} {
			host, upper := t.TempDir(), t.TempDir()
			if err := create(host + "/x"); err != nil {
				t.Fatal(err)
			}
			time.Sleep(20 * time.Millisecond) // file times come from a coarse clock
			r, err := Open(Options{Host: host, Layers: []string{upper}, Scratch: t.TempDir() + "/contents", Conceals: func(string) (bool, bool) { return false, false }})
			if err != nil {
				t.Fatal(err)
			}
			if watched {
				r.watchBoth()
			}
			err = errors.Join(create(upper+"/x"), unix.Setxattr(upper+"/x", "user.overlay.origin", nil, 0), os.Remove(host+"/x"), create(upper+"/new"), r.recordDirty())
			if gone, made := r.Top.Find("x").Base(), r.Top.Find("new").Base(); err != nil || !gone.Unknown || made.Unknown {
				t.Errorf("a %s deleted %s: unknown is %v, and %v for a new one; %v", kind, moment, gone.Unknown, made.Unknown, err)
			}
			r.Close()
		}
	}
}

// A rename between two system calls makes the folder read as one with no mark and no entries. The test plays that too.
func TestAReplacedFolderKeepsItsBaselinesWhileItIsRenamed(t *testing.T) {
	for kind, box := range map[string]*Box{"run": nil, "named box": {}} {
		host, upper := t.TempDir(), t.TempDir()
		if err := errors.Join(os.MkdirAll(host+"/folder/inner", 0o755), os.WriteFile(host+"/folder/inner/file", nil, 0o644)); err != nil {
			t.Fatal(err)
		}
		r, err := Open(Options{
			Host: host, Layers: []string{upper}, Scratch: t.TempDir() + "/contents", Box: box,
			Conceals: func(string) (bool, bool) { return false, false }, Stop: func() bool { return false },
		})
		if err != nil {
			t.Fatal(err)
		}
		const mark = "user.overlay.opaque"
		err = errors.Join(os.Mkdir(upper+"/folder", 0o755), unix.Setxattr(upper+"/folder", mark, []byte("y"), 0), r.recordDirty())
		r.upper.dirty = watch.Everything()
		if err = errors.Join(err, unix.Removexattr(upper+"/folder", mark), r.recordDirty()); err != nil || r.Top.Find("folder/inner/file").Base().Stamp == nil {
			t.Errorf("a %s has no baseline for the deleted file; %v", kind, err)
		}
		r.Close()
	}
}

package baseline

import (
	"errors"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"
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

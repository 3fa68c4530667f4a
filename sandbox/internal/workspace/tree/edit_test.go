package tree

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"
)

// Git takes a lock by making a file. The FUSE filesystem of .ci/clocks, like NFS, has no rename that refuses to replace.
func TestPublishAndAnotherProgramNeverBothGetAName(t *testing.T) {
	places := []string{t.TempDir()}
	if clocks := os.Getenv("BOX_TEST_CLOCKS"); clocks != "" {
		places = append(places, filepath.Join(clocks, "skewed"))
	}
	for _, place := range places {
		folder, err := os.MkdirTemp(place, "publish")
		dir, openErr := Open(folder)
		if err := errors.Join(err, openErr); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { dir.Close(); os.RemoveAll(folder) })
		for round := range 1000 {
			own, err := dir.Create("own", 0o600, nil)
			if err != nil {
				t.Fatal(err)
			}
			rival := make(chan error)
			go func() {
				for began := time.Now(); time.Since(began) < time.Duration(round%100)*3*time.Microsecond; {
					continue
				}
				_, err := dir.Create("lock", 0o600, nil)
				rival <- err
			}()
			if published, made := own.Publish(dir, "lock"), <-rival; (published == nil) == (made == nil) {
				t.Fatalf("in %s, round %d: Publish gave %v, and the other %v", place, round, published, made)
			}
			_, _ = os.Remove(folder+"/own"), os.Remove(folder+"/lock")
		}
	}
}

package compiled

import (
	"context"
	"errors"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

func entryOf(c Cache, module byte) Entry { return c.Entry([32]byte{module}, [32]byte{}) }

func writing(text string) func(io.Writer) error {
	return func(to io.Writer) error { _, err := io.WriteString(to, text); return err }
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestRunsThatMissTogetherCompileOnce(t *testing.T) {
	entry := entryOf(In(t.TempDir()), 1)
	var compilations atomic.Int32
	var runs sync.WaitGroup
	for range 8 {
		runs.Go(func() {
			if err := entry.Replace(t.Context(), nil, func(to io.Writer) error { compilations.Add(1); return writing("code")(to) }); err != nil {
				t.Error(err)
			}
		})
	}
	runs.Wait()
	if text, _ := os.ReadFile(string(entry)); compilations.Load() != 1 || string(text) != "code" {
		t.Errorf("%d compilations made %q", compilations.Load(), text)
	}
}

func TestAFailureLeavesNothingAndAWaitCanEnd(t *testing.T) {
	c, broken := In(t.TempDir()), errors.New("broken")
	entry := entryOf(c, 1)
	err := entry.Replace(t.Context(), nil, func(to io.Writer) error {
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		if err := entry.Replace(ctx, nil, writing("second")); !errors.Is(err, context.Canceled) {
			t.Errorf("a second writer got %v", err)
		}
		if c.Prune(0); writing("half")(to) != nil {
			t.Error("cannot write")
		}
		_, pruned := os.Stat(string(entry) + partSuffix)
		must(t, pruned)
		return broken
	})
	if left, _ := os.ReadDir(c.Dir); !errors.Is(err, broken) || len(left) > 0 {
		t.Errorf("got %v, and %v is left", err, left)
	}
}

func TestTheLongestUnusedGoFirst(t *testing.T) {
	for name, limits := range map[string]struct {
		room   int64
		places int
	}{"bytes": {8, 100}, "entries": {100, 2}} {
		c := In(t.TempDir())
		for module := range byte(4) {
			must(t, entryOf(c, module).Replace(t.Context(), nil, writing("code")))
			must(t, os.Chtimes(string(entryOf(c, module)), time.Time{}, time.Now().Add(time.Duration(int(module)-10)*time.Hour)))
		}
		must(t, os.WriteFile(string(entryOf(c, 9))+partSuffix, nil, 0o600))
		used, _ := entryOf(c, 0).Open()
		must(t, used.Close())
		freed := c.prune(time.Time{}, limits.room, limits.places)
		left, _ := os.ReadDir(c.Dir)
		if freed != 8 || len(left) != 2 || left[0].Name()[:2] != "00" || left[1].Name()[:2] != "03" {
			t.Errorf("by %s: %d bytes were freed, and %v is left", name, freed, left)
		}
	}
}

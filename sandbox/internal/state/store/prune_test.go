package store

import (
	"errors"
	"os"
	"slices"
	"testing"
	"time"

	"box/receipt"
)

func TestPruneByAgeAndSize(t *testing.T) {
	s := Store{Dir: t.TempDir()}
	const day = 24 * time.Hour
	for id, age := range map[string]time.Duration{"young1": 0, "young2": time.Minute, "day": day, "expired": 40 * day, "locked": 41 * day} {
		then := time.Now().Add(-age)
		err := errors.Join(
			s.Save(Record{Receipt: receipt.Receipt{ID: id}}, nil), os.Chtimes(s.Run(id)+"/"+ReceiptFile, then, then),
			os.WriteFile(s.Run(id)+"/data", make([]byte, 1<<20), 0o600),
		)
		if err != nil {
			t.Fatal(err)
		}
	}
	inUse, err := s.LockRun("locked", false)
	if err != nil {
		t.Fatal(err)
	}
	defer inUse.Close()
	for _, step := range []struct {
		maxBytes int64
		left     []string
	}{{1 << 30, []string{"day", "locked", "young1", "young2"}}, {1, []string{"locked", "young1", "young2"}}} {
		s.Prune(MaxAge, step.maxBytes)
		if left := slices.Sorted(slices.Values(s.ids())); !slices.Equal(left, step.left) {
			t.Errorf("at %d bytes, %q are left, want %q", step.maxBytes, left, step.left)
		}
	}
}

func TestPruneIsDueAfterAGigabyte(t *testing.T) {
	s := Store{Dir: t.TempDir()}
	if got := []bool{s.NoteKept(0), s.NoteKept(600 << 20), s.NoteKept(600 << 20), s.NoteKept(600 << 20)}; !slices.Equal(got, []bool{false, false, true, false}) {
		t.Errorf("got %v", got)
	}
}

package boxes

import (
	"path/filepath"
	"testing"
	"time"

	"box/sandbox/internal/state/store"
)

func TestFailedCreationLeavesNothing(t *testing.T) {
	s := store.Store{Dir: t.TempDir()}
	_, err := Create(s, "work", Record{Expires: time.Now().Add(time.Hour), Live: "cannot/be/made"})
	if left, _ := filepath.Glob(s.Dir + "/*/*"); err == nil || len(left) > 0 {
		t.Errorf("the error is %v, and these are left: %q", err, left)
	}
}

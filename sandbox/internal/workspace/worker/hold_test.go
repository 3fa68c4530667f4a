package worker

import (
	"errors"
	"testing"

	"box/receipt"
	"box/sandbox/internal/state/store"
)

func TestCaptureThatReachedTheWorkspaceIsNotForgotten(t *testing.T) {
	state := store.Store{Dir: t.TempDir()}
	host, err := state.LockHost()
	for id, applied := range map[string]int{"reviewed": 0, "midway": 0, "applied": 1} {
		err = errors.Join(err, state.Save(store.Record{Receipt: receipt.Receipt{ID: id, Changes: receipt.Changes{Applied: applied}}}, nil))
	}
	if err := errors.Join(err, host.Close(), state.SetPending("midway", true)); err != nil {
		t.Fatal(err)
	}
	for id, kept := range map[string]bool{"reviewed": false, "midway": true, "applied": true} {
		if _ = (&worker{Task: Task{Op: Forget, Store: state, ID: id}}).doConfined(); state.Has(id) != kept {
			t.Errorf("the %s capture is kept: %v", id, !kept)
		}
	}
}

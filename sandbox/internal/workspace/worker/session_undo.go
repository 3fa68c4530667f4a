package worker

// A session is undone by a staged transaction for each of its runs, the last run first. A journal lists
// those runs meanwhile, and says whether all the transactions are to be committed or taken back.

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"box/receipt"
	"box/sandbox/internal/state/store"
	"box/sandbox/internal/workspace/apply"
)

// sessionName is the journal's name among the pending runs, where it makes the next box command start a recovery.
const sessionName = "session"

// sessionJournal is stored as gob, by field name.
type sessionJournal struct {
	// Runs has the oldest first.
	Runs      []string
	Committed bool
}

func (w *worker) sessionFile() string { return filepath.Join(w.Store.PendingDir(), sessionName) }

func (w *worker) readSession() (j sessionJournal, err error) {
	err = store.ReadGob(w.sessionFile(), &j)
	return j, err
}

func (w *worker) undoSession() error {
	if w.Store.IsPending(sessionName) {
		return errors.New("the interrupted undo of a session has to be settled first")
	}
	unlock, err := w.lockSession(true)
	defer unlock()
	if err == nil {
		err = store.WriteFile(w.sessionFile(), true, store.Gob(sessionJournal{Runs: w.Session}))
	}
	if err != nil {
		return err
	}
	j := sessionJournal{Runs: w.Session}
	if err = w.stageRuns(); err == nil && w.Count > 0 {
		err = store.WriteFile(w.sessionFile(), true, store.Gob(sessionJournal{Runs: w.Session, Committed: true}))
		j.Committed = err == nil
	}
	switch failure := w.settleSession(j); {
	case failure != nil:
		return fmt.Errorf("%w; nothing is lost, and the next box command tries again", errors.Join(err, failure))
	case err != nil && len(w.Kept) > 0:
		return fmt.Errorf("the undo was taken back, but for %s, which the host has changed since: %w", receipt.Some(w.Kept), err)
	case err != nil && !errors.Is(err, errCanceled):
		return fmt.Errorf("%w; nothing was changed", err)
	}
	return err
}

// stageRuns leaves Count at 0 if a conflict stops it.
func (w *worker) stageRuns() error {
	var overrides []string
	remains := apply.Remains{}
	for _, id := range slices.Backward(w.Session) {
		result, err := w.stageRun(id, remains)
		w.Kept = append(w.Kept, result.Kept...)
		switch isStopped := result.Moved == 0 && len(result.Conflicts) > 0; {
		case errors.Is(err, apply.ErrDamaged):
			return store.Damaged(id, err)
		case err != nil:
			return err
		case isStopped && !w.Resolution.Partial:
			w.Count, w.Conflicts = 0, result.Conflicts // guard: a session's undo is all or nothing
			return nil
		case isStopped:
			w.Left = append(w.Left, result.Conflicts...)
		case len(result.Conflicts) > 0:
			w.Conflicts, overrides = append(w.Conflicts, result.Conflicts...), append(overrides, overrideNote(id, result.Conflicts))
		}
		w.Count, w.Left, w.Merged = w.Count+result.Moved, append(w.Left, result.Left...), append(w.Merged, result.Merged...)
	}
	if w.Notes = append(w.Notes, overrides...); w.Count == 0 {
		w.Conflicts = w.Left
	}
	for _, conflicts := range [][]apply.Conflict{w.Conflicts, w.Left} {
		slices.SortStableFunc(conflicts, func(a, b apply.Conflict) int { return strings.Compare(a.Path, b.Path) })
	}
	w.Merged = slices.Compact(slices.Sorted(slices.Values(w.Merged)))
	return nil
}

func overrideNote(id string, conflicts []apply.Conflict) string {
	var paths []string
	for _, c := range conflicts {
		paths = append(paths, c.Path)
	}
	return fmt.Sprintf("overrode the host's changes to %s; they are kept in run %s", receipt.Some(paths), id)
}

func (w *worker) stageRun(id string, remains apply.Remains) (apply.Result, error) {
	one := *w
	one.ID, one.Merges = id, slices.DeleteFunc(slices.Clone(w.Merges), func(m Merge) bool { return m.ID != id })
	t, err := one.beginMove()
	if err != nil {
		return apply.Result{}, err
	}
	t.Staged, t.Remains = true, remains
	return t.Do()
}

// settleSession commits or reverts each run's transaction, and then ends the journal. It can be repeated.
func (w *worker) settleSession(j sessionJournal) error {
	runs := slices.Clone(j.Runs)
	if j.Committed {
		slices.Reverse(runs)
	}
	for _, id := range runs {
		if !w.Store.IsPending(id) {
			continue
		}
		kept, err := apply.Settle(w.Store.Run(id), j.Committed)
		if w.Kept = append(w.Kept, kept...); err == nil {
			err = w.conclude(id, nil)
		}
		if err != nil {
			return err
		}
	}
	return os.Remove(w.sessionFile())
}

// recoverSession settles an interrupted undo of a session. It returns the pending names that no other recovery may touch.
func (w *worker) recoverSession() (unsettled []string) {
	if !w.Store.IsPending(sessionName) {
		return nil
	}
	j, err := w.readSession()
	if err != nil {
		// Each run is then recovered alone, which loses nothing.
		w.note("the journal of an interrupted undo of a session cannot be read: %v; `box log` shows which runs are undone", err)
		return nil
	}
	if err := w.settleSession(j); err != nil {
		w.note("cannot settle the interrupted undo of a session: %v; nothing is lost, and the next box command tries again", err)
		return append(j.Runs, sessionName)
	}
	done := map[bool]string{true: "finished", false: "took back"}[j.Committed] + " the interrupted undo of a session"
	if len(w.Kept) > 0 {
		done += ", but for " + receipt.Some(w.Kept) + ", which the host has changed since"
	}
	w.note("%s", done)
	w.Kept = nil
	return nil
}

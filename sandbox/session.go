package sandbox

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"box/policy"
	"box/receipt"
	"box/sandbox/internal/history"
	"box/sandbox/internal/plan"
	"box/sandbox/internal/state/store"
	"box/sandbox/internal/workspace/apply"
	"box/sandbox/internal/workspace/worker"
)

// session is the runs of one conversation of an agent, the oldest first.
type session []*store.Record

func (h *History) session(ctx context.Context, id string) (session, error) {
	h.notify(Recover(ctx)...)
	return h.runs.Session(id)
}

// ids lists the runs whose changes a test accepts.
func (s session) ids(accepts func(receipt.Changes) bool) (ids []string) {
	for _, r := range s {
		if accepts(r.Changes) {
			ids = append(ids, r.ID)
		}
	}
	return ids
}

func wroteDirectly(c receipt.Changes) bool { return c.State == receipt.Direct && c.Total > 0 }

// LogSession lists the runs of an agent's session, newest first. id is a Command.SessionID or
// a unique prefix of one, and with "" the workspace's latest.
func (h *History) LogSession(ctx context.Context, id string) ([]Logged, error) {
	s, err := h.session(ctx, id)
	slices.Reverse(s)
	return logOf(s), err
}

// IsSessionID is IsID for sessions.
func (h *History) IsSessionID(word string) bool {
	_, err := os.Lstat(word)
	return slices.ContainsFunc(h.runs.List(false), func(r *store.Record) bool {
		return r.SessionID == word && word != "" || err != nil && history.NamesSession(word, r)
	})
}

// planSessionReview chooses what a session's runs have applied. If that is nothing, as after an undo, it takes what they hold.
func (h *History) planSessionReview(ctx context.Context, id string, task *worker.Task) (workspace string, err error) {
	s, err := h.session(ctx, id)
	if err != nil {
		return "", err
	}
	direct, held := s.ids(wroteDirectly), s.ids(history.Held.Accepts)
	task.Session = s.ids(history.Applied.Accepts)
	if task.Choice.Undo = len(task.Session) > 0; !task.Choice.Undo {
		task.Session, held = held, nil
	}
	switch {
	case len(task.Session) == 0 && len(direct) > 0:
		return "", fmt.Errorf("session %s has no stored changes: it wrote to the workspace directly", s[0].SessionID)
	case len(task.Session) == 0:
		return "", fmt.Errorf("session %s has no stored changes; box does not record the edits of an agent's file tools", s[0].SessionID)
	case task.Op == worker.Paths:
		return s[0].Workspace, nil // the diff that follows has the notes
	}
	if len(direct) > 0 {
		h.notify("this lacks what was written directly, by run " + receipt.Some(direct))
	}
	if len(held) > 0 {
		h.notify("this lacks the held changes of run " + receipt.Some(held) + "; `box diff ID` shows those")
	}
	return s[0].Workspace, nil
}

// UndoSession takes back all that the runs of an agent's session have applied, or nothing. id is as in LogSession.
// Each run's changes are then held again. The ID in the result, and in a ConflictError, is the session's.
func (h *History) UndoSession(ctx context.Context, id string, options MoveOptions) (*Moved, error) {
	if len(options.Paths) > 0 {
		return nil, errors.New("a session is undone as a whole, so it takes no paths")
	}
	s, err := h.session(ctx, id)
	if err != nil {
		return nil, err
	}
	id = s[0].SessionID
	task := worker.Task{
		Op: worker.UndoSession, Session: s.ids(history.Applied.Accepts),
		Choice: apply.Choice{Undo: true}, Resolution: apply.Resolution{Force: options.Force, Partial: options.Partial},
	}
	switch direct := s.ids(wroteDirectly); {
	case len(direct) > 0 && (!options.Partial || len(task.Session) == 0):
		return nil, fmt.Errorf("session %s wrote to the workspace directly, in run %s, and that has no undo; nothing was changed", id, receipt.Some(direct))
	case len(direct) > 0:
		h.notify("what was written directly stays, from run " + receipt.Some(direct))
	case len(task.Session) == 0:
		return nil, fmt.Errorf("session %s has no applied changes; `box log` lists the other sessions", id)
	}
	if options.Merge {
		dir, err := os.MkdirTemp("", "box-merge-")
		if err != nil {
			return nil, err
		}
		defer os.RemoveAll(dir)
		if task.Merges, err = h.mergeSession(ctx, task, s[len(s)-1], plan.Destination(dir)); err != nil {
			return nil, err
		}
	}
	result, err := h.perform(ctx, task, nil, options.Progress)
	if errors.Is(err, errNoResult) {
		h.notify(Recover(context.WithoutCancel(ctx))...)
		err = fmt.Errorf("%w; `box log --session %s` shows whether the session is undone", err, id)
	}
	switch {
	case err != nil:
		return nil, err
	case result.Count == 0 && len(result.Conflicts) > 0:
		details := history.Refusal{Conflicts: result.Conflicts, Undo: true, Session: true, Merge: options.Merge, Partial: options.Partial}
		return nil, &ConflictError{ID: id, Paths: history.PathsOf(result.Conflicts, nil), Open: details.Open(), Kept: result.Kept, details: details}
	}
	return &Moved{
		ID: id, Count: result.Count, Protected: []string{},
		Overridden: history.PathsOf(result.Conflicts, nil), Merged: result.Merged, Left: history.PathsOf(result.Left, nil),
	}, nil
}

// mergeSession prepares the merges of every run before any is undone. Each starts from what the later runs' undos will leave.
func (h *History) mergeSession(ctx context.Context, undo worker.Task, last *store.Record, dir string) (all []worker.Merge, err error) {
	ranUnder := &policy.Policy{Isolation: last.Sandbox.Isolation}
	if request, err := h.store.Request(last); err == nil { // without it, a virtual machine has its defaults
		ranUnder = &request.Policy
	}
	standing := map[string]worker.Version{}
	for _, id := range slices.Backward(undo.Session) {
		task := worker.Task{Op: worker.PrepareMerges, ID: id, Choice: undo.Choice, Dir: filepath.Join(dir, id), Standing: standing, Earlier: dir}
		result, err := h.perform(ctx, task, nil, nil)
		if err == nil && len(result.Prepared) > 0 {
			_, _, err = runGit(ctx, ranUnder, gitJob{script: mergeScript, workspace: task.Dir, changes: policy.Direct})
		}
		if err != nil {
			return nil, fmt.Errorf("cannot merge: %w; nothing was written", err)
		}
		maps.Copy(standing, result.Restored)
		for _, merge := range result.Prepared {
			if _, err := os.Lstat(filepath.Join(merge.Folder, worker.MergeResult)); err == nil {
				standing[merge.Path] = worker.Version{Top: merge.Folder, At: worker.MergeResult}
			}
		}
		all = append(all, result.Prepared...)
	}
	return all, nil
}

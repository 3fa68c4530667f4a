package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"box/policy"
	"box/receipt"
	"box/sandbox/internal/history"
	"box/sandbox/internal/plan"
	"box/sandbox/internal/state/store"
	"box/sandbox/internal/verdict"
	"box/sandbox/internal/workspace/apply"
	"box/sandbox/internal/workspace/worker"
)

// MoveOptions adjust an apply or an undo.
type MoveOptions struct {
	// Paths limits it to the changes at or below these, which are absolute or start
	// at the current folder.
	Paths []string
	// Force overrides conflicts. The host's versions are kept, so an undo of
	// the apply, or an apply after the undo, brings them back.
	Force bool
	// Merge also takes the text files that both sides changed, where their lines do not overlap. It needs git.
	Merge bool
	// Partial moves what it can, and leaves the conflicts as they are.
	Partial bool
	// Branch, for an apply, lands the changes as a new git branch of that name, and leaves the checkout alone.
	Branch string
	// Protected also applies the changes to protected paths.
	Protected bool
	// Progress is told how far a long move has come. It may be nil.
	Progress func(done, total int)
}

// Moved is what an apply or an undo did.
type Moved struct {
	ID    string `json:"id"`
	Count int    `json:"count"`
	// Overridden lists the conflicts that Force overrode.
	Overridden []string `json:"overridden"`
	// Protected lists the protected paths that are still held.
	Protected []string `json:"protected"`
	// Merged lists the files that Merge joined, and Left the conflicts that Partial left out.
	Merged []string `json:"merged,omitempty"`
	Left   []string `json:"left,omitempty"`
	// Branch is the one that was made. ID is then the run that made it.
	Branch string `json:"branch,omitempty"`
}

// ConflictError refuses a move because the host has changed the same paths, or is using them.
type ConflictError struct {
	ID    string
	Paths []string
	// Open lists those of the Paths that a program on the host has open for writing.
	Open []string
	// Box is "" unless the changes are that named box's.
	Box string
	// Kept lists the paths that were moved even so, because the host changed them again before box could roll them back.
	Kept []string

	details history.Refusal
}

func (e *ConflictError) Error() string {
	details := e.details
	// An error that was made outside this package has only the exported fields.
	if details.Conflicts == nil {
		for _, path := range e.Paths {
			details.Conflicts = append(details.Conflicts, apply.Conflict{Path: path, Open: slices.Contains(e.Open, path)})
		}
	}
	return details.Explain(e.ID, e.Box, e.Kept)
}

// Apply writes a run's held changes to the workspace: all that were chosen, or none.
func (h *History) Apply(ctx context.Context, id string, options MoveOptions) (*Moved, error) {
	if options.Branch != "" && (options.Merge || options.Partial) {
		return nil, errors.New("a branch has no conflicts with the checkout, so --branch takes no --merge or --partial")
	}
	if h.isBox(id) {
		return h.applyBox(ctx, id, options)
	}
	query := history.Held
	if !options.Protected && id == "" {
		query.Accepts = func(c receipt.Changes) bool { return c.State == receipt.Held && c.Held > 0 }
	}
	record, err := h.find(ctx, id, query)
	if err != nil {
		return nil, err
	}
	if record.WorkspaceSource != "" { // guard: an image's workspace takes no apply
		return nil, errNoHost(record.ID)
	}
	if record.Changes.State == receipt.Applied && !options.Protected {
		return nil, fmt.Errorf("run %s is already applied, but for protected paths; `box apply --protected` writes those", record.ID)
	}
	return h.apply(ctx, record, options)
}

func (h *History) apply(ctx context.Context, record *store.Record, options MoveOptions) (*Moved, error) {
	if options.Branch != "" {
		return h.branch(ctx, record, options)
	}
	defer pruneCachesIfDue(h.store, &record.Receipt)
	return h.move(ctx, record, apply.Choice{}, options)
}

// Undo takes a run's applied changes back, and holds them again.
func (h *History) Undo(ctx context.Context, id string, options MoveOptions) (*Moved, error) {
	record, err := h.find(ctx, h.branchOf(id), history.Applied)
	if err != nil {
		return nil, err
	}
	return h.move(ctx, record, apply.Choice{Undo: true}, options)
}

// prepareMove returns the run's request and the worker's task. Before an apply it runs filesystem.check.
func (h *History) prepareMove(ctx context.Context, record *store.Record, choice apply.Choice, options MoveOptions) (*store.Request, worker.Task, error) {
	choice.Protected = options.Protected
	// A run that applies its own changes (Fresh) skips the logs that the host has open and applies the rest.
	// Otherwise a test that wrote to a server's log would keep all its changes from the agent's next command.
	task := worker.Task{Op: worker.Move, ID: record.ID, Choice: choice, Resolution: apply.Resolution{Force: options.Force, Partial: options.Partial, SpareLogs: choice.Fresh}}
	request, err := h.store.Request(record)
	if err != nil && choice.Undo {
		request, err = &store.Request{Policy: *policy.Default()}, nil
	}
	if err == nil {
		task.Choice.Paths, err = history.RelativePaths(record.Workspace, options.Paths)
	}
	if err == nil && !choice.Undo {
		err = h.check(ctx, request, task)
	}
	return request, task, err
}

func (h *History) move(ctx context.Context, record *store.Record, choice apply.Choice, options MoveOptions) (*Moved, error) {
	request, task, err := h.prepareMove(ctx, record, choice, options)
	if err != nil {
		return nil, err
	}
	if options.Merge {
		dir, err := os.MkdirTemp("", "box-merge-")
		if err != nil {
			return nil, err
		}
		defer os.RemoveAll(dir)
		if task.Merges, err = h.merge(ctx, request, task, plan.Destination(dir)); err != nil {
			return nil, err
		}
	}
	result, err := h.perform(ctx, task, nil, options.Progress)
	if errors.Is(err, errNoResult) || err != nil && h.store.IsPending(record.ID) { // guard: a run settles its own apply
		result.Count, err = h.countMoved(context.WithoutCancel(ctx), record, choice.Undo, err)
	}
	switch {
	case err != nil:
		return nil, err
	case len(result.Conflicts) > 0 && result.Count == 0:
		details := history.Refusal{Conflicts: result.Conflicts, Undo: choice.Undo, Merge: options.Merge, Partial: options.Partial, InRepository: record.GitCommit != nil}
		return nil, &ConflictError{ID: record.ID, Paths: history.PathsOf(result.Conflicts, nil), Open: details.Open(), Kept: result.Kept, details: details}
	}
	moved := &Moved{ID: record.ID, Count: result.Count, Overridden: history.PathsOf(result.Conflicts, nil), Protected: append([]string{}, result.Protected...), Merged: result.Merged}
	if len(result.Left) > 0 {
		moved.Left = history.PathsOf(result.Left, nil)
	}
	return moved, nil
}

var errInterrupted = errors.New("the workspace may be between two states; nothing is lost, and the next box command tries again")

// countMoved recovers a move whose worker died, at whatever step, and reads from the store how many changes were made.
func (h *History) countMoved(ctx context.Context, before *store.Record, undo bool, failure error) (moved int, err error) {
	h.notify(Recover(ctx)...)
	if h.store.IsPending(before.ID) {
		return 0, fmt.Errorf("%w; %w", failure, errInterrupted)
	}
	after, err := h.store.Load(before.ID)
	if err != nil {
		return 0, fmt.Errorf("%w; %w; %w", failure, err, errInterrupted)
	}
	if moved = after.Changes.Applied - before.Changes.Applied; undo {
		moved = -moved
	}
	if moved <= 0 {
		return 0, fmt.Errorf("%w; nothing was changed", failure)
	}
	h.notify(failure.Error() + " after the last file had moved; overridden conflicts and protected paths are not listed")
	return moved, nil
}

// applyAtOnce implements `--changes apply`. A run that box stopped stays held.
func (r *run) applyAtOnce(ctx context.Context) error {
	rec := r.receipt
	if rec.Changes.State != receipt.Held || rec.Status != receipt.Exited && rec.Status != receipt.Signaled { // guard: a stopped run is held
		return nil
	}
	h := &History{store: r.store, Notify: func(note string) { r.warn(note) }}
	moved, err := h.move(ctx, &store.Record{Receipt: *rec}, apply.Choice{Fresh: true}, MoveOptions{Progress: r.command.Progress})
	if conflict, ok := errors.AsType[*ConflictError](err); ok && len(conflict.Kept) > 0 {
		err = errors.Join(err, r.reloadChanges())
	}
	if errors.Is(err, errInterrupted) {
		return fmt.Errorf("the command %s, but its apply was interrupted: %w", verdict.PastTense(rec), err)
	} else if err != nil {
		return fmt.Errorf("the command %s, but its changes were not applied: %w", verdict.PastTense(rec), err)
	}
	if len(moved.Protected) > 0 {
		r.warn("protected paths were not applied: " + receipt.Some(moved.Protected))
	}
	err = r.reloadChanges()
	rec.Changes.Open = moved.Left
	return err
}

func (r *run) reloadChanges() error {
	stored, err := r.store.Load(r.receipt.ID)
	if err == nil {
		r.receipt.Changes = stored.Changes
	}
	return err
}

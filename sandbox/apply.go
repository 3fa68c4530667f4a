package sandbox

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"box/receipt"
	"box/sandbox/internal/clerk"
	"box/sandbox/internal/store"
	"box/sandbox/internal/transaction"
	"box/sandbox/internal/view"
)

// MoveOptions adjust an apply or an undo.
type MoveOptions struct {
	// Paths keeps to the changes at or below these, which are absolute or start
	// at the current folder.
	Paths []string
	// Force goes on despite conflicts. What the host had is kept, so the
	// opposite command brings it back.
	Force bool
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
}

// ConflictError refuses a move because the host has changed the same paths.
type ConflictError struct {
	ID    string
	Paths []string
}

func (e *ConflictError) Error() string {
	return fmt.Sprintf("conflict: the host has changed %s, as run %s did; nothing was written, and --force overrides", receipt.Some(e.Paths), e.ID)
}

// Apply writes a run's held changes to the workspace: all that were chosen, or none.
func (h *History) Apply(ctx context.Context, id string, options MoveOptions) (*Moved, error) {
	if h.isBox(id) {
		return h.applyBox(ctx, id, options)
	}
	w := withHeld
	if !options.Protected && id == "" {
		w.suits = func(c receipt.Changes) bool { return c.State == receipt.Held && c.Held > 0 }
	}
	record, err := h.find(ctx, id, w)
	if err != nil {
		return nil, err
	}
	if record.Changes.State == receipt.Applied && !options.Protected {
		return nil, fmt.Errorf("run %s is already applied, but for protected paths; `box apply --protected` writes those", record.ID)
	}
	return h.move(ctx, record, transaction.Choice{}, options)
}

// Undo takes a run's applied changes back, and holds them again.
func (h *History) Undo(ctx context.Context, id string, options MoveOptions) (*Moved, error) {
	record, err := h.find(ctx, id, withApplied)
	if err != nil {
		return nil, err
	}
	return h.move(ctx, record, transaction.Choice{Undo: true}, options)
}

func (h *History) move(ctx context.Context, record *store.Record, choice transaction.Choice, options MoveOptions) (*Moved, error) {
	request, err := h.store.Request(record)
	if err != nil && !choice.Undo {
		return nil, err
	}
	choice.Protected = options.Protected
	task := clerk.Task{Op: clerk.Move, ID: record.ID, Force: options.Force, Choice: choice}
	if task.Choice.Paths, err = relativePaths(record.Workspace, options.Paths); err != nil {
		return nil, err
	}
	if !choice.Undo {
		if err := h.check(ctx, request, task); err != nil {
			return nil, err
		}
	}
	result, err := h.perform(ctx, task, nil, options.Progress)
	if errors.Is(err, errNoResult) || err != nil && h.store.IsPending(record.ID) {
		result.Count, err = h.settle(context.WithoutCancel(ctx), record, choice.Undo, err)
	}
	switch {
	case err != nil:
		return nil, err
	case len(result.Conflicts) > 0 && !options.Force:
		return nil, &ConflictError{record.ID, result.Conflicts}
	}
	return &Moved{record.ID, result.Count, append([]string{}, result.Conflicts...), append([]string{}, result.Protected...)}, nil
}

var errUnsettled = errors.New("the workspace may be between two states; nothing is lost, and the next box command tries again")

// settle finds out how many changes a move made that broke off. It may have come to any step, so only the store knows.
func (h *History) settle(ctx context.Context, before *store.Record, undo bool, failure error) (moved int, err error) {
	h.notify(Recover(ctx)...)
	if h.store.IsPending(before.ID) {
		return 0, fmt.Errorf("%w; %w", failure, errUnsettled)
	}
	after, err := h.store.Load(before.ID)
	if err != nil {
		return 0, fmt.Errorf("%w; %w; %w", failure, err, errUnsettled)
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

// relativePaths follows the links on the way to a path, but not the path itself.
func relativePaths(workspace string, paths []string) ([]string, error) {
	var relative []string
	for _, spelled := range paths {
		path, err := filepath.Abs(spelled)
		if err != nil {
			return nil, err
		}
		if view.Destination(path) == workspace {
			path = workspace
		} else if !view.Within(path, workspace) {
			path = filepath.Join(view.Destination(filepath.Dir(path)), filepath.Base(path))
		}
		if !view.Within(path, workspace) {
			return nil, fmt.Errorf("%s is outside the run's workspace, %s", spelled, workspace)
		}
		relative = append(relative, filepath.Join(".", path[len(workspace):]))
	}
	return relative, nil
}

// applyAtOnce serves `--changes apply`. A run that box stopped stays held.
func (r *run) applyAtOnce(ctx context.Context) error {
	rec := r.receipt
	if rec.Changes.State != receipt.Held || rec.Status != receipt.Exited && rec.Status != receipt.Signaled {
		return nil
	}
	h := &History{store: r.store, Notify: func(note string) { r.warn(note) }}
	moved, err := h.move(ctx, &store.Record{Receipt: *rec}, transaction.Choice{Fresh: true}, MoveOptions{Progress: r.command.Progress})
	if errors.Is(err, errUnsettled) {
		return fmt.Errorf("the command %s, but its apply was interrupted: %w", pastTense(rec), err)
	} else if err != nil {
		return fmt.Errorf("the command %s, but its changes were not applied: %w", pastTense(rec), err)
	}
	if len(moved.Protected) > 0 {
		r.warn("protected paths were not applied: " + receipt.Some(moved.Protected))
	}
	stored, err := r.store.Load(rec.ID)
	if err == nil {
		rec.Changes = stored.Changes
	}
	return err
}

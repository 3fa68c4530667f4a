package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"box/policy"
	"box/receipt"
	"box/sandbox/internal/history"
	"box/sandbox/internal/state/boxes"
	"box/sandbox/internal/state/store"
	"box/sandbox/internal/supervisor"
	"box/sandbox/internal/workspace/apply"
	"box/sandbox/internal/workspace/worker"
)

func (h *History) isBox(name string) bool { return boxes.Exists(h.store, name) }

// planBox returns a run that has a named box's plan. It is never executed.
func (h *History) planBox(ctx context.Context, stored *boxes.Box) (*run, error) {
	if err := stored.Check(); err != nil {
		return nil, err
	}
	// An agent's box may be in direct mode now, and still have changes from before.
	holding := stored.Policy
	holding.Filesystem.Changes = policy.Hold
	r := newRun(&holding, Command{Args: []string{"box", "apply", stored.Name}, Dir: stored.Workspace})
	r.store, r.image, r.account, r.receipt.Sandbox.Image = h.store, stored.Image, stored.Account, describeImage(stored.Image)
	_ = r.sealSecrets() // the plan needs only the paths of their files
	// An image's workspace is in the cache, which may have lost it.
	if holding.Filesystem.ImageWorkspace != "" {
		if err := r.holdImage(ctx); err != nil {
			return nil, err
		}
		r.heldImage.Release() // the box's record keeps it
	}
	setup, err := r.makeSetup("true")
	if err == nil {
		r.place(&setup.Plan)
	}
	return r, err
}

// planReview points a task at a named box's layers, or with since at their difference from a snapshot.
func (h *History) planReview(ctx context.Context, name, since string, task *worker.Task) error {
	h.notify(Recover(ctx)...)
	stored, err := boxes.Load(h.store, name)
	if err != nil {
		return err
	}
	r, err := h.planBox(ctx, stored)
	if err != nil {
		return err
	}
	if since != "" {
		at, err := findSnapshot(stored, since)
		if err != nil {
			return err
		}
		task.Since = &stored.Snapshots[at]
	}
	if torn := stored.Torn(); torn != "" && task.Op != worker.Paths {
		h.notify(torn)
	}
	task.ID, task.Box, task.Plan = r.receipt.ID, stored, r.plan
	return nil
}

// capture copies a named box's changes, or those at some paths, into a new held run. It fails if there are none.
func (h *History) capture(ctx context.Context, stored *boxes.Box, paths []string) (*store.Record, error) {
	r, err := h.planBox(ctx, stored)
	if err != nil {
		return nil, err
	}
	if paths, err = history.RelativePaths(r.plan.Workspace, paths); err != nil {
		return nil, err
	}
	_, hangUp := control(stored, supervisor.Pause, "")
	result, err := h.perform(ctx, worker.Task{Op: worker.Capture, ID: r.receipt.ID, Box: stored, Plan: r.plan, Choice: apply.Choice{Paths: paths}}, nil, nil)
	switch hangUp(); {
	case err != nil:
		return nil, err
	case result.Changes.Total == 0 && len(paths) > 0:
		return nil, fmt.Errorf("box %s has no change to move at %s", stored.Name, receipt.Some(paths))
	case result.Changes.Total == 0:
		return nil, fmt.Errorf("box %s does not differ from its workspace, so there is nothing to apply", stored.Name)
	}
	result.Changes.Mode, result.Changes.Files = r.receipt.Changes.Mode, append(r.receipt.Changes.Files, result.Changes.Files...)
	if commit := cmp.Or(result.Commit, r.plan.Repository.Commit()); commit != "" {
		r.receipt.GitCommit = &commit
	}
	r.receipt.Changes = receipt.Changes(result.Changes)
	r.receipt.Status, r.receipt.Message = receipt.Exited, "the changes of box "+stored.Name
	return &store.Record{Receipt: *r.receipt}, r.save(r.request())
}

func (h *History) applyBox(ctx context.Context, name string, options MoveOptions) (*Moved, error) {
	h.notify(Recover(ctx)...)
	b, err := OpenBox(name)
	if err != nil {
		return nil, err
	}
	if !b.stored.Policy.Filesystem.OnHost() { // guard: an image's workspace takes no apply (2)
		return nil, errNoHost(name)
	}
	var record *store.Record
	err = b.locked(func(stored *boxes.Box) (err error) {
		if torn := stored.Torn(); torn != "" && !options.Force {
			return errors.New(torn + "; review them with `box diff " + name + "`, and apply them with --force")
		}
		record, err = h.capture(ctx, stored, options.Paths)
		return err
	})
	if err != nil {
		return nil, err
	}
	moved, err := h.apply(ctx, record, options)
	if err != nil || options.Branch != "" {
		h.forget(ctx, record.ID)
	}
	if conflict, ok := errors.AsType[*ConflictError](err); ok {
		conflict.Box = name
	}
	return moved, err
}

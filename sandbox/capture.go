package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"box/receipt"
	"box/sandbox/internal/plan"
	"box/sandbox/internal/state/boxes"
	"box/sandbox/internal/state/store"
	"box/sandbox/internal/supervisor"
	"box/sandbox/internal/workspace/apply"
	"box/sandbox/internal/workspace/worker"
)

func (h *History) isBox(name string) bool { return boxes.Exists(h.store, name) }

// planBox returns a run that stands for a named box, with its plan.
func (h *History) planBox(stored *boxes.Box) (*run, error) {
	if err := stored.Check(); err != nil {
		return nil, err
	}
	r := newRun(&stored.Policy, Command{Args: []string{"box", "apply", stored.Name}, Dir: stored.Workspace})
	r.store, r.image, r.receipt.Sandbox.Image = h.store, stored.Image, describeImage(stored.Image)
	_ = r.sealSecrets() // only their files matter here
	setup, err := r.makeSetup("true")
	if err == nil {
		r.place(&setup.Plan)
	}
	return r, err
}

// reviewBox has a task read a named box's files where they lie.
func (h *History) reviewBox(ctx context.Context, name string, task worker.Task, options ReviewOptions, perform func(worker.Task) error) error {
	h.notify(Recover(ctx)...)
	stored, err := boxes.Load(h.store, name)
	if err != nil {
		return err
	}
	r, err := h.planBox(stored)
	if err != nil {
		return err
	}
	if task.Choice.Paths, err = relativePaths(r.plan.Workspace, options.Paths); err != nil {
		return err
	}
	if options.Since != "" {
		at, err := findSnapshot(stored, options.Since)
		if err != nil {
			return err
		}
		task.Since = &stored.Snapshots[at]
	}
	if torn := stored.Torn(); torn != "" && task.Op != worker.Paths {
		h.notify(torn)
	}
	// A patch may wait in a pager, and the box must not wait with it.
	how := supervisor.Pause
	if task.Op == worker.Diff {
		how = supervisor.Record
	}
	_, letGo := control(stored, how, "")
	defer letGo()
	task.ID, task.Box, task.Plan = r.receipt.ID, stored, r.plan
	return perform(task)
}

// capture holds a copy of a named box's changes at some paths as a run, unless there are none.
func (h *History) capture(ctx context.Context, stored *boxes.Box, paths []string) (*store.Record, error) {
	r, err := h.planBox(stored)
	if err != nil {
		return nil, err
	}
	if paths, err = relativePaths(r.plan.Workspace, paths); err != nil {
		return nil, err
	}
	_, letGo := control(stored, supervisor.Pause, "")
	result, err := h.perform(ctx, worker.Task{Op: worker.Capture, ID: r.receipt.ID, Box: stored, Plan: r.plan, Choice: apply.Choice{Paths: paths}}, nil, nil)
	switch letGo(); {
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
	r.receipt.Changes = result.Changes
	r.conclude(receipt.Exited, 0, "the changes of box "+stored.Name)
	return &store.Record{Receipt: *r.receipt}, r.save(r.request())
}

func (h *History) applyBox(ctx context.Context, name string, options MoveOptions) (*Moved, error) {
	h.notify(Recover(ctx)...)
	b, err := OpenBox(name)
	if err != nil {
		return nil, err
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
		_, _ = h.perform(context.WithoutCancel(ctx), worker.Task{Op: worker.Forget, ID: record.ID}, nil, nil) // else it is pruned in time
	}
	if conflict, ok := errors.AsType[*ConflictError](err); ok {
		conflict.Box = name
	}
	return moved, err
}

// relativePaths follows the links on the way to a path, but not the path itself.
func relativePaths(workspace string, paths []string) ([]string, error) {
	var relative []string
	for _, spelled := range paths {
		path, err := filepath.Abs(spelled)
		if err != nil {
			return nil, err
		}
		if plan.Destination(path) == workspace {
			path = workspace
		} else if !plan.Within(path, workspace) {
			path = filepath.Join(plan.Destination(filepath.Dir(path)), filepath.Base(path))
		}
		if !plan.Within(path, workspace) {
			return nil, fmt.Errorf("%s is outside the run's workspace, %s", spelled, workspace)
		}
		relative = append(relative, filepath.Join(".", path[len(workspace):]))
	}
	return relative, nil
}

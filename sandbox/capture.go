package sandbox

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"box/receipt"
	"box/sandbox/internal/boxes"
	"box/sandbox/internal/changes"
	"box/sandbox/internal/clerk"
	"box/sandbox/internal/keeper"
	"box/sandbox/internal/store"
	"box/sandbox/internal/transaction"
)

func (h *History) isBox(name string) bool { return boxes.Exists(h.store, name) }

// withCapture holds a copy of a named box's changes as a run, for work to review
// or apply. The run is kept only if work says so, or has begun to apply it.
func (h *History) withCapture(ctx context.Context, name string, work func(*boxes.Box, *store.Record) (keep bool, err error)) error {
	h.notify(Recover(ctx)...)
	b, err := OpenBox(name)
	if err != nil {
		return err
	}
	var record *store.Record
	var captured boxes.Box
	err = b.locked(func(stored *boxes.Box) (err error) {
		captured = *stored
		record, err = h.capture(ctx, stored)
		return err
	})
	if err != nil {
		return err
	}
	keep, err := work(&captured, record)
	if !keep && record.Changes.Total > 0 {
		_, _ = h.perform(context.WithoutCancel(ctx), clerk.Task{Op: clerk.Forget, ID: record.ID}, nil, nil) // else it is pruned in time
	}
	return err
}

func (h *History) capture(ctx context.Context, stored *boxes.Box) (*store.Record, error) {
	if err := stored.Check(); err != nil {
		return nil, err
	}
	r := newRun(&stored.Policy, Command{Args: []string{"box", "apply", stored.Name}, Dir: stored.Workspace})
	r.store, r.image, r.receipt.Sandbox.Image = h.store, stored.Image, describeImage(stored.Image)
	_ = r.sealSecrets() // only their files matter here
	plan, err := r.plan("true")
	if err != nil {
		return nil, err
	}
	r.place(&plan.View)
	_, letGo := control(stored, keeper.Pause, "")
	result, err := h.perform(ctx, clerk.Task{Op: clerk.Capture, ID: r.receipt.ID, Box: stored, View: r.view}, nil, nil)
	if letGo(); err != nil {
		return nil, err
	}
	result.Changes.Mode, result.Changes.Files = r.receipt.Changes.Mode, append(r.receipt.Changes.Files, result.Changes.Files...)
	r.receipt.Changes = result.Changes
	r.conclude(receipt.Exited, 0, "the changes of box "+stored.Name)
	if result.Changes.Total > 0 {
		err = r.save(r.request())
	}
	return &store.Record{Receipt: *r.receipt}, err
}

func (h *History) reviewBox(ctx context.Context, name string, review func(id string) error) error {
	return h.withCapture(ctx, name, func(stored *boxes.Box, record *store.Record) (bool, error) {
		if torn := stored.Torn(); torn != "" {
			h.notify(torn)
		}
		if record.Changes.Total == 0 {
			h.notify("box " + name + " does not differ from its workspace")
			return false, nil
		}
		return false, review(record.ID)
	})
}

func (h *History) applyBox(ctx context.Context, name string, options MoveOptions) (moved *Moved, err error) {
	// File times come from the coarse clock, and those in a new folder date from the capture.
	var began unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_REALTIME_COARSE, &began); err != nil {
		return nil, err
	}
	err = h.withCapture(ctx, name, func(stored *boxes.Box, record *store.Record) (bool, error) {
		if torn := stored.Torn(); torn != "" && !options.Force {
			return false, errors.New(torn + "; review them with `box diff " + name + "`, and apply them with --force")
		}
		if record.Changes.Total == 0 {
			return false, fmt.Errorf("box %s does not differ from its workspace, so there is nothing to apply", name)
		}
		if moved, err = h.move(ctx, record, transaction.Choice{}, options); err != nil {
			return false, err
		}
		return true, noteApply(stored, began)
	})
	return moved, err
}

// noteApply keeps what an apply wrote from being a conflict for the next one. The host's
// earlier edits stay conflicts, since the apply may have left their paths out.
func noteApply(captured *boxes.Box, began unix.Timespec) error {
	span := changes.Span{From: began.Nano(), To: time.Now().UnixNano()}
	return (&Box{captured}).locked(func(stored *boxes.Box) error {
		stored.Applies = append(stored.Applies, span)
		return stored.Save()
	})
}

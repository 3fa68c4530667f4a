package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"box/policy"
	"box/receipt"
	"box/sandbox/internal/state/boxes"
	"box/sandbox/internal/supervisor"
)

// withState calls work with a read-only state of the box's files as they are now. If the box has no process,
// its writable layer is simply frozen. Otherwise the processes keep that layer, and the state gets a copy of it.
func (b *Box) withState(work func(stored *boxes.Box, now boxes.State) error) error {
	return b.locked(func(stored *boxes.Box) error { return withStateOf(stored, work) })
}

// withStateOf is withState for a box that is locked.
func withStateOf(stored *boxes.Box, work func(stored *boxes.Box, now boxes.State) error) error {
	if stored.Live == "" {
		return work(stored, stored.State)
	}
	layer, err := stored.NewLayer()
	if err != nil {
		return err
	}
	status, hangUp := control(stored, supervisor.Checkpoint, stored.Paths(layer)[0])
	defer hangUp()
	if status == nil || status.Stopped {
		_ = os.Remove(stored.Paths(layer)[0]) // on failure, the next collection removes it
		stored.Freeze()
		return inOrder(stored.Save, func() error { return work(stored, stored.State) })
	}
	if status.Failure != "" {
		return errors.New(status.Failure)
	}
	now := stored.State
	now.Frozen = append([]string{layer}, now.Frozen...)
	return work(stored, now)
}

func tagged(stored *boxes.Box, tag string) int {
	return slices.IndexFunc(stored.Snapshots, func(s boxes.Snapshot) bool { return s.Tag == tag })
}

func findSnapshot(stored *boxes.Box, tag string) (int, error) {
	if at := tagged(stored, tag); at >= 0 {
		return at, nil
	}
	tags := []string{"none"}
	for i, snapshot := range stored.Snapshots {
		tags = append(tags[:i], snapshot.Tag)
	}
	return 0, fmt.Errorf("box %s has no snapshot %.80q; it has %s", stored.Name, tag, receipt.Some(tags))
}

func (b *Box) checkHolds() error {
	if b.stored.Policy.Filesystem.Changes == policy.Direct {
		return fmt.Errorf("box %s writes to its workspace directly, which no snapshot covers", b.Name())
	}
	return nil
}

// Snapshot keeps the box's files, as they are now, under a new tag. Its processes go on.
func (b *Box) Snapshot(tag string) error {
	if err := boxes.CheckName("tag", tag); err != nil {
		return err
	}
	if err := b.checkHolds(); err != nil {
		return err
	}
	return b.withState(func(stored *boxes.Box, now boxes.State) error {
		if tagged(stored, tag) >= 0 {
			return fmt.Errorf("box %s already has a snapshot %s; choose another tag", b.Name(), tag)
		}
		stored.Snapshots = append(stored.Snapshots, boxes.Snapshot{Tag: tag, State: now})
		return stored.Save()
	})
}

// Rollback takes the box's files back to a snapshot, and returns how many
// processes it ended for that. Every snapshot stays.
func (b *Box) Rollback(ctx context.Context, tag string) (ended int, err error) {
	err = b.locked(func(stored *boxes.Box) error {
		at, err := findSnapshot(stored, tag)
		if err = cmp.Or(b.checkHolds(), err); err != nil {
			return err
		}
		status, hangUp := control(stored, supervisor.Stop, "")
		defer hangUp()
		if status != nil {
			ended = status.Processes
		}
		// Only the layers go back. The record of applies stays, since the host still has those files.
		stored.Frozen, stored.Live = stored.Snapshots[at].Frozen, ""
		return stored.Save()
	})
	if err == nil {
		_ = collect(ctx, b.stored.Store) // a later collection tries again
	}
	return ended, err
}

// Stop ends the box's processes. Its files stay, and the next command starts it again.
func (b *Box) Stop() error {
	return b.locked(func(stored *boxes.Box) error {
		_, hangUp := control(stored, supervisor.Stop, "")
		hangUp()
		return nil
	})
}

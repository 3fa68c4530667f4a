package sandbox

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"

	"box/sandbox/internal/clerk"
	"box/sandbox/internal/keeper"
	"box/sandbox/internal/store"
)

var errNoInit = errors.New("the program must call sandbox.Init first")

// perform has a keeper do a task, and returns its result even beside an error.
// output and progress may be nil.
func perform(ctx context.Context, task clerk.Task, output io.Writer, progress func(done, total int)) (*clerk.Result, error) {
	result := &clerk.Result{Failure: "box's keeper process was killed; the next box command settles what it left"}
	if !initialized.Load() {
		return result, errNoInit
	}
	ours, theirs, err := os.Pipe()
	if err != nil {
		return result, err
	}
	k, err := keeper.Start(false)
	defer theirs.Close()
	if err != nil {
		return result, errors.Join(err, ours.Close())
	}
	defer k.Close()
	copied := make(chan error, 1)
	go func() {
		_, err := io.Copy(cmp.Or(output, io.Discard), ours)
		copied <- errors.Join(err, ours.Close())
	}()
	k.Send(keeper.Opening{Task: &task}, theirs)
	_ = theirs.Close()
	defer context.AfterFunc(ctx, func() { k.Send(keeper.Order{Cancel: true}) })()
	for report := range k.Reports {
		if report.Progress != nil && progress != nil {
			progress(report.Progress[0], report.Progress[1])
		}
		result = cmp.Or(report.Result, result)
	}
	if err := <-copied; err != nil || result.Failure == "" {
		return result, err
	}
	return result, errors.New(result.Failure)
}

// Recover settles any apply or undo that was interrupted, and says what it did.
// Run and the methods of History do this by themselves.
func Recover(ctx context.Context) []string {
	dir, err := store.Locate("XDG_STATE_HOME", ".local/state")
	if err != nil || len(store.Store{Dir: dir}.Pending()) == 0 {
		return nil
	}
	state, err := store.Open()
	if err != nil {
		return []string{err.Error()}
	}
	result, err := perform(ctx, clerk.Task{Op: clerk.Recover, Store: state}, nil, nil)
	if err != nil {
		return append(result.Notes, err.Error())
	}
	return result.Notes
}

// pruneInBackground leaves a keeper to it, so that no run waits for a prune.
func pruneInBackground(state store.Store) {
	if k, err := keeper.Start(true); err == nil {
		k.Send(keeper.Opening{Task: &clerk.Task{Op: clerk.Prune, Store: state, MaxAge: store.MaxAge}})
		go k.Close()
	}
}

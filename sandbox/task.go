package sandbox

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"

	"box/sandbox/internal/state/store"
	"box/sandbox/internal/supervisor"
	"box/sandbox/internal/workspace/worker"
)

var (
	errNoInit   = errors.New("the program must call sandbox.Init first")
	errNoResult = errors.New("box's keeper process was killed")
)

// perform has a supervisor do a task, and returns its result even beside an error.
// output and progress may be nil.
func perform(ctx context.Context, task worker.Task, output io.Writer, progress func(done, total int)) (*worker.Result, error) {
	ours, theirs, err := os.Pipe()
	if err != nil {
		return &worker.Result{}, err
	}
	return delegate(ctx, task, []*os.File{theirs}, progress, func() error {
		_, err := io.Copy(cmp.Or(output, io.Discard), ours)
		return errors.Join(err, ours.Close())
	})
}

// delegate closes the first attached file, a pipe whose other end carry serves.
func delegate(ctx context.Context, task worker.Task, attached []*os.File, progress func(done, total int), carry func() error) (*worker.Result, error) {
	none := &worker.Result{}
	carried := make(chan error, 1)
	go func() { carried <- carry() }()
	defer attached[0].Close()
	if !initialized.Load() {
		return none, errNoInit
	}
	client, err := supervisor.Start(false)
	if err != nil {
		return none, err
	}
	defer client.Close()
	client.Send(supervisor.Opening{Task: supervisor.Pack(&task)}, attached...)
	_ = attached[0].Close()
	defer context.AfterFunc(ctx, func() { client.Send(supervisor.Order{Cancel: true}) })()
	result := none
	for report := range client.Reports {
		if report.Progress != nil && progress != nil {
			progress(report.Progress[0], report.Progress[1])
		}
		result = cmp.Or(report.Result.Unpack(), result)
	}
	switch err := <-carried; {
	case err != nil:
		return result, err
	case result == none:
		return none, errNoResult
	case result.Failure != "":
		return result, errors.New(result.Failure)
	}
	return result, nil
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
	result, err := perform(ctx, worker.Task{Op: worker.Recover, Store: state}, nil, nil)
	if err != nil {
		return append(result.Notes, err.Error())
	}
	return result.Notes
}

// pruneInBackground leaves a supervisor to it, so that no run waits for a prune.
func pruneInBackground(state store.Store) {
	if client, err := supervisor.Start(true); err == nil {
		client.Send(supervisor.Opening{Task: supervisor.Pack(&worker.Task{Op: worker.Prune, Store: state, MaxAge: store.MaxAge})})
		go client.Close()
	}
}

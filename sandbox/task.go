package sandbox

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"sync"

	"box/receipt"
	"box/sandbox/internal/jail/helper"
	"box/sandbox/internal/jail/idmap"
	"box/sandbox/internal/plan"
	"box/sandbox/internal/state/boxes"
	"box/sandbox/internal/state/caches"
	"box/sandbox/internal/state/store"
	"box/sandbox/internal/wire"
	"box/sandbox/internal/workspace/git"
	"box/sandbox/internal/workspace/worker"
)

var (
	errNoInit   = errors.New("the program must call sandbox.Init first")
	errNoResult = errors.New("box's keeper process was killed")
)

// perform has a worker do a task, and returns its result even beside an error.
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

// delegate runs a task in a worker. attached[0] is the worker's end of a pipe, and carry reads or writes the other end.
func delegate(ctx context.Context, task worker.Task, attached []*os.File, progress func(done, total int), carry func() error) (*worker.Result, error) {
	none := &worker.Result{}
	carried := make(chan error, 1)
	go func() { carried <- carry() }()
	defer attached[0].Close()
	if !initialized.Load() {
		return none, errNoInit
	}
	pid, peer, err := startWorker(task, false, progress)
	if err != nil {
		return none, err
	}
	var serving sync.WaitGroup
	serving.Go(func() { peer.ServeUntrusted(worker.LargestMessage) })
	defer serving.Wait()
	defer helper.Reap(pid)
	wait := worker.Do.Start(peer, task, attached...)
	_ = attached[0].Close()
	defer context.AfterFunc(ctx, func() { worker.Cancel.Try(peer, false) })()
	answer, gone := wait()
	// The worker then exits, which closes its end of the pipe and so ends carry.
	peer.HangUp()
	result := &answer
	switch err := <-carried; {
	case err != nil:
		return result, err
	case gone != nil:
		return none, errNoResult
	case result.Failure != "":
		return result, errors.New(result.Failure)
	}
	return result, nil
}

func startWorker(task worker.Task, outlasts bool, progress func(done, total int)) (pid int, peer *wire.Peer, err error) {
	owners := ownersToDo(task)
	pid, socket, err := startMapped(outlasts, owners)
	// Only an image's files need the subordinate ids. Other work goes on without.
	if err != nil && owners.Many() && !task.Unpacking.Owners.Many() {
		pid, socket, err = startMapped(outlasts, idmap.Owners{})
	}
	if err != nil {
		return 0, nil, err
	}
	peer = wire.NewPeer(socket)
	worker.Triggers.Answer(peer, func(top string) git.Triggers { return cmp.Or(task.Plan, &plan.Plan{}).Git.Triggers(top) })
	worker.Progress.Do(peer, func(counts [2]int) {
		if progress != nil {
			progress(counts[0], counts[1])
		}
	})
	return pid, peer, nil
}

func startMapped(outlasts bool, owners idmap.Owners) (int, *os.File, error) {
	pid, socket, err := helper.StartAlone(string(helper.Worker), outlasts)
	if err != nil {
		return 0, nil, err
	}
	if err := helper.MapIDs(pid, socket, owners); err != nil {
		_ = socket.Close()
		helper.Reap(pid)
		return 0, nil, err
	}
	return pid, socket, nil
}

// Recover finishes or takes back any apply or undo that was interrupted, and says what it did.
// It also starts removing the boxes that have expired. Run and the methods of History do this by themselves.
func Recover(ctx context.Context) []string {
	dir, err := store.Locate("XDG_STATE_HOME", ".local/state")
	if err == nil && boxes.AnyExpired(store.Store{Dir: dir}) {
		if state, err := store.Open(); err == nil {
			pruneInBackground(state, worker.Collect)
		}
	}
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

// pruneCachesIfDue follows a run's being accepted.
func pruneCachesIfDue(state store.Store, accepted *receipt.Receipt) {
	if caches.Of(state, accepted.Workspace).IsPruneDue(*cmp.Or(accepted.Usage.DiskBytes, new(int64))) {
		pruneInBackground(state, worker.PruneCaches)
	}
}

// pruneInBackground leaves a worker to it, so that no run waits for a prune.
func pruneInBackground(state store.Store, op worker.Op) {
	task := worker.Task{Op: op, Store: state, MaxAge: store.MaxAge}
	if pid, peer, err := startWorker(task, true, nil); err == nil {
		worker.Do.Start(peer, task)
		peer.HangUp()
		go helper.Reap(pid)
	}
}

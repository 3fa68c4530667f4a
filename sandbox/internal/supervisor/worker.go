package supervisor

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/jail/helper"
	"box/sandbox/internal/jail/rootfs"
	"box/sandbox/internal/wire"
	"box/sandbox/internal/workspace/git"
	"box/sandbox/internal/workspace/layers"
	"box/sandbox/internal/workspace/worker"
)

// workerStage is where a worker of many jails finds their overlays. The rest of the stage has an overlay of all of home.
const workerStage = rootfs.StagePath + "/worker"

// workers holds the supervisor's one worker, which starts when a jail first has something to read.
type workers struct {
	mu      sync.Mutex
	current *helper.Process
	// granted identifies the folders that it may read, since Landlock goes by inode and a batch's workspace may be replaced.
	granted string
	// started has every worker so far, to stop at the end.
	started []*helper.Process
	stopped bool
	// served has the jails that it serves, by id.
	served sync.Map
}

func (j *jail) needWorker() (*helper.Process, error) {
	w := &j.workers
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.stopped {
		return nil, wire.ErrGone
	}
	var places string
	for _, place := range worker.PlacesIn(j.plan) {
		var s unix.Stat_t
		_ = unix.Stat(place, &s) // the worker reports one that is gone
		places += fmt.Sprintln(s.Dev, s.Ino)
	}
	if w.current == nil || w.granted != places {
		started, err := helper.Worker.Start(worker.LargestMessage, j.serveWorker, w.failed)
		if err != nil {
			return nil, err
		}
		w.retireIfIdle()
		w.current, w.granted, w.started = started, places, append(w.started, started)
	}
	w.served.Store(j.id, j)
	return w.current, nil
}

// failed ends the jails that the worker served. The next one gets a new worker.
func (w *workers) failed(cause error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for id, j := range w.served.Range {
		j.(*jail).helperFailed(cause)
		w.served.Delete(id)
	}
	w.current = nil
}

// retireIfIdle stops the earlier workers if they serve no jail. The caller holds w.mu.
func (w *workers) retireIfIdle() {
	for range w.served.Range {
		return
	}
	for _, idle := range w.started {
		go idle.Stop()
	}
	w.started = nil
}

func (w *workers) stop() {
	w.mu.Lock()
	w.stopped = true
	w.mu.Unlock()
	for _, started := range w.started {
		started.Stop()
	}
}

// grants lets the worker read the workspace, and write only the jail's own layers.
func (j *jail) grants() helper.Grants {
	g := helper.Grants{Probe: worker.PlacesIn(j.plan), Read: slices.Clone(j.Frozen), Write: []string{j.folder.Dir}}
	if j.Applied != "" {
		g.Read = append(g.Read, filepath.Dir(j.Applied), j.Store.PendingDir())
		_ = os.Mkdir(j.Store.PendingDir(), 0o700) // the first apply would make it
	}
	if j.isNamed() {
		g.Write = append(g.Write, filepath.Dir(j.Live)) // a snapshot is a new layer beside it
	}
	if j.Clones {
		g.Write = []string{filepath.Dir(j.folder.Dir), workerStage}
		_ = os.Mkdir(workerStage, 0o700)
		return g
	}
	for _, layer := range j.root.Layers {
		g.Write, g.Read = append(g.Write, layer.Merged), append(g.Read, layer.Frozen...)
	}
	return g
}

func (j *jail) serveWorker(peer *wire.Peer) {
	sup, setup := j.supervisor, &worker.Setup{Plan: j.plan, Store: j.Store, Grants: j.grants(), Many: j.Clones}
	if j.isNamed() {
		setup.Rank = j.Store.CountActive()
	}
	worker.Configure.Answer(peer, func(wire.None) *worker.Setup { return setup })
	worker.Triggers.Answer(peer, func(top string) git.Triggers { return sup.Plan.Git.Triggers(top) })
	worker.Refresh.Do(peer, func(id worker.OverlayID) {
		if j, found := sup.workers.served.Load(id.Jail); found && uint(id.Index) < uint(len(j.(*jail).root.Layers)) {
			layers.Refresh(j.(*jail).root.Layers[id.Index].Merged)
		}
	})
	worker.Busy.Answer(peer, func(wire.None) bool { return sup.isNamed() && j.isReady.Load() && sup.processes() > 0 })
}

// callWorker does nothing if the worker was never told of the jail.
func callWorker[Q, A any](j *jail, method wire.Method[Q, A], request Q) (A, error) {
	return helper.StartCall(j.worker.Load(), method, request)()
}

// failureOf returns the failure that a worker reported, or else the error of the call.
func failureOf(said string, err error) error {
	if said != "" {
		return errors.New(said)
	}
	return err
}

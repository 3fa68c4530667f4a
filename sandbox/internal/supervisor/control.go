package supervisor

import (
	"errors"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/state/boxes"
	"box/sandbox/internal/wire"
	"box/sandbox/internal/workspace/worker"
)

// controls is what a named box needs to answer a Control.
type controls struct {
	// paused is write-locked while the processes are stopped, and read-locked to start a command.
	paused sync.RWMutex
	// marks are the files that flag layers as unsynced. They are removed after the sync.
	marks []string
	// controlling is read-locked for each caller who may still be writing the box's record.
	controlling sync.RWMutex
}

// holdWorker keeps the worker from changing the live layer, once it has stored the baselines.
func (sup *supervisor) holdWorker() (release func(), err error) {
	return func() { _, _ = callWorker(sup.template, worker.Release, sup.ID) }, failureOf(callWorker(sup.template, worker.Hold, sup.ID))
}

// status answers the orders that change nothing.
func (sup *supervisor) status(order Order) *BoxStatus {
	status := &BoxStatus{Protocol: Protocol, Commands: sup.running(), Processes: sup.processes(), Denied: sup.template.gateway.Denied()}
	if order.Control == Seal && order.Command != nil {
		status.Sealed = sup.sealed().Seal(order.Command.Args)
	}
	return status
}

// control reports whether it answered. A supervisor that has ended the box does not, since the caller may hold a lock that it needs.
func (sup *supervisor) control(caller *session, order Order) bool {
	if !sup.controlling.TryRLock() {
		return false
	}
	defer sup.controlling.RUnlock()
	status := sup.status(order)
	isQuiet := func() bool { return sup.commands+sup.processes() == 0 }
	if order.Control == Update {
		var err error
		if status.Waiting, err = sup.update(order.Policy); err != nil {
			status.Failure = err.Error()
		}
	}
	stops, stopsIfUnused := order.Control == Stop || order.Control == Abandon, order.Control == StopIfUnused || len(status.Waiting) > 0
	isDue := func() bool {
		return stops || stopsIfUnused && sup.commands == 0 || order.Control == Checkpoint && isQuiet()
	}
	switch {
	case sup.closeIf(isDue):
		if order.Control == Abandon {
			sup.marks = nil
		}
		sup.halt()
		_ = sup.listener.Close()
		status.Stopped = true
	case order.Control == Checkpoint:
		resume := sup.pause()
		release, err := sup.holdWorker()
		copying := worker.CopyRequest{Jail: sup.ID, From: sup.Live, To: order.Layer}
		if err := errors.Join(err, boxes.Mark(order.Layer), failureOf(callWorker(sup.template, worker.Copy, copying))); err != nil {
			status.Failure = "copy the files of the running box: " + err.Error()
		}
		marks, _ := boxes.Marks(order.Layer)
		sup.marks = append(sup.marks, marks...)
		release()
		resume()
	case order.Control == Pause:
		defer sup.pause()()
		release, _ := sup.holdWorker() // a baseline that was not stored is recorded later
		defer release()
	default:
		sup.controlBriefly(caller, order, status)
	}
	caller.report(Report{Status: status})
	for range caller.orders {
	}
	return true
}

// controlBriefly does the orders that hold nothing once they are answered.
func (sup *supervisor) controlBriefly(caller *session, order Order, status *BoxStatus) {
	switch order.Control {
	case Record:
		release, _ := sup.holdWorker()
		release()
	case Freeze, Thaw:
		sup.template.watch.Frozen.Store(order.Control == Freeze)
		resume := sup.pause()
		resume()
	case Measure:
		status.Usage = sup.template.watch.Usage()
	case Connect:
		back, server := caller.link.Take(1), sup.template.gateway.DialInside(order.Port)
		if len(back) == 0 || server == nil || wire.Send(back[0], []byte{0}, server) != nil {
			status.Failure = "no connection"
		}
		wire.CloseAll(append(back, server))
	}
}

func (sup *supervisor) pause() (resume func()) {
	sup.paused.Lock()
	if sup.processes() == 0 {
		return sup.paused.Unlock
	}
	_ = sup.template.commandInit().SignalAll(unix.SIGSTOP) // if it fails, the files are copied while they may change
	time.Sleep(lingerPause)
	return func() {
		if !sup.template.watch.Frozen.Load() {
			_ = sup.template.commandInit().SignalAll(unix.SIGCONT)
		}
		sup.paused.Unlock()
	}
}

func (sup *supervisor) processes() int {
	left, _ := sup.template.procs.Running(0)
	return left
}

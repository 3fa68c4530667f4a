package supervisor

import (
	"errors"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/state/boxes"
	"box/sandbox/internal/workspace/baseline"
	"box/sandbox/internal/workspace/layers"
)

// controls is the state of the orders that a named box takes between commands.
type controls struct {
	// paused is held while the processes are stopped, and shared by commands that start.
	paused sync.RWMutex
	copies layers.Copies
	// marks are cleared once the disk has the layers.
	marks []string
	// controlling is shared by the callers who may still be writing the box's record.
	controlling sync.RWMutex
}

// hold keeps the Recorders from changing the live layer, once they have stored its baselines.
func (sup *supervisor) hold() (release func(), err error) {
	for _, recorder := range sup.template.recorders {
		err = errors.Join(err, recorder.Hold())
	}
	return func() {
		for _, recorder := range sup.template.recorders {
			recorder.Release()
		}
	}, err
}

func (sup *supervisor) control(caller *session, order Order) {
	sup.controlling.RLock()
	defer sup.controlling.RUnlock()
	status := &BoxStatus{Commands: sup.running()}
	status.Processes, _ = sup.template.procs.Running(0)
	isQuiet := func() bool { left, _ := sup.template.procs.Running(0); return sup.commands+left == 0 }
	switch stops := order.Control == Stop || order.Control == Abandon; {
	case sup.closeIf(func() bool { return stops || order.Control == Checkpoint && isQuiet() }):
		if order.Control == Abandon {
			sup.marks = nil
		}
		sup.halt()
		_ = sup.listener.Close()
		status.Stopped = true
	case order.Control == Checkpoint:
		resume := sup.pause()
		release, err := sup.hold()
		if err := errors.Join(err, boxes.Mark(order.Layer), sup.copies.Make(order.Layer, sup.Live), baseline.Merge(order.Layer, sup.Live)); err != nil {
			status.Failure = "copy the files of the running box: " + err.Error()
		}
		marks, _ := boxes.Marks(order.Layer)
		sup.marks = append(sup.marks, marks...)
		release()
		resume()
	case order.Control == Pause:
		defer sup.pause()()
		release, _ := sup.hold() // what it has not stored is taken late
		defer release()
	case order.Control == Record:
		release, _ := sup.hold()
		release()
	}
	caller.report(Report{Status: status})
	for range caller.orders {
	}
}

func (sup *supervisor) pause() (resume func()) {
	sup.paused.Lock()
	if left, _ := sup.template.procs.Running(0); left == 0 {
		return sup.paused.Unlock
	}
	_ = sup.template.commandInit().SignalAll(unix.SIGSTOP) // a copy of moving files may still be of use
	time.Sleep(lingerPause)
	return func() {
		_ = sup.template.commandInit().SignalAll(unix.SIGCONT)
		sup.paused.Unlock()
	}
}

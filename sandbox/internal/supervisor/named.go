package supervisor

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"box/policy"
	"box/receipt"
	"box/sandbox/internal/jail/pid1"
	"box/sandbox/internal/monitor/limits"
	"box/sandbox/internal/state/boxes"
	"box/sandbox/internal/workspace/baseline"
	"box/sandbox/internal/workspace/changes"
	"box/sandbox/internal/workspace/layers"
	"box/sandbox/internal/workspace/watch"
)

// namedBox keeps one jail for many commands.
type namedBox struct {
	*jail
	*reception
	// still is held while the processes are paused, and shared by commands that start.
	still sync.RWMutex
	// surveying lets one command at a time list its changes.
	surveying sync.Mutex
	changed   changes.Survey
	copies    layers.Copies
	// marks are cleared once the disk has the layers.
	marks []string
	// halt ends the processes, and closes halted.
	halt   func()
	halted chan struct{}
	// controlling waits for the callers who may still be writing the box's record.
	controlling sync.RWMutex
}

func (sup *supervisor) serveBox(caller *session) {
	b := &namedBox{jail: sup.newJail(sup.ID, sup.Policy.Limits), halted: make(chan struct{})}
	b.halt = sync.OnceFunc(func() {
		b.container.stop()
		for _, recorder := range b.recorders {
			_ = recorder.Finish() // what it has not stored is taken late
		}
		close(b.halted)
	})
	if err := b.open(caller); err != nil {
		b.outcome.fail(err)
		b.cleanUp()
		caller.report(Report{Outcome: &b.outcome})
		return
	}
	go b.accept(b.serve)
	caller.report(Report{Ready: true})
	caller.close()
	go func() {
		// PID 1 has nothing more to say, so this is its end.
		_, _ = b.container.Receive()
		b.halt()
	}()
	b.await(sup, b.halted)
	if b.running() > 0 {
		b.drain()
	}
	// No other supervisor may start until nothing here can write.
	b.halt()
	_ = b.listener.Close()
	b.gateway.Close(true)
	b.controlling.Lock()
	b.cleanUp()
	if len(b.marks) > 0 {
		boxes.Sync(b.Store, b.marks)
	}
}

func (b *namedBox) open(caller *session) error {
	if err := errors.Join(boxes.Mark(b.Live), b.buildCold(func() error { return b.root.Fill() })); err != nil {
		return err
	}
	b.marks, _ = boxes.Marks(append([]string{b.Live}, b.Frozen...)...)
	if !b.awaitFilter(caller) {
		return errors.New("the caller left")
	}
	cgroups, err := b.group.JoinFiles()
	defer closeAll(cgroups)
	if err == nil {
		err = b.container.Share(pid1.Launch{UID: b.plan.UID, GID: b.plan.GID, Cgroups: cgroups})
	}
	if err != nil {
		return fmt.Errorf("start the box: %w", err)
	}
	b.outcome.Built, b.changed.Protection = true, b.protection
	err = b.equip(func(watched *limits.Jail) {
		watched.Lasting, watched.FrozenBytes, watched.Limits.CPUTime = true, boxes.FrozenBytes(b.Frozen...), policy.None
	})
	if err != nil {
		return err
	}
	b.watch.Start()
	_ = b.look(&b.outcome.Changes) // the first command's look reports it
	b.reception, err = b.listen()
	return err
}

// look lists what changed in the box since the last look.
func (b *namedBox) look(into *receipt.Changes) error {
	b.surveying.Lock()
	defer b.surveying.Unlock()
	return b.survey(&b.changed, into, receipt.Held, func(i int, o changes.Overlay) error {
		return b.recorders[i].Look(func(written *watch.Dirty, isCopy func(string) bool) error {
			o.Written, o.IsCopy = written, isCopy
			return b.changed.Look(o)
		})
	})
}

// hold keeps the Recorders from changing the live layer, once they have stored its baselines.
func (b *namedBox) hold() (release func(), err error) {
	for _, recorder := range b.recorders {
		err = errors.Join(err, recorder.Hold())
	}
	return func() {
		for _, recorder := range b.recorders {
			recorder.Release()
		}
	}, err
}

func (b *namedBox) serve(caller *session) {
	defer caller.close()
	switch order := <-caller.orders; {
	case order.Command != nil:
		b.runCommand(caller, order.Command)
	case order.Control != 0:
		b.controlling.RLock()
		defer b.controlling.RUnlock()
		b.control(caller, order)
	}
}

func (b *namedBox) control(caller *session, order Order) {
	status := &BoxStatus{Commands: b.running()}
	status.Processes, _ = b.procs.Running(0)
	isQuiet := func() bool { left, _ := b.procs.Running(0); return b.commands+left == 0 }
	switch stops := order.Control == Stop || order.Control == Abandon; {
	case b.closeIf(func() bool { return stops || order.Control == Checkpoint && isQuiet() }):
		if order.Control == Abandon {
			b.marks = nil
		}
		b.halt()
		_ = b.listener.Close()
		status.Stopped = true
	case order.Control == Checkpoint:
		resume := b.pause()
		release, err := b.hold()
		if err := errors.Join(err, boxes.Mark(order.Layer), b.copies.Make(order.Layer, b.Live), baseline.Merge(order.Layer, b.Live)); err != nil {
			status.Failure = "copy the files of the running box: " + err.Error()
		}
		marks, _ := boxes.Marks(order.Layer)
		b.marks = append(b.marks, marks...)
		release()
		resume()
	case order.Control == Pause:
		defer b.pause()()
		release, _ := b.hold() // what it has not stored is taken late
		defer release()
	case order.Control == Record:
		release, _ := b.hold()
		release()
	}
	caller.report(Report{Status: status})
	for range caller.orders {
	}
}

func (b *namedBox) pause() (resume func()) {
	b.still.Lock()
	if left, _ := b.procs.Running(0); left == 0 {
		return b.still.Unlock
	}
	_ = b.container.SignalAll(unix.SIGSTOP) // a copy of moving files may still be of use
	time.Sleep(lingerPause)
	return func() {
		_ = b.container.SignalAll(unix.SIGCONT)
		b.still.Unlock()
	}
}

// Package worker is the process that reads a command's files: it lists a jail's changes, does
// the work on stored runs, and unpacks images. It has those files, whatever their modes, and no network.
package worker

import (
	"context"
	"os"
	"os/signal"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/jail/helper"
	"box/sandbox/internal/plan"
	"box/sandbox/internal/wire"
	"box/sandbox/internal/workspace/changes"
	"box/sandbox/internal/workspace/git"
)

// progressPause spaces the reports of a long task.
const progressPause = 100 * time.Millisecond

// process is what the work of one worker shares.
type process struct {
	parent *wire.Peer
	// canceled ends at a signal, a Cancel, or the parent's end. Only a task obeys it.
	canceled context.Context
	setup    func() *Setup
	jails    sync.Map
}

// Main is the life of a worker process. It returns once its parent has hung up, and the work in hand is done or taken back.
func Main() {
	canceled, cancel := signal.NotifyContext(context.Background(), unix.SIGTERM, unix.SIGINT, unix.SIGHUP)
	p := &process{parent: helper.Worker.Connect(), canceled: canceled}
	Do.Handle(p.parent, p.doTask)
	Cancel.Do(p.parent, func(wire.None) { cancel() })
	p.serveJails()
	p.parent.Serve()
}

func (p *process) isCanceled() bool {
	select {
	case <-p.canceled.Done():
	case <-p.parent.Done:
	default:
		return false
	}
	return true
}

func (p *process) doTask(task Task, attached []*os.File) Result {
	defer runtime.KeepAlive(attached)
	var reporting atomic.Bool
	reported := time.Now()
	w := &worker{Task: task, process: p, Stream: append(attached, nil)[0], Canceled: p.isCanceled, Progress: func(done, total int) {
		// A caller that is suspended must not hold an apply up.
		if time.Since(reported) > progressPause && reporting.CompareAndSwap(false, true) {
			reported = time.Now()
			go func() { reporting.Store(Progress.Try(p.parent, [2]int{done, total})) }()
		}
	}}
	w.Failure = describe(w.do())
	return w.Result
}

func describe(err error) string {
	if err == nil {
		return ""
	}
	return strings.ReplaceAll(err.Error(), "\n", "; ")
}

// newProtection has the parent read the user's git settings, which can be anywhere.
func (p *process) newProtection(pl *plan.Plan) *changes.Protection {
	protection := changes.NewProtection(pl)
	protection.Triggers = func(top string) git.Triggers { return Triggers.Try(p.parent, top) } // guard: the worker is told of git's settings
	return protection
}

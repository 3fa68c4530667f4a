package supervisor

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"time"

	"box/policy"
	"box/receipt"
	"box/sandbox/internal/monitor/limits"
	"box/sandbox/internal/plan"
	"box/sandbox/internal/workspace/dropped"
	"box/sandbox/internal/workspace/worker"
)

// collect deals with the changes of a command that has ended, also after a failure,
// so that no work is lost or hidden.
func (p *process) collect(failure error) {
	var unlisted error
	switch {
	case p.isNamed():
		unlisted = p.list(p.accepted, nil)
	case p.outcome.Built && !p.abandoned:
		p.listDropped()
		unlisted = errors.Join(p.keepRoot(), p.fetch(), p.listAndKeep())
	}
	if lost := p.helperError.Load(); lost != nil {
		failure = *lost
	}
	if p.outcome.fail(errors.Join(failure, unlisted)); p.outcome.Built && !p.abandoned {
		p.keepCaches()
	}
}

func (p *process) keepRoot() error {
	if o := &p.outcome; p.KeepRoot == "" || o.Status == nil || *o.Status != 0 || o.Exceeded != "" || o.Canceled != 0 {
		return nil
	}
	return os.Rename(filepath.Join(p.folder.Dir, plan.Mount{Kind: plan.Image, Path: "/"}.Slot()), p.KeepRoot)
}

// listAndKeep is for a jail that has ended.
func (p *process) listAndKeep() error {
	isTouched := p.isTouched() // guard: a change in the first moment is listed
	// A worker that has been watching may know of stale reads.
	if !isTouched && p.worker.Load() == nil {
		return nil
	}
	var unmounting sync.WaitGroup
	defer unmounting.Wait()
	err := p.openWorkspace()
	if err == nil {
		err = p.list(p.began, func() {
			_, _ = callWorker(p.jail, worker.Finish, p.id)
			// Unmounting takes as long as listing the changes, so they go side by side.
			unmounting.Go(p.root.Close)
		})
	}
	var targets []string
	for _, o := range p.described.Overlays {
		if p.outcome.Changes.State == "" {
			o.Target = o.Upper
		}
		targets = append(targets, o.Target)
	}
	// With no list, the files are held as the command left them.
	if p.outcome.Changes.State == "" && err != nil && isTouched { // guard: a worker's death loses no file
		p.outcome.Changes.State = cmp.Or(map[policy.Mode]receipt.State{policy.Direct: receipt.Direct, policy.Discard: receipt.Discarded}[p.described.Mode], receipt.Held)
	}
	return worker.Keep(p.Store, p.id, p.folder.Dir, targets, &p.outcome.Changes, err)
}

// list has the worker list the changes, after first. It holds both to the command's timeout, and to its caller's signals.
func (p *process) list(since time.Time, first func()) error {
	o, hurry := &p.outcome, func() { _, _ = callWorker(p.jail, worker.Hurry, p.id) }
	request := worker.ListRequest{Jail: p.id, Since: since}
	if o.Canceled != 0 || o.Exceeded == limits.Timeout || p.abandoned {
		request.Deadline = time.Now()
	} else if p.Limits.Timeout != policy.None && o.Usage.WallMS != nil {
		request.Deadline = time.Now().Add(p.Limits.Timeout - time.Duration(*o.Usage.WallMS)*time.Millisecond)
	}
	defer p.onCancel(hurry)()
	if first != nil {
		if !request.Deadline.IsZero() {
			defer time.AfterFunc(time.Until(request.Deadline), hurry).Stop()
		}
		first()
	}
	listed, err := callWorker(p.jail, worker.List, request)
	if err != nil {
		return errors.New("the changes could not be listed")
	}
	o.Changes, o.Stale = receipt.Changes(listed.Changes), listed.Stale
	o.warn(listed.Warnings...)
	return failureOf(listed.Failure, nil)
}

// onCancel calls hurry if the caller cancels or leaves before done is called.
func (p *process) onCancel(hurry func()) (done func()) {
	listed, signal := make(chan struct{}), make(chan Order)
	go func() {
		order, open := Order{}, true
		for open && !order.Cancel {
			select {
			case order, open = <-p.orders:
			case <-p.terminated:
				order = Order{Signal: p.terminatedBy, Cancel: true}
			case <-listed:
				close(signal)
				return
			}
		}
		hurry()
		signal <- order
	}()
	return func() {
		close(listed)
		if order, hurried := <-signal; hurried {
			p.outcome.Canceled = cmp.Or(p.outcome.Canceled, order.Signal)
			_, _ = callWorker(p.jail, worker.Relax, p.id)
		}
	}
}

// listDropped lists nothing for a jail with no host workspace, whose command was not meant to write the host's files.
func (p *process) listDropped() {
	if p.plan.Inside != "" {
		return
	}
	list := dropped.List{Plan: p.plan, Since: p.began}
	for _, layer := range p.root.Private {
		list.Add(layer.Host, layer.Upper)
	}
	// The dot-entries of a home in the workspace are private too.
	for _, layer := range p.root.Layers {
		if len(p.plan.Homes) > 0 {
			list.Add(layer.Host, layer.Upper)
		}
	}
	p.outcome.Dropped, p.outcome.DroppedTotal = list.Writes, list.Total
}

package worker

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"box/policy"
	"box/receipt"
	"box/sandbox/internal/jail/helper"
	"box/sandbox/internal/plan"
	"box/sandbox/internal/wire"
	"box/sandbox/internal/workspace/baseline"
	"box/sandbox/internal/workspace/changes"
	"box/sandbox/internal/workspace/layers"
	"box/sandbox/internal/workspace/watch"
)

// readingGrace is how long the changed files are still read after the timeout, or a signal.
const readingGrace = 300 * time.Millisecond

// jail is the worker's part of one: its baselines, and what it has listed so far.
type jail struct {
	Jail
	plan       *plan.Plan
	protection *changes.Protection
	// recorders has one for each overlay. Direct mode has a snapshot in their place.
	recorders []*baseline.Recorder
	snapshot  *changes.Snapshot
	// unrecorded is the failure of the last baselines.
	unrecorded error

	// listing guards survey, which remembers a named box's files between commands.
	listing sync.Mutex
	survey  changes.Survey
	copies  layers.Copies
	// deadline, in nanoseconds since 1970, bounds the reading of changed files, which a command can make
	// take any time. Past it they are still listed and kept, by their attributes alone. 0 is never.
	deadline atomic.Int64
	wasLate  atomic.Bool
}

func (p *process) serveJails() {
	find := func(id string) *jail {
		if j, found := p.jails.Load(id); found {
			return j.(*jail)
		}
		return &jail{} // it has been closed
	}
	each := func(do func(*baseline.Recorder)) func(string) {
		return func(id string) {
			for _, recorder := range find(id).recorders {
				do(recorder)
			}
		}
	}
	p.setup = sync.OnceValue(p.configure)
	Open.Handle(p.parent, p.open)
	Begin.Do(p.parent, each((*baseline.Recorder).Begin))
	List.Answer(p.parent, func(request ListRequest) Listed { return find(request.Jail).list(request) })
	Fetch.Handle(p.parent, func(f FetchRequest, attached []*os.File) Fetched { return find(f.Jail).fetch(f.Request, attached) })
	Hurry.Do(p.parent, func(id string) { find(id).stopReadingAt(time.Now()) })
	Relax.Do(p.parent, func(id string) { find(id).deadline.Store(0) })
	Hold.Answer(p.parent, func(id string) string { return describe(find(id).all((*baseline.Recorder).Hold)) })
	Copy.Answer(p.parent, func(c CopyRequest) string {
		return describe(errors.Join(find(c.Jail).copies.Make(c.To, c.From), baseline.Merge(c.To, c.From)))
	})
	Release.Do(p.parent, each((*baseline.Recorder).Release))
	Finish.Do(p.parent, func(id string) {
		j := find(id)
		err := j.all((*baseline.Recorder).Finish)
		j.listing.Lock()
		defer j.listing.Unlock()
		j.unrecorded = err
	})
	Close.Do(p.parent, func(id string) {
		each((*baseline.Recorder).Close)(id)
		p.jails.Delete(id)
	})
}

func (p *process) configure() *Setup {
	setup, err := Configure.Call(p.parent, false)
	if helper.Must(err); setup.Many {
		runtime.GOMAXPROCS(runtime.NumCPU())
	}
	watch.Prepare(setup.Rank)
	helper.Must(helper.Worker.Confine(setup.Grants)) // guard: a jail's worker is confined
	return setup
}

func (j *jail) all(do func(*baseline.Recorder) error) (err error) {
	for _, recorder := range j.recorders {
		err = errors.Join(err, do(recorder))
	}
	return err
}

func (p *process) open(described Jail, attached []*os.File) (opened Opened) {
	pl := p.setup().Plan
	j := &jail{Jail: described, plan: pl, protection: p.newProtection(pl)}
	j.survey.Protection = j.protection
	defer p.jails.Store(j.ID, j)
	if j.Mode == policy.Direct {
		wire.CloseAll(attached)
		var err error
		if j.snapshot, err = changes.TakeSnapshot(j.protection); err != nil {
			return Opened{Failure: "look for protected paths: " + describe(err)}
		}
		opened.Frozen, opened.Pinned = j.snapshot.Guarded()
		return opened
	}
	index := changes.AdoptIndex(pl, j.IndexContext, append(attached, nil)[0])
	defer index.Close()
	for i := range j.Overlays {
		recorder, err := baseline.Open(p.optionsFor(j, i, index))
		if err != nil {
			return Opened{Failure: "record the workspace's state: " + describe(err)}
		}
		j.recorders = append(j.recorders, recorder)
	}
	if j.Named {
		_, _ = j.listSinceLastLook(receipt.Held) // the first command's look reports it
	}
	return opened
}

func (p *process) optionsFor(j *jail, i int, index *changes.PinnedIndex) baseline.Options {
	o := j.Overlays[i]
	options := baseline.Options{
		Host: o.Host, Fixed: j.plan.Inside != "", Layers: append([]string{o.Upper}, o.Frozen...), Merged: o.Merged, Copied: o.Copied, Start: o.Start,
		Conceals: changes.Conceals(j.plan, o.Host), Stop: j.isLate, Index: index.For(o.Host, o.Masks),
		Discard: j.Mode == policy.Discard, Untracked: j.Untracked, Delay: j.Delay,
		Refresh: func() { Refresh.Try(p.parent, OverlayID{j.ID, i}) },
	}
	if j.Box != nil {
		options.Box = &baseline.Box{Began: j.Box.Began, Applies: j.Box.Applies, Applied: j.Box.Applied}
	}
	if j.Named {
		options.Box.Live = &baseline.Live{
			Busy:     func() bool { return Busy.Try(p.parent, false) },
			Applying: func() bool { return len(p.setup().Store.Pending()) > 0 },
			Commit:   j.plan.Repository.Commit,
		}
	}
	return options
}

func (j *jail) isLate() bool {
	deadline := j.deadline.Load()
	if deadline == 0 || time.Now().UnixNano() < deadline {
		return false
	}
	j.wasLate.Store(true)
	return true
}

func (j *jail) stopReadingAt(at time.Time) {
	end := max(at.UnixNano(), time.Now().UnixNano()) + int64(readingGrace)
	j.deadline.Store(min(cmp.Or(j.deadline.Load(), end), end))
}

func (j *jail) list(request ListRequest) (listed Listed) {
	if !request.Deadline.IsZero() {
		j.stopReadingAt(request.Deadline)
	}
	j.listing.Lock()
	defer j.listing.Unlock()
	var c receipt.Changes
	var err error
	switch {
	case j.snapshot != nil:
		list, unlisted := j.snapshot.Changes(j.isLate)
		c, err = receipt.Changes{State: receipt.Direct, Total: list.Total, Files: list.Files()}, incomplete(unlisted)
	case j.Named:
		for _, recorder := range j.recorders {
			recorder.End()
		}
		c, err = j.listSinceLastLook(receipt.Held)
	case j.Untracked:
		c, err = j.listSinceLastLook(receipt.Discarded)
	default:
		c, listed.Warnings, err = j.scan()
	}
	if j.deadline.Store(0); j.wasLate.Swap(false) {
		listed.Warnings = append(listed.Warnings, "box stopped reading the changed files at the timeout or a signal, so some have no sha256")
	}
	listed.Changes, listed.Failure, listed.Stale = Changes(c), describe(err), j.stale(request.Since)
	return listed
}

func (j *jail) listSinceLastLook(state receipt.State) (c receipt.Changes, err error) {
	if j.survey.List = (&changes.List{Stop: j.isLate}); j.Named {
		helper.TrimLater()
		defer helper.TrimLater()
	}
	for i, o := range j.Overlays {
		look := func(written *watch.Dirty, isCopy func(string) bool) error {
			return j.survey.Look(changes.Overlay{Host: o.Host, Upper: o.Upper, Frozen: o.Frozen, Written: written, IsCopy: isCopy})
		}
		if j.Named {
			err = errors.Join(err, j.recorders[i].Look(look))
		} else {
			err = errors.Join(err, look(watch.Everything(), nil))
		}
	}
	if c.Total, c.Files = j.survey.List.Total, j.survey.List.Files(); c.Total > 0 {
		c.State = state
	}
	return c, incomplete(err)
}

func (j *jail) scan() (receipt.Changes, []string, error) {
	scan, err := changes.Scan{Protection: j.protection, StandIn: j.StandIn, List: changes.List{Stop: j.isLate}}, j.unrecorded
	for i, o := range j.Overlays {
		err = errors.Join(err, add(&scan, changes.Source{
			Host: o.Host, Layers: append([]string{o.Upper}, o.Inherited...), Live: len(o.Inherited) == 0, Bases: &j.recorders[i].Set, Target: o.Target,
		}))
	}
	c, err := conclude(&scan, j.Folder, err, j.Mode != policy.Discard)
	return c, scan.Warnings, err
}

// stale lists the paths of which the jail has had an old version since some time, from the workspace.
func (j *jail) stale(since time.Time) (paths []string) {
	for _, recorder := range j.recorders {
		for _, at := range recorder.Stale(since) {
			shown, _ := filepath.Rel(j.plan.Workspace, filepath.Join(recorder.Host, at)) // both are absolute
			paths = append(paths, shown)
		}
	}
	return slices.Clip(paths[:min(len(paths), receipt.MaxListed)])
}

func incomplete(err error) error {
	if err != nil {
		return fmt.Errorf("the list of changes is not complete: %w", err)
	}
	return nil
}

package supervisor

import (
	"errors"
	"path/filepath"
	"sync"

	"box/policy"
	"box/receipt"
	"box/sandbox/internal/jail/rootfs"
	"box/sandbox/internal/workspace/changes"
	"box/sandbox/internal/workspace/dropped"
	"box/sandbox/internal/workspace/layers"
	"box/sandbox/internal/workspace/watch"
	"box/sandbox/internal/workspace/worker"
)

// collect deals with the changes of a command that has ended, also after a failure,
// so that no work is lost or hidden.
func (p *process) collect(failure error) {
	j, o := p.jail, &p.outcome
	if lost := j.lost.Load(); lost != nil {
		failure = *lost
	}
	defer func() { o.fail(failure) }()
	defer j.whileListing(p.session, o, p.Limits.Timeout)()
	if j.lasts() {
		if o.Built {
			failure = errors.Join(failure, j.look(&o.Changes))
			o.Stale = j.stale(p.accepted)
		}
		return
	}
	var unrecorded error
	for _, recorder := range j.recorders {
		unrecorded = errors.Join(unrecorded, recorder.Finish())
	}
	// Unmounting takes as long as listing the changes, so they go side by side.
	var unmounting sync.WaitGroup
	if j.root != nil && !j.isLayered() {
		unmounting.Go(j.root.Close)
	}
	if o.Built && !p.abandoned {
		o.Stale = j.stale(j.began)
		j.listDropped(o)
		failure = errors.Join(failure, j.listChanges(o, unrecorded))
	}
	unmounting.Wait()
}

// look lists what changed in a jail that lasts since the last look.
func (j *jail) look(into *receipt.Changes) error {
	j.surveying.Lock()
	defer j.surveying.Unlock()
	return j.survey(&j.changed, into, receipt.Held, func(i int, o changes.Overlay) error {
		return j.recorders[i].Look(func(written *watch.Dirty, isCopy func(string) bool) error {
			o.Written, o.IsCopy = written, isCopy
			return j.changed.Look(o)
		})
	})
}

// isLayered is true for a job that starts with other files than the host's.
func (j *jail) isLayered() bool { return len(j.Frozen)+len(j.given) > 0 }

func (j *jail) listDropped(o *Outcome) {
	list := dropped.List{Plan: j.plan, Since: j.began}
	for _, layer := range j.root.Private {
		list.Add(layer.Host, layer.Upper)
	}
	// The dot-entries of a home in the workspace are private too.
	for _, layer := range j.root.Layers {
		if len(j.plan.Homes) > 0 {
			list.Add(layer.Host, layer.Upper)
		}
	}
	o.Dropped, o.DroppedTotal = list.Writes, list.Total
}

// listChanges lists what the command did, and keeps it if the policy says so. err is that of its baselines.
func (j *jail) listChanges(o *Outcome, err error) error {
	c, mode := &o.Changes, j.Policy.Filesystem.Changes
	if j.snapshot != nil {
		list, err := j.snapshot.Changes(j.reading.hasEnded)
		c.State, c.Total, c.Files = receipt.Direct, list.Total, list.Files()
		return worker.Incomplete(err)
	}
	if mode == policy.Discard && j.isLayered() {
		survey := &changes.Survey{Protection: j.protection}
		return j.survey(survey, c, receipt.Discarded, func(_ int, o changes.Overlay) error {
			o.Written = watch.Everything()
			return survey.Look(o)
		})
	}
	held := worker.Holding{Scan: changes.Scan{Protection: j.protection, List: changes.List{Stop: j.reading.hasEnded}}, Store: j.Store, ID: j.id}
	if j.root.Owner.StandIn {
		held.StandIn = rootfs.StandInID
	}
	for i, layer := range j.root.Layers {
		source := changes.Source{Host: layer.Host, Layers: []string{layer.Upper}, Live: true, Bases: &j.recorders[i].Set, Target: layer.Upper}
		// What is held must be whole without the box that the job started from.
		if from := layers.InSlot(filepath.Base(layer.Upper), j.Frozen...); len(from) > 0 {
			source.Layers, source.Live, source.Target = append(source.Layers, from...), false, layer.Upper+"-whole"
		} else if mode == policy.Discard {
			source.Target = ""
		}
		err = errors.Join(err, held.Add(source))
	}
	o.warn(held.Warnings...)
	*c, err = held.Finish(err, mode != policy.Discard)
	return err
}

// survey lists what changed in the jail since the last look. look is called for each overlay.
func (j *jail) survey(survey *changes.Survey, into *receipt.Changes, state receipt.State, look func(int, changes.Overlay) error) (err error) {
	survey.List = &changes.List{Stop: j.reading.hasEnded}
	for i, layer := range j.root.Layers {
		err = errors.Join(err, look(i, changes.Overlay{Host: layer.Host, Upper: layer.Upper, Frozen: layer.Frozen}))
	}
	if into.Total, into.Files = survey.List.Total, survey.List.Files(); into.Total > 0 {
		into.State = state
	}
	return worker.Incomplete(err)
}

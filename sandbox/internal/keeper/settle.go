package keeper

import (
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"box/policy"
	"box/receipt"
	"box/sandbox/internal/changes"
	"box/sandbox/internal/clerk"
	"box/sandbox/internal/layers"
	"box/sandbox/internal/rootfs"
)

// settle deals with the changes of a jail that has ended, also after a failure,
// so that no work is lost or hidden.
func (j *jail) settle(caller *session, failure error) {
	// Unmounting takes as long as listing the changes, so they go side by side.
	var unmounting sync.WaitGroup
	if j.root != nil && !j.isLayered() {
		unmounting.Go(j.root.Close)
	}
	if j.outcome.Built && !caller.abandoned {
		failure = errors.Join(failure, j.settleChanges())
	}
	j.outcome.fail(failure)
	unmounting.Wait()
}

func (o *Outcome) fail(err error) {
	if err != nil {
		o.Failure = strings.ReplaceAll(err.Error(), "\n", "; ")
	}
}

// isLayered is true for a job that starts with other files than the host's.
func (j *jail) isLayered() bool { return len(j.Frozen)+len(j.given) > 0 }

// settleChanges lists what the command did, and keeps it if the policy says so.
func (j *jail) settleChanges() error {
	c, mode := &j.outcome.Changes, j.Policy.Filesystem.Changes
	if j.snapshot != nil {
		list, err := j.snapshot.Changes()
		c.State, c.Total, c.Files = receipt.Direct, list.Total, list.Files()
		return clerk.Incomplete(err)
	}
	if mode == policy.Discard && j.isLayered() {
		return j.survey(&changes.Survey{Protection: j.protection}, c, receipt.Discarded)
	}
	held := clerk.Holding{Scan: changes.Scan{Protection: j.protection, Began: j.began, Index: j.index}, Store: j.Store, ID: j.id}
	if j.root.Owner.StandIn {
		held.StandIn = rootfs.StandInID
	}
	var err error
	for _, layer := range j.root.Layers {
		// What is held must be whole without the box that the job started from.
		if from := layers.InSlot(filepath.Base(layer.Upper), j.Frozen...); len(from) > 0 {
			held.Began, held.Applies = j.Began, j.Applies
			err = errors.Join(err, held.AddMerged(layer.Host, layer.Upper+"-whole", slices.Insert(from, 0, layer.Upper)))
		} else {
			err = errors.Join(err, held.Add(layer.Host, layer.Upper))
		}
	}
	*c, err = held.Finish(err, mode != policy.Discard)
	return err
}

// survey lists what changed in the jail since the last look.
func (j *jail) survey(survey *changes.Survey, into *receipt.Changes, state receipt.State) error {
	var overlays []changes.Overlay
	for _, layer := range j.root.Layers {
		overlays = append(overlays, changes.Overlay{Host: layer.Host, Upper: layer.Upper, Frozen: layer.Frozen})
	}
	list, err := survey.Look(overlays)
	if into.Total, into.Files = list.Total, list.Files(); list.Total > 0 {
		into.State = state
	}
	return clerk.Incomplete(err)
}

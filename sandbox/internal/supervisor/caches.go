package supervisor

import (
	"path/filepath"

	"box/policy"
	"box/receipt"
	"box/sandbox/internal/state/caches"
)

// useCaches returns the layers of the workspace's kept caches. A named box has its own layers, and jobs start alike.
func (j *jail) useCaches() map[string][]string {
	if j.Policy.Filesystem.Caches == policy.DropCaches { // guard: filesystem.caches
		return nil
	}
	if j.isNamed() || j.runsJobs() || j.onlyClones() || len(j.plan.Caches) == 0 || !caches.CanKeep(j.plan.Workspace) {
		return nil
	}
	j.caches = caches.Of(j.Store, j.plan.Workspace).Use()
	return j.caches.Slots
}

// keepCaches keeps what the command added to caches, if its run is accepted already. With held changes, that waits for their apply.
func (p *process) keepCaches() {
	o, mode := &p.outcome, p.Policy.Filesystem.Changes
	// A command that was stopped may have left half of something.
	if p.caches == nil || o.Exceeded != "" || o.Canceled != 0 || o.Failure != "" { // guard: a stopped run's caches
		return
	}
	isHeld := o.Changes.State == receipt.Held
	if !isHeld && mode != policy.Apply && mode != policy.Direct { // guard: only an accepted run's caches
		return
	}
	added := filepath.Join(p.folder.Dir, caches.Folder)
	found, err := p.root.TakeCaches(added)
	if found && err == nil {
		err = inOrder(func() error { return p.caches.Describe(added) }, func() error {
			if isHeld { // guard: a held run's caches wait
				return p.Store.Keep(p.id, added, caches.Folder)
			}
			return caches.Of(p.Store, p.plan.Workspace).Accept(added)
		})
	}
	if err != nil {
		o.warn("what the command added to caches was not kept: " + err.Error())
	}
}

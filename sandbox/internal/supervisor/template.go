package supervisor

import (
	"cmp"
	"errors"
	"fmt"
	"sync"

	"box/policy"
	"box/sandbox/internal/jail/cgroup"
	"box/sandbox/internal/jail/pid1"
	"box/sandbox/internal/jail/template"
	"box/sandbox/internal/state/boxes"
	"box/sandbox/internal/wire"
)

// start makes the template, and all else that the first command needs.
func (sup *supervisor) start(first *session) error {
	sup.template = sup.newJail(sup.ID, sup.Policy.Limits)
	t := sup.template
	// The clones' cgroups are made beside this one. Any clone may set a CPU rate, so ask for that controller.
	if sup.Clones && t.limits.CPUs == policy.None {
		t.limits.CPUs, t.limits.Strict = 1, false
	}
	err := inOrder(func() error { return t.buildTemplate(first) }, func() error { return sup.awaitFilter(first) })
	if err == nil && !sup.Clones {
		err = inOrder(func() error { return t.init.BecomeJail(sup.walls) }, t.startServices, t.share)
	}
	if err != nil || sup.Home == "" {
		return err
	}
	if sup.Clones {
		sup.cloneAhead()
	}
	if sup.isNamed() {
		sup.marks, _ = boxes.Marks(append([]string{sup.Live}, sup.Frozen...)...)
	}
	return sup.listen()
}

// buildTemplate awaits the plan and fills the root while systemd answers and libcontainer's child boots.
func (j *jail) buildTemplate(caller *session) error {
	// The sweep of dead runs must wait: removing their cgroups while Group.WithReadOnlyCgroups is in place makes both fail.
	defer j.sweeping.Go(j.Store.Sweep) // guard: the sweep waits for the start
	if err := inOrder(pid1.SupervisorError, j.makeFolder, j.openStage, j.checkLasting, j.makeRoot, func() error { return j.root.Share() }); err != nil {
		return err
	}
	var placed sync.WaitGroup
	placed.Add(1)
	fillRoot := sync.OnceValue(func() error {
		if err := inOrder(func() error { return j.awaitDetails(caller) }, j.prepareTrust, j.prepareRoot); err != nil {
			return err
		}
		// These walls guard the host kernel's /proc and keyrings, which a guest's commands never see.
		if j.traits().Machine {
			j.walls = template.Walls(policy.Syscalls{}, j.root.Owner) // guard: the monitor's walls
			j.walls.ManyUsers = j.plan.Owners().Many()
		} else if !j.traits().Guest {
			j.walls = template.Walls(j.Policy.Syscalls, j.root.Owner)
			j.walls.EntersImage, j.walls.ManyUsers = j.plan.Image != nil, j.plan.Owners().Many()
		}
		if j.Clones {
			return j.root.FillTemplate()
		}
		// The mark waits for the disk, and nothing writes to the layer before this.
		if j.isNamed() {
			if err := boxes.Mark(j.Live); err != nil {
				return err
			}
		}
		if err := j.root.Fill(); err != nil {
			return err
		}
		// A worker that started while the supervisor changes cgroup would stay behind, and block the controllers.
		placed.Wait()
		if err := j.guardProtectedPaths(); err != nil || !j.isNamed() {
			return err
		}
		// A named box needs its worker before its first command, so that boots and reads the layers meanwhile too.
		if j.described.ID == "" {
			j.describeWorkspace()
		}
		go j.openWorkspace() //nolint:errcheck // watchWorkspace waits for it and gets its error
		return nil
	})
	go func() {
		_ = fillRoot() // the calls below wait for it and get its error
		PrepareReports()
	}()
	err := j.makeCgroup(cgroup.Create)
	if placed.Done(); err == nil {
		// Catching signals is slow, so it is done while libcontainer's child works.
		go j.catchSignals()
		err = j.group.WithReadOnlyCgroups(func() (err error) {
			j.init, err = template.Start(j.id, j.root, fillRoot)
			return err
		})
	}
	return cmp.Or(fillRoot(), err)
}

// checkLasting refuses a warm template whose masks would go stale: a jail that runs as root has one for each file that only root may read.
func (j *jail) checkLasting() error {
	if j.Warm && j.stage.Owner.IsRoot() { // guard: no warm template runs as root
		return errors.New("a jail that runs as root cannot be kept")
	}
	return nil
}

// share readies the PID 1 of a named box for many commands.
func (j *jail) share() error {
	if !j.isNamed() {
		return nil
	}
	if err := j.startKernel(nil); err != nil {
		return err
	}
	cgroups, err := j.joinFiles()
	defer wire.CloseAll(cgroups)
	if err == nil {
		shared := pid1.Launch{MaxTasks: j.limited(j.limits).MaxTasks(), Cgroups: cgroups}
		shared.IDs, shared.User = j.identity(j.userOf(nil))
		err = j.commandInit().Share(shared)
	}
	if err != nil {
		return fmt.Errorf("start the box: %w", err)
	}
	return nil
}

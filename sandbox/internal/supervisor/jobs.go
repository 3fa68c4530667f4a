package supervisor

import (
	"encoding/gob"
	"fmt"
	"runtime"
	"sync"

	"box/policy"
	"box/sandbox/internal/jail/pid1"
)

// template makes a fresh jail for each command, from one that is ready.
type template struct {
	ready *jail
	walls pid1.Spawn
	// clearing waits for the jails that have ended.
	clearing sync.WaitGroup
}

func (sup *supervisor) serveJobs(caller *session) {
	runtime.SetDefaultGOMAXPROCS()
	// Its cgroup only finds the place for the jobs', and any of them may set a CPU rate.
	limits := sup.Policy.Limits
	if limits.CPUs == policy.None {
		limits.CPUs, limits.Strict = 1, false
	}
	t := &template{ready: sup.newJail(sup.ID, limits)}
	t.ready.isReady = true
	defer t.ready.cleanUp()
	if err := t.ready.buildCold(func() error { return t.ready.root.FillReady() }); err != nil {
		t.ready.outcome.fail(err)
		caller.report(Report{Outcome: &t.ready.outcome})
		return
	}
	config := containerConfig("", "", sup.stage.Owner, sup.Policy.Syscalls, nil)
	if t.ready.hasGuestKernel() {
		leaveInnerWalls(config)
	}
	t.walls = jobWalls(config)
	if !sup.awaitFilter(caller) {
		return
	}
	caller.report(Report{Ready: true})
	var sessions sync.WaitGroup
	for order := range caller.orders {
		if sockets := caller.link.take(1); order.Join && len(sockets) == 1 {
			line := &link{socket: sockets[0]}
			sessions.Go(func() { t.serve(newSession(line, gob.NewDecoder(line))) })
		}
	}
	sessions.Wait()
	t.clearing.Wait()
}

func (t *template) serve(caller *session) {
	defer caller.close()
	// One jail is cleared away while the next one runs.
	clearing := make(chan struct{}, 1)
	for order := range caller.orders {
		if order.Command == nil {
			continue // it was for a command that has ended
		}
		caller.report(Report{Accepted: true})
		j, attached := t.ready.newJail(order.Command.ID, order.Command.Limits), caller.link.take(order.Command.Attached)
		j.given = order.Command.Given
		err := inOrder(j.makeFolder, j.prepareRoot, func() error { return t.spawn(j) }, func() error { return j.runAlone(caller, order.Command, attached) })
		closeAll(attached)
		j.collect(caller, err)
		j.outcome.Commit = j.plan.Repository.Commit()
		caller.report(Report{Outcome: &j.outcome})
		clearing <- struct{}{}
		t.clearing.Go(func() {
			j.cleanUp()
			<-clearing
		})
	}
}

func (t *template) spawn(j *jail) (err error) {
	if err := j.makeCgroup(t.ready.group.Sibling); err != nil {
		return err
	}
	walls := t.walls
	walls.Trees, err = j.root.FillJob(j.guardProtectedPaths)
	defer closeAll(walls.Trees)
	if err != nil {
		return err
	}
	conn, ready, err := t.ready.container.Spawn(walls)
	if err != nil {
		return fmt.Errorf("start the job's jail: %w", err)
	}
	j.container = &container{Conn: conn, pid: ready.HostPid, handle: ready.Handle}
	return j.enterImage()
}

package keeper

import (
	"encoding/gob"
	"fmt"
	"runtime"
	"sync"

	"box/policy"
	"box/sandbox/internal/pid1"
)

// nursery makes a fresh jail for each command, from one that is ready.
type nursery struct {
	ready *jail
	walls pid1.Spawn
	// clearing waits for the jails that have ended.
	clearing sync.WaitGroup
}

func (k *keeper) keepJobs(caller *session) {
	runtime.SetDefaultGOMAXPROCS()
	// Its cgroup only finds the place for the jobs', and any of them may set a CPU rate.
	limits := k.Policy.Limits
	if limits.CPUs == policy.None {
		limits.CPUs, limits.Strict = 1, false
	}
	n := &nursery{ready: k.newJail(k.ID, limits)}
	n.ready.isReady = true
	defer n.ready.cleanUp()
	if err := n.ready.buildCold(func() error { return n.ready.root.FillReady() }); err != nil {
		n.ready.outcome.fail(err)
		caller.report(Report{Outcome: &n.ready.outcome})
		return
	}
	config := containerConfig("", "", k.stage.Owner, k.Policy.Syscalls, nil)
	if n.ready.isHosted() {
		leaveInnerWalls(config)
	}
	n.walls = jobWalls(config)
	if !k.awaitFilter(caller) {
		return
	}
	caller.report(Report{Ready: true})
	var sessions sync.WaitGroup
	for order := range caller.orders {
		if sockets := caller.link.take(1); order.Join && len(sockets) == 1 {
			line := &link{socket: sockets[0]}
			sessions.Go(func() { n.serve(newSession(line, gob.NewDecoder(line))) })
		}
	}
	sessions.Wait()
	n.clearing.Wait()
}

func (n *nursery) serve(caller *session) {
	defer caller.close()
	// One jail is cleared away while the next one runs.
	clearing := make(chan struct{}, 1)
	for order := range caller.orders {
		if order.Command == nil {
			continue // it was for a command that has ended
		}
		caller.report(Report{Accepted: true})
		j, attached := n.ready.newJail(order.Command.ID, order.Command.Limits), caller.link.take(order.Command.Attached)
		j.given = order.Command.Given
		err := inOrder(j.makeFolder, j.prepareRoot, func() error { return n.spawn(j) }, func() error { return j.runAlone(caller, order.Command, attached) })
		closeAll(attached)
		j.settle(caller, err)
		j.outcome.Commit = j.view.Repository.Commit()
		caller.report(Report{Outcome: &j.outcome})
		clearing <- struct{}{}
		n.clearing.Go(func() {
			j.cleanUp()
			<-clearing
		})
	}
}

func (n *nursery) spawn(j *jail) (err error) {
	if err := j.makeCgroup(n.ready.group.Sibling); err != nil {
		return err
	}
	walls := n.walls
	walls.Trees, err = j.root.FillJob(j.guardProtectedPaths)
	defer closeAll(walls.Trees)
	if err != nil {
		return err
	}
	conn, ready, err := n.ready.container.Spawn(walls)
	if err != nil {
		return fmt.Errorf("start the job's jail: %w", err)
	}
	j.container = &container{Conn: conn, pid: ready.HostPid, handle: ready.Handle}
	return j.enterImage()
}

package supervisor

import (
	"fmt"
	"os"
	"sync"

	"box/sandbox/internal/jail/pid1"
	"box/sandbox/internal/wire"
)

// earlyJail is one that was made while its caller was still planning the run. It counts as a command until it is taken or dropped.
type earlyJail struct {
	*jail
	err   error
	leave func()
}

func (sup *supervisor) cloneEarly(caller *session, command *Command) {
	caller.dropEarlyJail()
	if leave, admitted := sup.admit(); admitted {
		j, err := sup.cloneJail(command)
		caller.early = &earlyJail{j, err, leave}
	}
}

func (s *session) dropEarlyJail() {
	if e := s.early; e != nil {
		s.early = nil
		e.cleanUp()
		e.leave()
		e.clones.Done()
	}
}

// jailFor is cloneJail, unless the caller has that jail already.
func (sup *supervisor) jailFor(caller *session, command *Command) (*jail, error) {
	e := caller.early
	if e == nil || e.id != command.ID || e.limits != command.Limits {
		caller.dropEarlyJail()
		return sup.cloneJail(command)
	}
	caller.early, e.first = nil, command
	e.leave()
	return e.jail, e.err
}

// cloneJail returns a jail that must be cleaned up and then counted out of clones, even beside an error.
func (sup *supervisor) cloneJail(command *Command) (*jail, error) {
	sup.clones.Add(1)
	j := sup.newJail(command.ID, command.Limits)
	j.given, j.first = command.Given, command
	awaitClone := sup.takeClone()
	var trees []*os.File
	err := inOrder(j.makeFolder, j.makeRoot, j.prepareRoot, func() error { return j.makeCgroup(sup.template.group.Sibling) }, func() (err error) {
		trees, err = j.root.FillClone(j.guardProtectedPaths)
		return err
	})
	defer wire.CloseAll(trees)
	var unmade error
	if j.init, unmade = awaitClone(); unmade == nil && j.init.HasEnded() {
		j.init.Stop()
		j.init, unmade = sup.takeClone()()
	}
	if err != nil {
		return j, err
	}
	if err := inOrder(func() error { return unmade }, func() error { return j.init.FinishClone(sup.walls, trees) }); err != nil {
		return j, fmt.Errorf("start the job's jail: %w", err)
	}
	return j, inOrder(j.showFetched, j.startServices)
}

// A pendingClone waits for a PID 1 in namespaces that no command has been in.
type pendingClone func() (*pid1.Init, error)

// spareClone is the one that the next job takes.
type spareClone struct {
	sync.Mutex
	next pendingClone
}

// cloneAhead starts making the next job's namespaces, unless that has been started. The result still belongs to that job.
func (sup *supervisor) cloneAhead() pendingClone {
	sup.spare.Lock()
	defer sup.spare.Unlock()
	if sup.spare.next == nil {
		sup.spare.next = sup.startClone()
	}
	return sup.spare.next
}

func (sup *supervisor) takeClone() (taken pendingClone) {
	sup.spare.Lock()
	defer sup.spare.Unlock()
	if taken, sup.spare.next = sup.spare.next, nil; taken == nil {
		taken = sup.startClone()
	}
	return taken
}

func (sup *supervisor) startClone() pendingClone {
	await := sync.OnceValues(func() (*pid1.Init, error) { return sup.template.init.Clone(sup.walls) })
	go await() //nolint:errcheck // the job that takes it gets its error
	return await
}

package supervisor

import (
	"path/filepath"
	"runtime"
	"slices"

	"box/sandbox/internal/jail/helper"
	"box/sandbox/internal/state/boxes"
	"box/sandbox/internal/wire"
	"box/sandbox/internal/workspace/tree"
	"box/sandbox/internal/workspace/worker"
)

// serve is a supervisor's whole life. first is the caller that started it.
func (sup *supervisor) serve(first *session) {
	if sup.Clones {
		runtime.SetDefaultGOMAXPROCS()
	}
	err := sup.start(first)
	switch {
	case err != nil:
		var outcome Outcome
		outcome.fail(err)
		outcome.warn(sup.template.cleanUp()...)
		first.report(Report{Outcome: &outcome})
		return
	case sup.Home == "":
		sup.serveSession(first)
	default:
		go sup.accept(sup.serveSession)
		go func() {
			// PID 1 sends no more messages, so this returns only when it has ended.
			_, _ = sup.template.commandInit().Receive()
			sup.halt()
		}()
		if first.report(Report{Ready: true}); sup.isNamed() {
			helper.TrimLater()
		}
		sup.awaitEnd(first)
		sup.drain()
		// A closed listener lets the next supervisor start, so first nothing here may be able to write to the layers.
		sup.halt()
		_ = sup.listener.Close()
		sup.clones.Wait()
		sup.controlling.Lock()
	}
	if sup.template.cleanUp(); sup.hasExpired() {
		_ = boxes.Expire(sup.Store, filepath.Base(sup.Home)) // the next command of box's tries again
	} else if len(sup.marks) > 0 {
		boxes.Sync(sup.Store.Dir, sup.marks)
	}
}

// halt ends every process, for good.
func (sup *supervisor) halt() {
	sup.halting.Do(func() {
		sup.template.init.Stop()
		_, _ = callWorker(sup.template, worker.Finish, sup.ID) // the next worker records what this one has not
		close(sup.halted)
	})
}

func (sup *supervisor) serveSession(caller *session) {
	defer caller.close()
	for order := range caller.orders {
		if !sup.serveOrder(caller, order) {
			return
		}
	}
}

// serveOrder reports whether the session goes on. It skips an order that was for a command that has ended.
func (sup *supervisor) serveOrder(caller *session, order Order) bool {
	if sup.isNamed() {
		helper.TrimLater()
		defer helper.TrimLater()
	}
	switch {
	case order.Control != 0 && sup.isNamed():
		return sup.control(caller, order)
	case order.Control == Status && sup.Warm:
		// The answer shows that the template's PID 1 works too.
		_, err := sup.cloneAhead()()
		caller.report(Report{Status: &BoxStatus{Protocol: Protocol, Stopped: err != nil || sup.isClosing()}})
		if order.Command != nil {
			sup.cloneEarly(caller, order.Command)
		}
	case order.Command != nil:
		return sup.runCommand(caller, order.Command)
	case order.Done:
		caller.drainOutputs()
	}
	return true
}

// runCommand reports whether the supervisor may take another.
func (sup *supervisor) runCommand(caller *session, command *Command) bool {
	p := &process{jail: sup.template, session: caller, Command: command, accepted: tree.Now(), attached: caller.link.Take(command.Attached)}
	p.takeDescriptors()
	leave, admitted := sup.admit()
	if !admitted {
		wire.CloseAll(slices.Concat(p.attached, p.further))
		caller.dropEarlyJail()
		<-sup.halted // the caller then starts the next supervisor
		return false
	}
	caller.report(Report{Accepted: true, Protocol: Protocol})
	var err error
	if sup.Clones {
		p.jail, err = sup.jailFor(caller, command)
	}
	if sup.Home != "" {
		p.outcome.Commit = p.plan.Repository.Commit()
	}
	if err == nil {
		err = p.run()
	}
	if p.collect(err); sup.Clones {
		p.restoreOwners()
	}
	own := p.attached[:min(len(p.attached), command.ownFiles())]
	wire.CloseAll(slices.Concat(own, p.further))
	caller.outputs = append(caller.outputs, p.attached[len(own):]...)
	if leave(); sup.isNamed() {
		sup.stopIfDue(command)
	}
	caller.report(Report{Outcome: &p.outcome})
	if sup.Clones {
		// One jail is cleared away while the next one runs.
		caller.clearing.Lock()
		go func() {
			defer sup.clones.Done()
			defer caller.clearing.Unlock()
			p.cleanUp()
		}()
	} else if sup.Home == "" {
		// The caller stores its receipt meanwhile, and then waits.
		caller.report(Report{LeftBehind: p.cleanUp()})
	}
	return sup.Home != ""
}

// takeDescriptors takes the files that follow the attached ones. If some were lost, the launch says so.
func (p *process) takeDescriptors() {
	count := len(p.Descriptors)
	if p.InputFile {
		count++
	}
	if p.Fetch != nil {
		count++
	}
	p.further = p.link.Take(count)
	if p.lostFiles = len(p.attached) < p.Attached || len(p.further) < count; p.InputFile && !p.lostFiles {
		p.input = &inputFile{File: p.further[len(p.Descriptors)]}
	}
}

// ownFiles counts the attached files that end with the command: its streams, and the caller's terminal.
func (c *Command) ownFiles() int {
	if c.Keyboard {
		return 4
	}
	return 3
}

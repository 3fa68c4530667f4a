package supervisor

import (
	"cmp"
	"errors"

	"box/sandbox/internal/jail/pid1"
	"box/sandbox/internal/monitor/limits"
)

// native is the backend of a command that has the whole jail, which ends with it.
type native struct{ onHostKernel }

func (n native) start(p *process, command pid1.Launch) error {
	p.watch.Start()
	return n.onHostKernel.start(p, command)
}

func (native) end(p *process) {
	if p.outcome.Status != nil {
		p.watch.CountOrphans(1)
		left, _ := p.procs.Running(p.pid)
		p.outcome.ProcessesEnded = &left
	}
	if p.conn.Finish() != nil {
		p.init.Kill()
	}
}

func (native) kill(p *process) { p.init.Kill() }

func (native) conclude(p *process) limits.Verdict {
	if !p.finishing {
		p.failure = cmp.Or(p.failure, errors.New("the jail's PID 1 was killed, and the command with it"))
	}
	// The disk is measured when nothing can write any more.
	if p.finished == nil {
		p.init.Stop()
	}
	go func() {
		for range p.events {
		}
	}()
	p.mover.Stop()
	p.gateway.Close(p.outcome.Exceeded != "" || p.outcome.Canceled != 0 || p.abandoned)
	return p.watch.Finish(p.finished)
}

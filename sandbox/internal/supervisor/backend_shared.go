package supervisor

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/monitor/limits"
)

// shared is the backend of one command in a named box. Its processes are those below its reaper.
type shared struct {
	onHostKernel
	reaper int
	term   *limits.Term
}

func (p *process) runUnderReaper() error {
	p.paused.RLock()
	for _, recorder := range p.recorders {
		defer recorder.Begin()()
	}
	conn, ready, err := p.init.Reaper()
	p.paused.RUnlock()
	if err != nil {
		return err
	}
	forget := p.procs.NoteReaper(ready.Pid)
	sh := &shared{reaper: ready.Pid, term: p.watch.Begin(ready.Pid, p.Limits.CPUTime)} // guard: cpu_time in a named box
	p.backend, p.conn, p.exceeded = sh, conn, sh.term.Exceeded
	err = p.supervise()
	go func() {
		if p.launched.IsZero() {
			_ = conn.Close()
		}
		for range p.events {
		}
		forget()
		_ = conn.Close()
	}()
	return err
}

func (sh *shared) end(p *process) {
	if p.exited != nil && p.outcome.Exceeded == "" && p.outcome.Canceled == 0 && !p.abandoned {
		p.watch.CountOrphans(sh.reaper)
		p.finished, p.outcome.ProcessesEnded = p.exited, new(0)
		return
	}
	p.procs.KillBelow(sh.reaper)
	p.again = time.After(lingerPause)
}

func (sh *shared) kill(p *process) {
	p.outcome.warn("box lost track of the command's processes, and ended all those in the box")
	if p.init.SignalAll(unix.SIGKILL) != nil {
		p.halt()
	}
}

func (sh *shared) conclude(p *process) limits.Verdict {
	if p.finished == nil && !p.launched.IsZero() {
		switch {
		case p.isClosing():
			p.failure = errors.New("the box was stopped, and the command with it")
		case len(p.exceeded) == 0 && p.outcome.Exceeded == "":
			// Without its reaper, the command would be out of its timeout's reach.
			sh.kill(p) // guard: a reaper's death ends the box's processes
		case p.init.SignalAll(unix.SIGKILL) != nil:
			p.halt()
		}
		p.outcome.Usage.WallMS = new(time.Since(p.launched).Milliseconds())
	}
	p.gateway.Flush()
	return sh.term.End(p.finished)
}

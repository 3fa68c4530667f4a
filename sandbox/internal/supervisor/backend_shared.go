package supervisor

import (
	"errors"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/monitor/limits"
)

// shared is the backend of one command in a named box. Its processes are those below its reaper.
type shared struct {
	onHostKernel
	box    *namedBox
	reaper int
	term   *limits.Term
}

func (b *namedBox) runCommand(caller *session, command *Command) {
	attached := caller.link.take(command.Attached)
	leave, admitted := b.admit()
	if !admitted {
		closeAll(attached)
		<-b.halted // the caller then starts the next supervisor
		return
	}
	caller.report(Report{Accepted: true})
	outcome := &Outcome{Commit: b.plan.Repository.Commit()}
	began := time.Now()
	err := b.supervise(&supervision{jail: b.jail, session: caller, Command: command, attached: attached, outcome: outcome})
	if outcome.Built {
		done := b.whileListing(caller, outcome, command.Limits.Timeout)
		err = errors.Join(err, b.look(&outcome.Changes))
		outcome.Stale = b.stale(began)
		done()
	}
	outcome.fail(err)
	own := min(len(attached), 3)
	if command.Keyboard {
		own = min(len(attached), 4)
	}
	closeAll(attached[:own])
	leave()
	caller.report(Report{Outcome: outcome})
	for range caller.orders {
	}
	for _, output := range attached[own:] {
		go discard(output)
	}
}

// discard reads what a command's background processes print once its caller has gone.
func discard(output *os.File) {
	_, _ = io.Copy(io.Discard, output)
	_ = output.Close()
}

func (b *namedBox) supervise(s *supervision) error {
	b.still.RLock()
	for _, recorder := range b.recorders {
		defer recorder.Begin()()
	}
	conn, ready, err := b.container.Reaper()
	b.still.RUnlock()
	if err != nil {
		return err
	}
	forget := b.procs.NoteReaper(ready.Pid)
	sh := &shared{box: b, reaper: ready.Pid, term: b.watch.Begin(ready.Pid, s.Limits.CPUTime)} // guard: cpu_time in a named box
	s.backend, s.conn, s.exceeded = sh, conn, sh.term.Exceeded
	err = s.run()
	go func() {
		if s.launched.IsZero() {
			_ = conn.Close()
		}
		for range s.events {
		}
		forget()
		_ = conn.Close()
	}()
	return err
}

func (sh *shared) end(s *supervision) {
	if s.exited != nil && s.outcome.Exceeded == "" && s.outcome.Canceled == 0 && !s.abandoned {
		s.watch.CountOrphans(sh.reaper)
		s.finished, s.outcome.ProcessesEnded = s.exited, new(0)
		return
	}
	s.procs.KillBelow(sh.reaper)
	s.again = time.After(lingerPause)
}

func (sh *shared) kill(s *supervision) {
	s.outcome.warn("box lost track of the command's processes, and ended all those in the box")
	if s.container.SignalAll(unix.SIGKILL) != nil {
		sh.box.halt()
	}
}

func (sh *shared) conclude(s *supervision) limits.Verdict {
	if s.finished == nil && !s.launched.IsZero() {
		switch {
		case sh.box.isClosing():
			s.failure = errors.New("the box was stopped, and the command with it")
		case len(s.exceeded) == 0 && s.outcome.Exceeded == "":
			// Without its reaper, the command would be out of its timeout's reach.
			sh.kill(s) // guard: a reaper's death ends the box's processes
		case s.container.SignalAll(unix.SIGKILL) != nil:
			sh.box.halt()
		}
		s.outcome.Usage.WallMS = new(time.Since(s.launched).Milliseconds())
	}
	s.gateway.Flush()
	return sh.term.End(s.finished)
}

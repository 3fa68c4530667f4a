package supervisor

import (
	"cmp"
	"errors"
	"os"

	"box/sandbox/internal/jail/pid1"
	"box/sandbox/internal/monitor/limits"
)

// native is the backend of a command that has the whole jail, which ends with it.
type native struct {
	onHostKernel
	ownsGateway bool
}

func (j *jail) runAlone(caller *session, command *Command, attached []*os.File) error {
	var backend backend = native{ownsGateway: j.gateway == nil}
	if j.hasGuestKernel() {
		backend = &guestKernel{native: backend.(native)}
	}
	if err := j.equip(func(*limits.Jail) {}); err != nil {
		return err
	}
	s := &supervision{
		jail: j, session: caller, Command: command, attached: attached, outcome: &j.outcome,
		backend: backend, conn: j.container.Conn, exceeded: j.watch.Exceeded,
	}
	return s.run()
}

func (n native) start(s *supervision, command pid1.Launch) error {
	s.watch.Start()
	return n.onHostKernel.start(s, command)
}

func (native) end(s *supervision) {
	if s.outcome.Status != nil {
		s.watch.CountOrphans(1)
		left, _ := s.procs.Running(s.pid)
		s.outcome.ProcessesEnded = &left
	}
	if s.conn.Finish() != nil {
		s.container.kill()
	}
}

func (native) kill(s *supervision) { s.container.kill() }

func (n native) conclude(s *supervision) limits.Verdict {
	if !s.finishing {
		s.failure = cmp.Or(s.failure, errors.New("the jail's PID 1 was killed, and the command with it"))
	}
	// The disk is measured when nothing can write any more.
	if s.finished == nil {
		s.container.stop()
	}
	go func() {
		for range s.events {
		}
	}()
	s.mover.Stop()
	if n.ownsGateway {
		s.gateway.Close(s.outcome.Exceeded != "" || s.outcome.Canceled != 0 || s.abandoned)
	}
	return s.watch.Finish(s.finished)
}

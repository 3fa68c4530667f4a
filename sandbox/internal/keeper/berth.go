package keeper

import (
	"box/sandbox/internal/limits"
	"box/sandbox/internal/pid1"
)

// A berth is a command's place in a jail: all of it, a share of a named box, or a kernel of its own.
type berth interface {
	// start has a PID 1 or a shepherd launch the command, and may set conn to that one.
	start(s *supervision, command pid1.Launch) error
	// hear takes each event, before the supervision does.
	hear(s *supervision, event any)
	// inGroup counts the live processes in the command's group.
	inGroup(s *supervision) int
	// end ends the command's processes, or lets them go. It sets again to be called once more.
	end(s *supervision)
	// kill is for processes that did not end.
	kill(s *supervision)
	// conclude takes the last measure.
	conclude(s *supervision) limits.Verdict
}

// onHostKernel is the part of a berth whose processes the keeper can see for itself.
type onHostKernel struct{}

func (onHostKernel) start(s *supervision, command pid1.Launch) error { return s.begin(command) }

func (onHostKernel) hear(s *supervision, event any) {
	switch e, ok := event.(pid1.Filtered); {
	case ok && e.Listener != nil:
		go s.listener.Serve(e.Listener)
	case ok:
		s.outcome.warn("a sandbox around box has the one seccomp listener, so refused system calls fail with ENOSYS and are not listed, " +
			"nor are refused addresses and ports, there is no audit, and renaming one of the host's folders fails with EXDEV")
	}
}

func (onHostKernel) inGroup(s *supervision) int {
	_, inGroup := s.procs.Running(s.pid)
	return inGroup
}

package supervisor

import (
	"box/sandbox/internal/jail/pid1"
	"box/sandbox/internal/monitor/limits"
)

// A backend is the part of supervising a command that depends on where its processes run:
// in a jail of their own (native), beside others in a named box (shared), or on another kernel (guestKernel).
type backend interface {
	// start has a PID 1 or a reaper launch the command, and points s.conn at that process.
	start(s *supervision, command pid1.Launch) error
	// handle gets every message from s.conn, and acts on those that only this backend knows,
	// such as the seccomp listener or a guest's DNS query.
	handle(s *supervision, event any)
	// inGroup counts the live processes in the command's process group.
	inGroup(s *supervision) int
	// end is called once the command has exited or must stop. It ends the remaining processes, but
	// a named box keeps those of a command that exited. To be called again later, it sets s.again.
	end(s *supervision)
	// kill is the last resort, for processes that outlive end.
	kill(s *supervision)
	// conclude takes the final measure of what the command used, and says which limits it hit.
	conclude(s *supervision) limits.Verdict
}

// onHostKernel is the part of a backend whose processes the supervisor can see for itself.
type onHostKernel struct{}

func (onHostKernel) start(s *supervision, command pid1.Launch) error { return s.begin(command) }

func (onHostKernel) handle(s *supervision, event any) {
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

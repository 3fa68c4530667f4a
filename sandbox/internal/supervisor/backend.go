package supervisor

import (
	"box/sandbox/internal/jail/pid1"
	"box/sandbox/internal/monitor/limits"
)

// A backend is the part of supervising a command that depends on where its processes run:
// in a jail of their own (native), beside others in a named box (shared), or on another kernel (guestKernel).
type backend interface {
	// start has a PID 1 or a reaper launch the command, and points p.conn at that process.
	start(p *process, command pid1.Launch) error
	// handle gets every message from p.conn, and acts on those that only this backend knows,
	// such as the seccomp listener or a guest's DNS query.
	handle(p *process, event any)
	// inGroup counts the live processes in the command's process group.
	inGroup(p *process) int
	// end is called once the command has exited or must stop. It ends the remaining processes, but
	// a named box keeps those of a command that exited. To be called again later, it sets p.again.
	end(p *process)
	// kill is the last resort, for processes that outlive end.
	kill(p *process)
	// conclude takes the final measure of what the command used, and says which limits it hit.
	conclude(p *process) limits.Verdict
}

// onHostKernel is the part of a backend whose processes the supervisor can see for itself.
type onHostKernel struct{}

func (onHostKernel) start(p *process, command pid1.Launch) error { return p.begin(command) }

func (onHostKernel) handle(p *process, event any) {
	switch e, ok := event.(pid1.Filtered); {
	case ok && e.Listener != nil:
		go p.listener.Serve(e.Listener)
	case ok:
		p.outcome.warn("a sandbox around box has the one seccomp listener, so refused system calls fail with ENOSYS and are not listed, " +
			"nor are refused addresses and ports, there is no audit, and renaming one of the host's folders fails with EXDEV")
	}
}

func (onHostKernel) inGroup(p *process) int {
	_, inGroup := p.procs.Running(p.pid)
	return inGroup
}

package supervisor

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"box/policy"
	"box/sandbox/internal/backend/gvisor"
	"box/sandbox/internal/jail/pid1"
	"box/sandbox/internal/monitor/limits"
)

const (
	// bootTimeout is far longer than a kernel takes, even on an emulated CPU.
	bootTimeout = 2 * time.Minute
	// A guest kernel needs tasks of its own on the host, and some for each of the command's.
	kernelTasks, tasksPerGuestTask, mostTasks = 1024, 16, 4 << 20
)

// guestKernel is the backend of a command that has a kernel of its own. The jail's PID 1 runs
// that kernel, and another PID 1 on it runs the command. Only boot knows which kernel it is.
type guestKernel struct {
	native
	census pid1.Census
	// log takes what the kernel says.
	log *os.File
}

// hostsLimits returns the limits for the cgroup, which sees the kernel's tasks and not the command's.
func hostsLimits(set policy.Limits) policy.Limits {
	if set.Pids != policy.None {
		set.Pids = min(kernelTasks+tasksPerGuestTask*min(set.Pids, mostTasks), mostTasks)
	}
	return set
}

func (j *jail) hasGuestKernel() bool { return j.Policy.Isolation == policy.GVisor }

// sharesNetwork is true where something in the jail's own network must reach the command, or be reached.
func (j *jail) sharesNetwork() bool {
	n := j.Policy.Network
	return len(n.Allow)+len(n.Publish) > 0 || n.Ask || j.Session != ""
}

func (g *guestKernel) start(p *process, command pid1.Launch) (err error) {
	kernel := pid1.Launch{Dir: "/", Env: []string{"HOME=/"}, Flags: pid1.StartsKernel, Filter: p.kernelFilter, Cgroups: command.Cgroups}
	fd, err := unix.MemfdCreate("box-kernel-log", unix.MFD_CLOEXEC)
	if err != nil {
		return err
	}
	g.log = os.NewFile(uintptr(fd), "log")
	kernel.Stdio = [3]*os.File{g.log, g.log, g.log}
	for i, stream := range command.Stdio {
		if term.IsTerminal(int(stream.Fd())) {
			// runsc takes any one of its three streams for the terminal.
			kernel.Stdio, command.Flags = [3]*os.File{stream, stream, stream}, command.Flags|1<<i
		} else if info, err := stream.Stat(); err == nil && info.Mode()&os.ModeNamedPipe != 0 {
			// The guest takes its owner for nobody. It has no name by which others could open it.
			_ = stream.Chmod(0o666)
		}
	}
	p.outcome.warn("under gVisor, refused system calls are not listed")
	if p.sharesNetwork() {
		p.outcome.warn("to reach the gateway, gVisor passes TCP and UDP to the host's kernel, in the jail's own network namespace")
	} else {
		command.Flags |= pid1.RelaysDNS
	}
	if p.conn, err = g.boot(p, kernel); err != nil {
		return err
	}
	p.watch.Start()
	command.Cgroups = nil
	return p.begin(command)
}

// boot returns the line to the guest's PID 1.
func (g *guestKernel) boot(p *process, kernel pid1.Launch) (guest *pid1.Conn, err error) {
	line, err := net.ListenUnix("unixpacket", &net.UnixAddr{Name: p.root.Top + pid1.Line})
	if err != nil {
		return p.conn, err
	}
	defer func() { _ = line.Close() }()
	kernel.Args, err = gvisor.Boot{Top: p.root.Top, Programs: p.plan.Programs, Terminal: kernel.Stdio[0] != g.log, SharesNetwork: p.sharesNetwork()}.Prepare()
	if err := errors.Join(err, line.SetDeadline(time.Now().Add(bootTimeout))); err != nil {
		return p.conn, err
	}
	if err := p.init.Launch(kernel); err != nil {
		return p.conn, err
	}
	booted := make(chan *pid1.Conn, 1)
	defer func() { booted <- guest }()
	go g.followKernel(p, line, booted)
	if guest, err = pid1.Accept(line); err != nil {
		return p.conn, refusal{g.explain(p, "did not start")}
	}
	return guest, nil
}

// followKernel hears the jail's own PID 1, until that ends.
func (g *guestKernel) followKernel(p *process, line io.Closer, booted <-chan *pid1.Conn) {
	defer func() { _ = line.Close() }()
	guest := sync.OnceValue(func() *pid1.Conn { return <-booted })
	for event := range receive[any](eventSource{p.init.Conn}) {
		switch e := event.(type) {
		case pid1.Filtered:
			if e.Listener != nil {
				go p.listener.Serve(e.Listener)
			}
		case pid1.Typed:
			go func() { _ = guest().SignalFront(e.Signal) }() // a key may come too early or too late
		case pid1.Failed:
			_, _ = fmt.Fprintln(g.log, e)
		case pid1.Exited:
			_ = line.Close()
		}
	}
}

func (g *guestKernel) explain(p *process, what string) error {
	if p.group.MemoryHit() {
		return fmt.Errorf("gVisor %s: it needs more memory than limits.memory allows; raise it with --memory", what)
	}
	said, _ := io.ReadAll(io.NewSectionReader(g.log, 0, 1000))
	return fmt.Errorf("gVisor %s: %s", what, cmp.Or(string(bytes.TrimSpace(said)), "runsc gave no reason, or gave it on the terminal"))
}

func (g *guestKernel) handle(p *process, event any) {
	switch e := event.(type) {
	case pid1.Census:
		g.census = e
		p.watch.NoteTasks(int64(e.Tasks))
	case pid1.Query:
		_ = p.conn.Answer(e, p.gateway.Reply(e.Packet)) // the client asks again
	}
}

func (g *guestKernel) inGroup(*process) int { return g.census.InGroup }

func (g *guestKernel) end(p *process) {
	if p.outcome.Status != nil {
		p.watch.JudgeOrphans(int64(g.census.Tasks), g.census.WithParent == 0)
		p.outcome.ProcessesEnded = new(g.census.Alive)
	}
	// A kernel that is short of memory may take more before it obeys.
	if p.outcome.Exceeded == limits.Memory || p.conn.Finish() != nil {
		g.kill(p)
	}
}

func (g *guestKernel) conclude(p *process) limits.Verdict {
	defer g.log.Close()
	defer func() { _ = p.conn.Close() }()
	if !p.finishing && p.failure == nil {
		if p.finish(); p.group.MemoryHit() {
			p.outcome.Exceeded = limits.Memory
		} else {
			p.failure = g.explain(p, "ended before the command did")
		}
	}
	// Its processes write for the command until they are gone.
	p.init.Stop()
	return g.native.conclude(p)
}

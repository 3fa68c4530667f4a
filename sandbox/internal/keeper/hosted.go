package keeper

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
	"box/sandbox/internal/gvisor"
	"box/sandbox/internal/limits"
	"box/sandbox/internal/pid1"
)

const (
	// bootPatience is far longer than a kernel takes, even on an emulated CPU.
	bootPatience = 2 * time.Minute
	// A guest kernel needs tasks of its own on the host, and some for each of the command's.
	kernelTasks, tasksPerGuestTask, mostTasks = 1024, 16, 4 << 20
)

// hosted is the berth of a command that has a kernel of its own. The jail's PID 1 runs
// that kernel, and another PID 1 on it runs the command. Only boot knows which kernel it is.
type hosted struct {
	alone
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

func (j *jail) isHosted() bool { return j.Policy.Isolation == policy.GVisor }

// sharesNetwork is true where something in the jail's own network must reach the command, or be reached.
func (j *jail) sharesNetwork() bool {
	n := j.Policy.Network
	return len(n.Allow)+len(n.Publish) > 0 || n.Ask || j.Session != ""
}

func (h *hosted) start(s *supervision, command pid1.Launch) (err error) {
	kernel := pid1.Launch{Dir: "/", Env: []string{"HOME=/"}, Flags: pid1.StartsKernel, Filter: s.kernelFilter, Cgroups: command.Cgroups}
	fd, err := unix.MemfdCreate("box-kernel-log", unix.MFD_CLOEXEC)
	if err != nil {
		return err
	}
	h.log = os.NewFile(uintptr(fd), "log")
	kernel.Stdio = [3]*os.File{h.log, h.log, h.log}
	for i, stream := range command.Stdio {
		if term.IsTerminal(int(stream.Fd())) {
			// runsc takes any one of its three streams for the terminal.
			kernel.Stdio, command.Flags = [3]*os.File{stream, stream, stream}, command.Flags|1<<i
		} else if info, err := stream.Stat(); err == nil && info.Mode()&os.ModeNamedPipe != 0 {
			// The guest takes its owner for nobody. It has no name by which others could open it.
			_ = stream.Chmod(0o666)
		}
	}
	s.outcome.warn("under gVisor, refused system calls are not listed")
	if s.sharesNetwork() {
		s.outcome.warn("to reach the gateway, gVisor passes TCP and UDP to the host's kernel, in the jail's own network namespace")
	} else {
		command.Flags |= pid1.RelaysDNS
	}
	if s.conn, err = h.boot(s, kernel); err != nil {
		return err
	}
	s.watch.Start()
	command.Cgroups = nil
	return s.begin(command)
}

// boot returns the line to the guest's PID 1.
func (h *hosted) boot(s *supervision, kernel pid1.Launch) (guest *pid1.Conn, err error) {
	line, err := net.ListenUnix("unixpacket", &net.UnixAddr{Name: s.root.Top + pid1.Line})
	if err != nil {
		return s.conn, err
	}
	defer func() { _ = line.Close() }()
	kernel.Args, err = gvisor.Boot{Top: s.root.Top, Programs: s.view.Programs, Terminal: kernel.Stdio[0] != h.log, SharesNetwork: s.sharesNetwork()}.Prepare()
	if err := errors.Join(err, line.SetDeadline(time.Now().Add(bootPatience))); err != nil {
		return s.conn, err
	}
	if err := s.container.Launch(kernel); err != nil {
		return s.conn, err
	}
	booted := make(chan *pid1.Conn, 1)
	defer func() { booted <- guest }()
	go h.followKernel(s, line, booted)
	if guest, err = pid1.Accept(line); err != nil {
		s.outcome.Refused = true
		return s.conn, h.explain(s, "did not start")
	}
	return guest, nil
}

// followKernel hears the jail's own PID 1, until that ends.
func (h *hosted) followKernel(s *supervision, line io.Closer, booted <-chan *pid1.Conn) {
	defer func() { _ = line.Close() }()
	guest := sync.OnceValue(func() *pid1.Conn { return <-booted })
	for event := range receive[any](eventSource{s.container.Conn}) {
		switch e := event.(type) {
		case pid1.Filtered:
			if e.Listener != nil {
				go s.listener.Serve(e.Listener)
			}
		case pid1.Typed:
			go func() { _ = guest().SignalFront(e.Signal) }() // a key may come too early or too late
		case pid1.Failed:
			_, _ = fmt.Fprintln(h.log, e)
		case pid1.Exited:
			_ = line.Close()
		}
	}
}

func (h *hosted) explain(s *supervision, what string) error {
	if s.group.MemoryHit() {
		return fmt.Errorf("gVisor %s: it needs more memory than limits.memory allows; raise it with --memory", what)
	}
	said, _ := io.ReadAll(io.NewSectionReader(h.log, 0, 1000))
	return fmt.Errorf("gVisor %s: %s", what, cmp.Or(string(bytes.TrimSpace(said)), "runsc gave no reason, or gave it on the terminal"))
}

func (h *hosted) hear(s *supervision, event any) {
	switch e := event.(type) {
	case pid1.Census:
		h.census = e
		s.watch.NoteTasks(int64(e.Tasks))
	case pid1.Query:
		_ = s.conn.Answer(e, s.gateway.Reply(e.Packet)) // the client asks again
	}
}

func (h *hosted) inGroup(*supervision) int { return h.census.InGroup }

func (h *hosted) end(s *supervision) {
	if s.outcome.Status != nil {
		s.watch.JudgeOrphans(int64(h.census.Tasks), h.census.WithParent == 0)
		s.outcome.ProcessesEnded = new(h.census.Alive)
	}
	// A kernel that is short of memory may take more before it obeys.
	if s.outcome.Exceeded == limits.Memory || s.conn.Finish() != nil {
		h.kill(s)
	}
}

func (h *hosted) conclude(s *supervision) limits.Verdict {
	defer h.log.Close()
	defer func() { _ = s.conn.Close() }()
	if !s.finishing && s.failure == nil {
		if s.finish(); s.group.MemoryHit() {
			s.outcome.Exceeded = limits.Memory
		} else {
			s.failure = h.explain(s, "ended before the command did")
		}
	}
	// Its processes write for the command until they are gone.
	s.container.stop()
	return h.alone.conclude(s)
}

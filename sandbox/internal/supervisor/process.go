package supervisor

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"box/policy"
	"box/sandbox/internal/backend"
	"box/sandbox/internal/jail/pid1"
	"box/sandbox/internal/jail/seccomp"
	"box/sandbox/internal/monitor/audit"
	"box/sandbox/internal/monitor/limits"
	"box/sandbox/internal/monitor/notify"
	"box/sandbox/internal/net/netns"
	"box/sandbox/internal/wire"
)

const (
	// Grace is how long a canceled command has to clean up.
	Grace = 5 * time.Second
	// lingerPause is the time between checks on processes that have yet to end.
	lingerPause = 10 * time.Millisecond
	// killTimeout is how long a command's processes have to end before the whole jail's are killed.
	killTimeout = 2 * time.Second
)

// process is one command in a jail, from its launch to its end.
type process struct {
	*jail
	*session
	*Command
	scope   scope
	outcome Outcome
	// conn leads to the PID 1 or the reaper that starts the command.
	conn               *pid1.Conn
	events             <-chan any
	exceeded           <-chan string
	attached           []*os.File
	terminal           *TerminalModes
	listener           *notify.Listener
	traffic            *netns.Record
	accepted, launched time.Time
	// pid is the command's in the jail, and so its process group.
	pid     int
	failure error
	module  moduleState

	// further holds the pipes of Descriptors, and then the InputFile. input is nil unless the command reads that as a file.
	further   []*os.File
	input     *inputFile
	lostFiles bool

	// delayed holds the orders that came while a virtual machine was booting.
	delayed []Order

	questions chan question
	// unanswered holds the questions that the caller has, the first one first.
	unanswered []question
	ended      chan struct{}

	// Each timer is nil until it applies: the command's timeout, the Grace after a cancel, the next check of
	// whether its group has ended, the next call of scope.end, and the killTimeout.
	timeout, grace, groupCheck, endAgain, overdue <-chan time.Time
	// finishing is true once the scope was told to end.
	finishing bool
	// exited is the usage when the command exited, and finished that when all its processes had.
	exited, finished *pid1.Finished
	// leftNothing is true if the command exited as the last of its processes, so that none need be looked for.
	leftNothing bool
	// uncovered has the hidden and protected paths that lost their mounts while the jail had processes.
	uncovered []string
}

// run returns when the command has ended. In a named box, its other processes may go on.
func (p *process) run() error {
	if p.isNamed() {
		return p.runUnderReaper()
	}
	p.scope, p.conn, p.exceeded = wholeJail{}, p.init.Conn, p.watch.Exceeded
	return p.supervise()
}

func (p *process) supervise() error {
	p.questions, p.ended = make(chan question), make(chan struct{})
	p.describe(&p.outcome)
	if p.Keyboard {
		defer p.askers.add(p)()
	}
	p.traffic = p.gateway.Begin()
	p.failure = p.launch()
	if p.events = receive[any](eventSource{p.conn}); p.failure == nil {
		p.follow()
		p.awaitOutput()
	}
	close(p.ended)
	p.concludeModule()
	p.conclude()
	return p.failure
}

func (p *process) launch() (err error) {
	if err := p.restoreCovers(); err != nil { // guard: covers are restored for each command
		return refusal{err}
	}
	p.listener = &notify.Listener{Changes: p.Policy.Syscalls, Reserve: p.watch.Reserve, Mover: p.mover, Gateway: p.gateway, Plan: p.plan}
	if len(seccomp.Watched(&p.Policy)) > 0 && !p.unassisted {
		p.listener.Auditor = &audit.Auditor{Policy: &p.Policy, Plan: p.plan, Ask: func(text string) bool { return p.Keyboard && p.ask(context.Background(), text) }}
		if err := p.listener.Auditor.Open(p.init.Pid); err != nil {
			return err
		}
	}
	launch := pid1.Launch{
		Args: p.sealed().Seal(p.Args), Env: p.environment(), Dir: p.Dir, // guard: a secret in an agent's line (2)
		Filter: p.filter, MaxTasks: p.limited(p.Limits).MaxTasks(), Umask: p.umask,
	}
	launch.IDs, launch.User = p.identity(p.userOf(p.Command))
	if launch.Stdio, err = p.stdio(); err != nil {
		return err
	}
	if launch.Stdio[0] != p.attached[0] {
		defer launch.Stdio[0].Close()
	}
	launch.Numbers, launch.Descriptors = p.Descriptors, p.pipes()
	launch.Cgroups, err = p.joinFiles()
	defer wire.CloseAll(launch.Cgroups)
	if err != nil {
		return fmt.Errorf("open the cgroup: %w", err)
	}
	if err := p.scope.prepare(p, launch); err != nil {
		return err
	}
	p.outcome.warn(p.kernel.Warnings()...)
	if runtime, ok := p.kernel.(backend.Runtime); ok && !launch.IsFileCall() {
		return p.beginModule(runtime, launch)
	}
	return p.begin(launch)
}

// begin starts the command, and its clock.
func (p *process) begin(command pid1.Launch) error {
	p.launched = time.Now()
	p.openWorkspaceLater()
	if err := p.conn.Launch(command); err != nil {
		return err
	}
	if p.Clones {
		p.cloneAhead()
	}
	p.outcome.Built, p.outcome.Limits = true, p.limited(p.Limits).InForce()
	if p.Limits.Timeout != policy.None { // guard: timeout
		p.timeout = time.After(p.Limits.Timeout)
	}
	return nil
}

func (p *process) environment() []string {
	merged, _ := p.current()
	set := map[string]string{}
	maps.Copy(set, merged.Env.Set)
	maps.Copy(set, p.Set)
	merged.Env.Set = set
	pl := p.plan
	if p.User != nil {
		pl = pl.As(*p.User)
	}
	return p.sealed().Seal(pl.Environment(&merged, p.Env, p.Dir))
}

func (p *process) stdio() (stdio [3]*os.File, err error) {
	if copy(stdio[:], p.attached) < len(stdio) || p.lostFiles {
		return stdio, fmt.Errorf("receive the command's streams: %w", unix.EMFILE)
	}
	for _, stream := range slices.Concat(stdio[:], p.pipes()) {
		if err := p.giveStream(stream); err != nil {
			return stdio, err
		}
	}
	if p.NullStdin {
		stdio[0], err = os.Open(fmt.Sprintf("/proc/%d/root/dev/null", p.init.Pid))
	} else if p.input != nil {
		stdio[0] = cmp.Or(p.showInput(), stdio[0])
	}
	return stdio, err
}

// pipes returns the command's ends of its Descriptors.
func (p *process) pipes() []*os.File { return p.further[:len(p.Descriptors)] }

// eventSource lets receive read PID 1's events.
type eventSource struct{ *pid1.Conn }

func (e eventSource) Decode(into any) (err error) {
	*into.(*any), err = e.Receive()
	return err
}

func (p *process) follow() {
	orders, terminated, coverCheck := p.orders, p.terminated, time.Tick(coverPause)
	for _, order := range p.delayed {
		p.handleOrder(order)
	}
	for p.finished == nil {
		select {
		case event, open := <-p.events:
			if !open {
				return
			}
			p.handleEvent(event)
		case order, open := <-orders:
			if p.handleOrder(order); !open {
				orders, p.abandoned = nil, true
				p.finish()
				p.restoreTerminal()
			}
		case <-terminated:
			terminated = nil
			p.handleOrder(Order{Signal: p.terminatedBy, Cancel: true})
		case q := <-p.questions:
			p.unanswered = append(p.unanswered, q)
			p.report(Report{Question: q.text})
		case limit := <-p.exceeded:
			p.exceed(limit)
		case <-p.timeout:
			p.exceed(limits.Timeout)
		case paused := <-p.module.compiling:
			p.pauseClock(paused)
		case <-coverCheck:
			_ = p.restoreCovers() // guard: covers are restored while a command runs
		case <-p.groupCheck:
			p.finishUnlessCleaningUp()
		case <-p.grace:
			p.finish()
		case <-p.endAgain:
			p.scope.end(p)
		case <-p.overdue:
			p.scope.kill(p)
		}
	}
}

// awaitOutput waits for output that a guest still holds. On the host's kernel the command would
// itself be waiting to write it, so the timeout and a cancel still apply.
func (p *process) awaitOutput() {
	flushed, orders := p.kernel.Flush(slices.Concat(p.attached[:3], p.pipes())), p.orders
	var patience <-chan time.Time
	for o := &p.outcome; flushed != nil; {
		if patience == nil && (o.Exceeded != "" || o.Canceled != 0 || p.abandoned) {
			patience = time.After(killTimeout)
		}
		select {
		case <-flushed:
			return
		case <-p.terminated:
			return
		case <-patience:
			o.warn("the last of the output was dropped, because nothing read it")
			return
		case <-p.timeout: // guard: a guest's output does not outlast the timeout
			o.Exceeded = cmp.Or(o.Exceeded, limits.Timeout)
		case order, open := <-orders:
			if !open {
				orders, p.abandoned = nil, true
				p.restoreTerminal()
			} else if order.Cancel {
				o.Canceled = cmp.Or(o.Canceled, order.Signal)
			}
		}
	}
}

func (p *process) handleEvent(event any) {
	switch e := event.(type) {
	case pid1.Filtered:
		if p.pid = e.Pid; p.ReportsPid {
			p.report(Report{Pid: e.Pid})
		}
		if e.Listener != nil {
			go p.listener.Serve(e.Listener)
		} else if !p.traits().Guest {
			p.outcome.warn("a sandbox around box has the one seccomp listener, so refused system calls fail with ENOSYS and are not listed, " +
				"nor are refused addresses, ports and sockets, there is no audit, and renaming one of the host's folders fails with EXDEV")
		}
	case pid1.Failed:
		switch {
		case e.AtExec():
			p.outcome.ExecError = e.Errno
		case e.AtChdir():
			p.failure, p.outcome.Built = fmt.Errorf("start the command: %s %.200q: %w", e.Step, p.Dir, e.Errno), false
		default:
			p.failure, p.outcome.Built = fmt.Errorf("start the command: %w", e), false
		}
	case pid1.Stopped:
		// Any other stop is a debugger's, or box's own.
		if e.Signal == unix.SIGTSTP {
			p.report(Report{Suspended: true})
		}
	case pid1.Exited:
		// A guest's word is not taken for that, and its kernel still has to be told to finish.
		p.outcome.Status, p.exited, p.leftNothing = &e.Status, &e.SoFar, e.IsLast && !p.traits().Guest
		p.finishUnlessCleaningUp()
	case pid1.Finished:
		p.finish()
		p.finished = &e
	}
}

func (p *process) handleOrder(order Order) {
	switch {
	case order.Terminal != nil:
		p.terminal = order.Terminal
	case order.Login != nil && p.Login != nil:
		p.setLogin(order.Login)
	case order.Answer != 0 && len(p.unanswered) > 0:
		p.unanswered[0].answer <- order.Answer == Yes
		p.unanswered = p.unanswered[1:]
	case order.Broken >= p.ownFiles() && order.Broken < len(p.attached):
		_ = p.attached[order.Broken].Close()
	case order.Exceeded != "":
		p.exceed(order.Exceeded)
	case order.Signal != 0:
		_ = p.conn.SignalGroup(order.Signal) // the kill does not depend on it
		if order.Cancel && p.outcome.Canceled == 0 && !p.finishing {
			_ = p.conn.SignalGroup(unix.SIGCONT)
			p.outcome.Canceled, p.grace = order.Signal, time.After(Grace)
		}
	}
}

// restoreTerminal takes the terminal out of raw mode for a caller that was killed, unless its shell already has.
func (p *process) restoreTerminal() {
	if !p.Keyboard || p.terminal == nil {
		return
	}
	// It is the caller's own, and never enters the jail.
	keyboard := int(p.attached[3].Fd())
	if now, err := unix.IoctlGetTermios(keyboard, unix.TCGETS); err == nil && *now == p.terminal.Raw {
		_ = unix.IoctlSetTermios(keyboard, unix.TCSETS, &p.terminal.Original)
	}
}

func (p *process) exceed(limit string) {
	if limit != limits.Timeout || !p.finishing {
		p.outcome.Exceeded = cmp.Or(p.outcome.Exceeded, limit)
	}
	p.finish()
}

// finishUnlessCleaningUp gives the whole grace period to the canceled command's process
// group: a shell may die of it at once while its child is still tidying.
func (p *process) finishUnlessCleaningUp() {
	if p.outcome.Canceled != 0 && !p.finishing {
		if _, inGroup := p.procs.Running(p.pid); inGroup > 0 {
			p.groupCheck = time.After(lingerPause)
			return
		}
	}
	p.finish()
}

func (p *process) finish() {
	if !p.finishing {
		p.finishing, p.overdue = true, time.After(killTimeout)
		p.outcome.Usage.WallMS = new(time.Since(p.launched).Milliseconds())
		p.scope.end(p)
	}
}

func (p *process) conclude() {
	verdict := p.scope.conclude(p)
	if p.outcome.Network = p.gateway.End(p.traffic); p.launched.IsZero() {
		return
	}
	p.reportCovers()
	if last := cmp.Or(p.finished, p.exited); last != nil && p.input != nil {
		p.input.advance(last.InputOffset)
	}
	verdict.Usage.WallMS = p.outcome.Usage.WallMS
	p.outcome.Usage, p.outcome.Hits, p.outcome.Denied = verdict.Usage, verdict.Hits, p.listener.Denied()
	if p.listener.Auditor != nil {
		p.outcome.Audit = new(p.listener.Auditor.Report())
	}
	p.outcome.warn(verdict.Warnings...)
	select {
	case limit := <-p.exceeded:
		p.outcome.Exceeded = cmp.Or(p.outcome.Exceeded, limit)
	default:
	}
	if p.outcome.Status == nil && p.failure == nil {
		p.outcome.Status = new(syscall.WaitStatus(unix.SIGKILL))
	}
}

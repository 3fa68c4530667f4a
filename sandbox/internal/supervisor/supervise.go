package supervisor

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"box/policy"
	"box/sandbox/internal/jail/pid1"
	"box/sandbox/internal/jail/seccomp"
	"box/sandbox/internal/monitor/audit"
	"box/sandbox/internal/monitor/limits"
	"box/sandbox/internal/monitor/notify"
	"box/sandbox/internal/net/gateway"
)

const (
	// Grace is how long a canceled command has to clean up.
	Grace = 5 * time.Second
	// lingerPause spaces the looks at processes that have yet to end.
	lingerPause = 10 * time.Millisecond
	// endPatience is how long a command's processes have to end before the whole jail's are killed.
	endPatience = 2 * time.Second
)

// supervision follows one command from its launch to its end.
type supervision struct {
	*jail
	*session
	*Command
	backend backend
	outcome *Outcome
	// conn leads to the PID 1 or the reaper that starts the command.
	conn     *pid1.Conn
	events   <-chan any
	exceeded <-chan string
	attached []*os.File
	terminal *TerminalModes
	listener *notify.Listener
	traffic  *gateway.Record
	launched time.Time
	// pid is the command's in the jail, and so its process group.
	pid     int
	failure error

	questions chan question
	// unanswered holds the questions that the caller has, the first one first.
	unanswered []question
	ended      chan struct{}

	// A timer is nil until it applies.
	timeout, grace, linger, again, patience <-chan time.Time
	// finishing is true once the backend was told to end.
	finishing bool
	// exited is what was used up to the command's exit, and finished in all.
	exited, finished *pid1.Finished
}

func (s *supervision) run() error {
	s.questions, s.ended = make(chan question), make(chan struct{})
	s.describe(s.outcome)
	if s.Keyboard {
		defer s.askers.add(s)()
	}
	s.traffic = s.gateway.Begin()
	s.failure = s.launch()
	if s.events = receive[any](eventSource{s.conn}); s.failure == nil {
		s.follow()
	}
	close(s.ended)
	s.conclude()
	return s.failure
}

func (s *supervision) launch() (err error) {
	s.listener = &notify.Listener{Changes: s.Policy.Syscalls, Reserve: s.watch.Reserve, Mover: s.mover, Gateway: s.gateway}
	if len(seccomp.Watched(&s.Policy)) > 0 && !s.unassisted {
		s.listener.Auditor = &audit.Auditor{Policy: &s.Policy, Plan: s.plan, Ask: func(text string) bool { return s.Keyboard && s.ask(context.Background(), text) }}
		if err := s.listener.Auditor.Open(s.container.pid); err != nil {
			return err
		}
	}
	launch := pid1.Launch{
		Args: s.Host.Secrets.Seal(s.Args), Env: s.environment(), Dir: s.Dir, UID: s.plan.UID, GID: s.plan.GID, // guard: a secret in an agent's line (2)
		Filter: s.filter, MaxTasks: s.limited(s.Limits).MaxTasks(), Umask: s.umask,
	}
	if launch.Stdio, err = s.stdio(); err != nil {
		return err
	}
	if s.NullStdin {
		defer launch.Stdio[0].Close()
	}
	launch.Cgroups, err = s.group.JoinFiles()
	defer closeAll(launch.Cgroups)
	if err != nil {
		return fmt.Errorf("open the cgroup: %w", err)
	}
	return s.backend.start(s, launch)
}

// begin starts the command, and its clock.
func (s *supervision) begin(command pid1.Launch) error {
	s.launched = time.Now()
	if err := s.conn.Launch(command); err != nil {
		return err
	}
	s.outcome.Built, s.outcome.Limits = true, s.limited(s.Limits).InForce()
	if s.Limits.Timeout != policy.None { // guard: timeout
		s.timeout = time.After(s.Limits.Timeout)
	}
	return nil
}

func (s *supervision) environment() []string {
	p := s.Policy
	p.Env.Set = map[string]string{}
	maps.Copy(p.Env.Set, s.Policy.Env.Set)
	maps.Copy(p.Env.Set, s.Set)
	return s.Host.Secrets.Seal(s.plan.Environment(&p, s.Env, s.Dir))
}

func (s *supervision) stdio() (stdio [3]*os.File, err error) {
	if copy(stdio[:], s.attached) < len(stdio) || len(s.attached) < s.Attached {
		return stdio, fmt.Errorf("receive the command's streams: %w", unix.EMFILE)
	}
	for _, stream := range stdio {
		// They are box's own pipes or pty. Only their owner can open /dev/stdout.
		if owner := s.root.Owner; owner.StandIn {
			if err := stream.Chown(owner.UID, owner.GID); err != nil {
				return stdio, err
			}
		}
	}
	if s.NullStdin {
		stdio[0], err = os.Open(fmt.Sprintf("/proc/%d/root/dev/null", s.container.pid))
	}
	return stdio, err
}

// eventSource lets receive read PID 1's events.
type eventSource struct{ *pid1.Conn }

func (e eventSource) Decode(into any) (err error) {
	*into.(*any), err = e.Receive()
	return err
}

func (s *supervision) follow() {
	orders, terminated := s.orders, s.terminated
	for s.finished == nil {
		select {
		case event, open := <-s.events:
			if !open {
				return
			}
			s.handle(event)
		case order, open := <-orders:
			if s.obey(order); !open {
				orders, s.abandoned = nil, true
				s.finish()
				s.restoreTerminal()
			}
		case <-terminated:
			terminated = nil
			s.obey(Order{Signal: s.terminatedBy, Cancel: true})
		case q := <-s.questions:
			s.unanswered = append(s.unanswered, q)
			s.report(Report{Question: q.text})
		case limit := <-s.exceeded:
			s.exceed(limit)
		case <-s.timeout:
			s.exceed(limits.Timeout)
		case <-s.linger:
			s.finishUnlessCleaningUp()
		case <-s.grace:
			s.finish()
		case <-s.again:
			s.backend.end(s)
		case <-s.patience:
			s.backend.kill(s)
		}
	}
}

func (s *supervision) handle(event any) {
	s.backend.handle(s, event)
	switch e := event.(type) {
	case pid1.Filtered:
		s.pid = e.Pid
	case pid1.Failed:
		if e.AtExec() {
			s.outcome.ExecError = e.Errno
		} else {
			s.failure, s.outcome.Built = fmt.Errorf("start the command: %w", e), false
		}
	case pid1.Stopped:
		// Any other stop is a debugger's, or box's own.
		if e.Signal == unix.SIGTSTP {
			s.report(Report{Suspended: true})
		}
	case pid1.Exited:
		s.outcome.Status, s.exited = &e.Status, &e.SoFar
		s.finishUnlessCleaningUp()
	case pid1.Finished:
		s.finish()
		s.finished = &e
	}
}

func (s *supervision) obey(order Order) {
	switch {
	case order.Terminal != nil:
		s.terminal = order.Terminal
	case order.Answer != 0 && len(s.unanswered) > 0:
		s.unanswered[0].answer <- order.Answer == Yes
		s.unanswered = s.unanswered[1:]
	case order.Exceeded != "":
		s.exceed(order.Exceeded)
	case order.Signal != 0:
		_ = s.conn.SignalGroup(order.Signal) // the kill does not depend on it
		if order.Cancel && s.outcome.Canceled == 0 && !s.finishing {
			_ = s.conn.SignalGroup(unix.SIGCONT)
			s.outcome.Canceled, s.grace = order.Signal, time.After(Grace)
		}
	}
}

// restoreTerminal acts for a caller that was killed, unless its shell already has.
func (s *supervision) restoreTerminal() {
	if !s.Keyboard || s.terminal == nil {
		return
	}
	// It is the caller's own, and never enters the jail.
	keyboard := int(s.attached[3].Fd())
	if now, err := unix.IoctlGetTermios(keyboard, unix.TCGETS); err == nil && *now == s.terminal.Raw {
		_ = unix.IoctlSetTermios(keyboard, unix.TCSETS, &s.terminal.Original)
	}
}

func (s *supervision) exceed(limit string) {
	if limit != limits.Timeout || !s.finishing {
		s.outcome.Exceeded = cmp.Or(s.outcome.Exceeded, limit)
	}
	s.finish()
}

// finishUnlessCleaningUp gives the whole grace period to those who got the
// signal: a shell may die of it at once while its child is still tidying.
func (s *supervision) finishUnlessCleaningUp() {
	if s.outcome.Canceled != 0 && !s.finishing {
		if s.backend.inGroup(s) > 0 {
			s.linger = time.After(lingerPause)
			return
		}
	}
	s.finish()
}

func (s *supervision) finish() {
	if !s.finishing {
		s.finishing, s.patience = true, time.After(endPatience)
		s.outcome.Usage.WallMS = new(time.Since(s.launched).Milliseconds())
		s.backend.end(s)
	}
}

func (s *supervision) conclude() {
	verdict := s.backend.conclude(s)
	if s.outcome.Network = s.gateway.End(s.traffic); s.launched.IsZero() {
		return
	}
	verdict.Usage.WallMS = s.outcome.Usage.WallMS
	s.outcome.Usage, s.outcome.Hits, s.outcome.Denied = verdict.Usage, verdict.Hits, s.listener.Denied()
	if s.listener.Auditor != nil {
		s.outcome.Audit = new(s.listener.Auditor.Report())
	}
	s.outcome.warn(verdict.Warnings...)
	select {
	case limit := <-s.exceeded:
		s.outcome.Exceeded = cmp.Or(s.outcome.Exceeded, limit)
	default:
	}
	if s.outcome.Status == nil && s.failure == nil {
		s.outcome.Status = new(syscall.WaitStatus(unix.SIGKILL))
	}
}

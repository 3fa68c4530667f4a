package keeper

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"box/policy"
	"box/sandbox/internal/dirmove"
	"box/sandbox/internal/egress"
	"box/sandbox/internal/filter"
	"box/sandbox/internal/limits"
	"box/sandbox/internal/pid1"
	"box/sandbox/internal/rootfs"
)

const (
	// Grace is how long a canceled command has to clean up.
	Grace = 5 * time.Second
	// lingerPause spaces the looks at a group that is still cleaning up.
	lingerPause = 10 * time.Millisecond
	// pid1Patience is how long PID 1 has to end the others before it is killed itself.
	pid1Patience = 2 * time.Second
)

// supervision follows one command from its launch to the end of its last process.
type supervision struct {
	*keeper
	procs     *limits.Procs
	watch     *limits.Watch
	listener  *filter.Listener
	mover     *dirmove.Mover
	gateway   *egress.Gateway
	questions chan question
	// unanswered holds the questions that the caller has, the first one first.
	unanswered []question
	launched   time.Time
	// command is its pid in the jail, and so its process group.
	command int
	failure error
	// unassisted is true if the filter can have no listener.
	unassisted bool

	// A timer is nil until it applies.
	timeout, grace, linger, patience <-chan time.Time
	// finishing is true once PID 1 was told to end all that is left.
	finishing bool
	finished  *pid1.Finished
}

func (k *keeper) supervise() error {
	s := &supervision{keeper: k, questions: make(chan question)}
	program := s.awaitFilter()
	if program == nil {
		return nil
	}
	if err := s.launch(program); err != nil {
		return err
	}
	s.follow()
	return s.conclude()
}

// awaitFilter returns nil if the run was called off first.
func (s *supervision) awaitFilter() []byte {
	order, open := <-s.orders
	s.abandoned, s.unassisted = !open, order.Unassisted
	return order.Filter
}

func (s *supervision) launch(program []byte) (err error) {
	jail := s.limitedJail()
	if s.procs, err = limits.OpenProcs(s.container.pid); err != nil {
		return err
	}
	jail.Procs, jail.SignalAll = s.procs, s.container.SignalAll
	if s.watch, err = limits.NewWatch(jail); err != nil {
		return err
	}
	var overlays []string
	for _, layer := range s.root.Layers {
		overlays = append(overlays, layer.Host)
	}
	if s.mover, err = dirmove.New(s.container.pid, overlays); err != nil {
		return err
	}
	if err := s.openGateway(); err != nil {
		return err
	}
	s.listener = &filter.Listener{Changes: s.Policy.Syscalls, Reserve: s.watch.Reserve, Mover: s.mover, Gateway: s.gateway}
	if s.unassisted {
		if err := s.gateway.ListenThroughout(); err != nil {
			return fmt.Errorf("open the allowed ports: %w", err)
		}
	}
	launch := pid1.Launch{
		Args: s.Args, Env: s.View.Env, Dir: s.View.Dir, UID: os.Geteuid(), GID: os.Getegid(),
		Filter: program, MaxTasks: jail.MaxTasks(),
	}
	if launch.Stdio, err = s.commandStdio(); err != nil {
		return err
	}
	if launch.Cgroups, err = s.group.Doors(); err != nil {
		return fmt.Errorf("open the cgroup: %w", err)
	}
	s.launched = time.Now()
	if err := s.container.Launch(launch); err != nil {
		return err
	}
	s.outcome.Built, s.outcome.Limits = true, jail.InForce()
	if s.Policy.Limits.Timeout != policy.None {
		s.timeout = time.After(s.Policy.Limits.Timeout)
	}
	s.watch.Start()
	return nil
}

// streams stay open until the keeper exits, so that the caller sees them end only then.
var streams [3]*os.File

func (s *supervision) commandStdio() ([3]*os.File, error) {
	for i := range streams {
		streams[i] = os.NewFile(uintptr(stdinFD+i), "stream")
		// They are box's own pipes or pty. Only their owner can open /dev/stdout.
		if owner := s.root.Owner; owner.StandIn {
			if err := streams[i].Chown(owner.UID, owner.GID); err != nil {
				return streams, err
			}
		}
	}
	stdio := streams
	var err error
	if s.NullStdin {
		stdio[0], err = os.Open(rootfs.Path + "/dev/null")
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
	events := receive[any](eventSource{s.container.Conn})
	for s.finished == nil {
		select {
		case event, open := <-events:
			if !open {
				return
			}
			s.handle(event)
		case order, open := <-s.orders:
			s.obey(order, open)
		case received := <-s.signals:
			s.obey(Order{Signal: received.(syscall.Signal), Cancel: true}, true)
		case q := <-s.questions:
			s.unanswered = append(s.unanswered, q)
			_ = s.reports.Encode(Report{Question: q.text})
		case limit := <-s.watch.Exceeded:
			s.exceed(limit)
		case <-s.timeout:
			s.exceed(limits.Timeout)
		case <-s.linger:
			s.finishUnlessCleaningUp()
		case <-s.grace:
			s.finish()
		case <-s.patience:
			s.container.kill()
		}
	}
}

func (s *supervision) handle(event any) {
	switch e := event.(type) {
	case pid1.Filtered:
		s.command = e.Pid
		if e.Listener == nil {
			s.warn("a sandbox around box has the one seccomp listener, so refused system calls fail with ENOSYS and are not listed, " +
				"nor are refused addresses and ports, and renaming one of the host's folders fails with EXDEV")
		} else {
			go s.listener.Serve(e.Listener)
		}
	case pid1.Failed:
		if e.AtExec() {
			s.outcome.ExecError = e.Errno
		} else {
			s.failure, s.outcome.Built = fmt.Errorf("start the command: %w", e), false
		}
	case pid1.Stopped:
		// Any other stop is a debugger's, or box's own throttle.
		if e.Signal == unix.SIGTSTP {
			_ = s.reports.Encode(Report{Suspended: true})
		}
	case pid1.Exited:
		s.outcome.Status = &e.Status
		s.finishUnlessCleaningUp()
	case pid1.Finished:
		s.finished = &e
	}
}

func (s *supervision) obey(order Order, open bool) {
	switch {
	case !open:
		s.orders, s.abandoned = nil, true
		s.finish()
		s.restoreTerminal()
	case order.Terminal != nil:
		s.terminal = order.Terminal
	case order.Answer != 0 && len(s.unanswered) > 0:
		s.unanswered[0].answer <- order.Answer == Yes
		s.unanswered = s.unanswered[1:]
	case order.Exceeded != "":
		s.exceed(order.Exceeded)
	case order.Signal != 0:
		_ = s.container.SignalGroup(order.Signal) // the kill does not depend on it
		if order.Cancel && s.outcome.Canceled == 0 && !s.finishing {
			_ = s.container.SignalGroup(unix.SIGCONT)
			s.outcome.Canceled, s.grace = order.Signal, time.After(Grace)
		}
	}
}

// restoreTerminal acts for a caller that was killed, unless its shell already has.
func (s *supervision) restoreTerminal() {
	if now, err := unix.IoctlGetTermios(terminalFD, unix.TCGETS); err == nil && s.terminal != nil && *now == s.terminal.Raw {
		_ = unix.IoctlSetTermios(terminalFD, unix.TCSETS, &s.terminal.Original)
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
		if _, inGroup := s.procs.Running(s.command); inGroup > 0 {
			s.linger = time.After(lingerPause)
			return
		}
	}
	s.finish()
}

// finish ends every process, the command's first one too if it is still there.
func (s *supervision) finish() {
	if s.finishing {
		return
	}
	s.finishing, s.patience = true, time.After(pid1Patience)
	s.outcome.Usage.WallMS = new(time.Since(s.launched).Milliseconds())
	if s.outcome.Status != nil {
		s.watch.CountOrphans()
		left, _ := s.procs.Running(s.command)
		s.outcome.ProcessesEnded = &left
	}
	if s.container.Finish() != nil {
		s.container.kill()
	}
}

func (s *supervision) conclude() error {
	if !s.finishing {
		s.failure = cmp.Or(s.failure, errors.New("the jail's PID 1 was killed, and the command with it"))
	}
	// The disk is measured when nothing can write any more.
	if s.finished == nil {
		s.container.stop()
	}
	s.mover.Stop()
	for _, q := range s.unanswered {
		q.answer <- false
	}
	s.gateway.Close()
	s.outcome.Network = s.gateway.Record.Summary()
	verdict := s.watch.Finish(s.finished)
	verdict.Usage.WallMS = s.outcome.Usage.WallMS
	s.outcome.Usage, s.outcome.Hits, s.outcome.Denied = verdict.Usage, verdict.Hits, s.listener.Denied()
	s.warn(verdict.Warnings...)
	select {
	case limit := <-s.watch.Exceeded:
		s.outcome.Exceeded = cmp.Or(s.outcome.Exceeded, limit)
	default:
	}
	if s.outcome.Status == nil && s.finishing {
		s.outcome.Status = new(syscall.WaitStatus(unix.SIGKILL))
	}
	return s.failure
}

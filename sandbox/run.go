package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"box/policy"
	"box/receipt"
	"box/sandbox/internal/filter"
	"box/sandbox/internal/host"
	"box/sandbox/internal/keeper"
	"box/sandbox/internal/limits"
	"box/sandbox/internal/seal"
	"box/sandbox/internal/stdio"
	"box/sandbox/internal/store"
	"box/sandbox/internal/view"
)

// run is the caller's side of one run.
type run struct {
	policy  *policy.Policy
	command Command
	receipt *receipt.Receipt
	began   time.Time
	// unrecorded is true for a run of box's own, which the store does not keep.
	unrecorded bool

	secrets seal.Secrets
	store   store.Store
	streams *stdio.Streams
	keeper  *keeper.Client
	view    *view.View
	outcome *keeper.Outcome
}

func (r *run) execute(ctx context.Context) error {
	r.warn(Recover(ctx)...)
	// The keeper starts before there is a plan, to boot while it is made.
	err := inOrder(r.sealSecrets, r.check, r.openStore, r.openStreams, r.startKeeper, r.sendPlan, r.sendFilter)
	if err == nil {
		err = r.follow(ctx)
	}
	r.release(ctx)
	if err == nil {
		err = r.judge()
	}
	if err != nil {
		r.fail(err)
	}
	return errors.Join(err, r.keep(ctx))
}

func inOrder(steps ...func() error) error {
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

func (r *run) check() error {
	switch {
	case !initialized.Load():
		return errNoInit
	case r.policy == nil:
		return errors.New("there is no policy; start from policy.Default")
	case len(r.command.Args) == 0:
		return errors.New("there is no command to run")
	case slices.ContainsFunc(r.command.Args, func(arg string) bool { return strings.ContainsRune(arg, 0) }):
		return errors.New("an argument holds a NUL character")
	case r.command.Dir == "":
		return errors.New("the current folder no longer exists; change to one that does")
	}
	if err := host.CheckKernel(); err != nil {
		return refusal{err}
	}
	return r.policy.Validate()
}

func (r *run) openStore() (err error) {
	r.store, err = store.Open()
	return err
}

func (r *run) openStreams() (err error) {
	c := r.command
	r.streams, err = stdio.Open(stdio.Options{Stdin: c.Stdin, Stdout: c.Stdout, Stderr: c.Stderr, Capture: c.Capture, Limit: r.policy.Limits.Output})
	return err
}

func (r *run) startKeeper() (err error) {
	var keyboard *os.File
	if terminal := r.streams.Terminal; terminal != nil {
		keyboard = terminal.Keyboard
		terminal.OnRaw = func(original, raw unix.Termios) {
			r.keeper.Send(keeper.Order{Terminal: &keeper.TerminalModes{Original: original, Raw: raw}})
		}
	}
	r.keeper, err = keeper.Start(r.streams.Jail, keyboard)
	return err
}

func (r *run) sendPlan() (err error) {
	if r.view, err = view.Plan(r.policy, r.withoutSecrets(describeCaller(r.command, r.store)), r.command.Args[0]); err != nil {
		return err
	}
	r.receipt.Workdir, r.receipt.Workspace = r.view.Dir, r.view.Workspace
	r.warn(r.view.Warnings...)
	r.keeper.Send(keeper.Order{Plan: &keeper.Plan{
		ID: r.receipt.ID, Store: r.store, Policy: *r.policy, View: *r.view, Args: r.command.Args,
		RuntimeDir: os.Getenv("XDG_RUNTIME_DIR"), NullStdin: r.streams.NullStdin, Console: r.streams.Terminal.Console(),
		Host: r.describeNetwork(), CanAsk: r.streams.Terminal.CanAsk(),
	}})
	return nil
}

func (r *run) sendFilter() error {
	assisted := filter.CanListen()
	program, err := filter.Compile(r.policy.Syscalls, assisted)
	if err != nil {
		return refusal{fmt.Errorf("%w; box needs a kernel with CONFIG_SECCOMP_FILTER and libseccomp 2.5 or later", err)}
	}
	r.keeper.Send(keeper.Order{Filter: program, Unassisted: !assisted})
	if commit := r.view.Repository.Commit(); commit != "" {
		r.receipt.GitCommit = &commit
	}
	return nil
}

// follow relays between the user and the keeper until there is an outcome.
func (r *run) follow(ctx context.Context) error {
	r.streams.Start()
	done, exceeded, signals := ctx.Done(), r.streams.Exceeded, r.command.Signals
	var insisted <-chan struct{}
	if r.streams.Terminal != nil {
		insisted = r.streams.Terminal.Insisted
	}
	for r.outcome == nil {
		select {
		case report, open := <-r.keeper.Reports:
			if !open {
				return errors.New("box's keeper process was killed, and the command with it")
			}
			if report.Suspended && r.streams.Terminal.Suspend() {
				r.keeper.Send(keeper.Order{Signal: unix.SIGCONT})
			}
			if report.Question != "" {
				r.streams.Terminal.Ask(report.Question, r.sendAnswer)
			}
			r.outcome = report.Outcome
		case received, open := <-signals:
			if number, ok := received.(syscall.Signal); ok {
				r.keeper.Send(keeper.Order{Signal: number, Cancel: cancels(received)})
			} else if !open {
				signals = nil
			}
		case <-insisted:
			r.keeper.Send(keeper.Order{Signal: unix.SIGINT, Cancel: true})
		case <-done:
			done = nil
			r.keeper.Send(keeper.Order{Signal: unix.SIGTERM, Cancel: true})
		case <-exceeded:
			exceeded = nil
			r.keeper.Send(keeper.Order{Exceeded: limits.Output})
		}
	}
	return nil
}

func (r *run) sendAnswer(yes bool) {
	answer := keeper.No
	if yes {
		answer = keeper.Yes
	}
	r.keeper.Send(keeper.Order{Answer: answer})
}

func cancels(signal os.Signal) bool { return signal != unix.SIGUSR1 && signal != unix.SIGUSR2 }

// release waits for the keeper and the last output, and restores the terminal.
func (r *run) release(ctx context.Context) {
	if r.keeper != nil {
		r.keeper.Close()
	}
	if r.streams == nil {
		return
	}
	r.streams.Terminal.StopAsking()
	r.awaitOutput(ctx)
	if r.outcome == nil || r.outcome.Status != nil && r.outcome.Status.Signaled() {
		r.streams.Terminal.ResetScreen()
	}
	r.streams.Close()
	var warnings []string
	r.receipt.Output, warnings = r.streams.Output()
	r.warn(warnings...)
}

// awaitOutput waits for a slow reader, as any program would, until it is canceled.
func (r *run) awaitOutput(ctx context.Context) {
	drained := r.streams.Drained()
	if r.outcome == nil || r.outcome.Canceled == 0 {
		select {
		case <-drained:
			return
		case <-ctx.Done():
		case <-r.command.Signals:
		}
	}
	select {
	case <-drained:
	case <-time.After(time.Second):
		r.warn("the last of the output was dropped, because nothing read it")
	}
}

func (r *run) warn(warnings ...string) {
	r.receipt.Warnings = append(r.receipt.Warnings, warnings...)
}

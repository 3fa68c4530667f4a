package sandbox

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"box/policy"
	"box/receipt"
	"box/sandbox/internal/backend"
	"box/sandbox/internal/image/cache"
	"box/sandbox/internal/image/pull"
	"box/sandbox/internal/jail/host"
	"box/sandbox/internal/monitor/limits"
	"box/sandbox/internal/net/secrets"
	"box/sandbox/internal/plan"
	"box/sandbox/internal/state/store"
	"box/sandbox/internal/stdio"
	"box/sandbox/internal/supervisor"
	"box/sandbox/internal/verdict"
)

// run is the caller's side of one run.
type run struct {
	policy  *policy.Policy
	command Command
	receipt *receipt.Receipt
	began   time.Time
	// unrecorded is true for a run of box's own, which the store does not keep.
	unrecorded bool
	// isOwn is true for git's runs, which box makes for itself and may keep.
	isOwn bool
	// server is nil if the run has a supervisor of its own. submit hands the command to either kind.
	server *server
	submit func(context.Context) error
	// templates is nil unless a plain run may use one. server is then set once that has the command.
	templates *Templates
	// started takes the pid of a command that came through Start, and is else nil.
	started chan int
	job     jobFiles
	// hidden lists more host files to hide, as PoolOptions.Hide does.
	hidden []string
	// tree and boxPolicy go into a signed receipt. boxPolicy is nil outside a named box.
	tree      treeState
	boxPolicy *policy.Policy

	// workdir is where the command starts, in the jail. user is nil unless it is another than the jail's own.
	workdir string
	user    *cache.User
	// account is as in BoxOptions.
	account string
	// unmounted goes with filesystem.no_workspace, and leaves out even the empty one. build is nil but for a Dockerfile's RUN.
	unmounted bool
	build     *buildRun

	// image is nil with the host's own tools. heldImage keeps it in the cache.
	image     *cache.Image
	heldImage *pull.Held
	cache     cache.Cache
	// programs start the jail's own kernel, if it has one.
	programs []string

	// agent is set to plan an agent's box, and login to run its client.
	agent *plan.Agent
	login *Login
	// withheld has the logins that a command in such a box gets placeholders for.
	withheld secrets.Secrets

	secrets    secrets.Secrets
	store      store.Store
	streams    *stdio.Streams
	supervisor *supervisor.Client
	// protocol is that of a supervisor of many commands, if it has told it.
	protocol int
	// plan is nil in a named box, whose supervisor has it.
	plan    *plan.Plan
	planned bool
	outcome *supervisor.Outcome
	// isCleanedUp is true after awaitCleanUp.
	isCleanedUp bool
}

func (r *run) execute(ctx context.Context) error {
	if r.server == nil {
		r.submit = r.startAlone
		r.warn(Recover(ctx)...)
	}
	defer func() { r.heldImage.Release() }()
	err := inOrder(r.checkLogin, r.sealSecrets, r.check, r.checkSigned, r.openStore, func() error { return r.inspectTree(ctx) },
		r.openStreams, r.checkSupervisor, func() error { return r.submit(ctx) }, func() error { return r.follow(ctx) })
	r.release(ctx)
	if err == nil {
		err = r.judge()
	}
	if err != nil {
		verdict.Fail(r.receipt, err)
	}
	r.recordInputs()
	defer r.awaitCleanUp()
	return errors.Join(err, r.keep(ctx))
}

// awaitCleanUp waits for a plain run's own supervisor, which clears the jail away once it has given the outcome.
func (r *run) awaitCleanUp() {
	if r.server == nil && r.outcome != nil && !r.isCleanedUp {
		r.isCleanedUp = true
		r.warn(r.supervisor.Close()...)
	}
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
	launched := r.command.Args
	if r.command.Wrapper != nil {
		launched = r.command.Wrapper.Args
	}
	switch {
	case len(launched) == 0 && r.command.Wrapper == nil && r.server == nil && r.policy != nil && r.policy.Image != "" && !r.policy.Filesystem.OnHost():
		// The image may have one.
	case len(r.command.Args) == 0 || len(launched) == 0:
		return errors.New("there is no command to run")
	case r.server != nil && (r.command.Session != "" || r.command.Wrapper != nil):
		return errors.New("a command in a named box can have no session or wrapper")
	case slices.ContainsFunc(launched, func(arg string) bool { return strings.ContainsRune(arg, 0) }) || strings.ContainsRune(r.command.Cwd, 0):
		return errors.New("an argument holds a NUL character")
	}
	if err := checkDescriptors(r.command.Descriptors); err != nil {
		return err
	}
	return r.checkHost()
}

func (r *run) checkHost() error {
	switch {
	case !initialized.Load():
		return errNoInit
	case r.policy == nil:
		return errors.New("there is no policy; start from policy.Default")
	case r.command.Dir == "":
		return errors.New("the current folder no longer exists; change to one that does")
	}
	if err := host.CheckKernel(); err != nil {
		return verdict.Refuse(err)
	}
	if err := r.policy.Validate(); err != nil {
		return err
	}
	// These refuse, so that no run falls back to a weaker backend. The supervisor checks what depends on the jail.
	chosen := supervisor.Backend(r.policy)
	err := chosen.Traits().Refuse(r.policy, backend.Use{})
	if err == nil {
		r.programs, err = chosen.Programs()
	}
	if err != nil {
		return verdict.Refuse(err)
	}
	return nil
}

func (r *run) openStore() (err error) {
	if r.store.Dir == "" {
		r.store, err = store.Open()
	}
	return err
}

func (r *run) openStreams() (err error) {
	c := r.command
	r.streams, err = stdio.Open(stdio.Options{
		Stdin: c.Stdin, Stdout: c.Stdout, Stderr: c.Stderr, Descriptors: c.Descriptors, Size: (*stdio.Size)(c.Terminal), Capture: c.Capture,
		Limit: r.policy.Limits.Output, Truncate: r.policy.Limits.OnOutput == policy.Truncate, LeavesProcesses: r.receipt.Box != "",
	})
	if err != nil {
		return err
	}
	r.streams.OnBroken = func(place int) { r.supervisor.Send(supervisor.Order{Broken: place}) }
	if r.streams.Terminal != nil {
		r.streams.Terminal.OnRaw = func(original, raw unix.Termios) {
			r.supervisor.Send(supervisor.Order{Terminal: &supervisor.TerminalModes{Original: original, Raw: raw}})
		}
	}
	return err
}

// follow relays between the user and the supervisor until there is an outcome.
func (r *run) follow(ctx context.Context) error {
	r.streams.Start()
	done, exceeded, signals := ctx.Done(), r.streams.Exceeded, r.command.Signals
	var interrupted <-chan struct{}
	if r.streams.Terminal != nil {
		interrupted = r.streams.Terminal.Interrupted
	}
	var renewed <-chan string
	if r.login != nil {
		renewed = r.login.Renewed
	}
	for r.outcome == nil {
		select {
		case value, open := <-renewed:
			if value, err := secrets.Clean(value, ""); err == nil {
				r.login.Value = value
				r.supervisor.Send(supervisor.Order{Login: r.sealedLogin()})
			} else if !open {
				renewed = nil
			}
		case report, open := <-r.supervisor.Reports:
			if !open {
				return errSupervisorKilled
			}
			if report.Pid != 0 {
				r.started <- report.Pid
			}
			if report.NeedsPipe {
				r.streams.PipeFile()
			}
			if report.Suspended && r.streams.Terminal.Suspend() {
				r.supervisor.Send(supervisor.Order{Signal: unix.SIGCONT})
			}
			if report.Question != "" {
				r.streams.Terminal.Ask(report.Question, r.sendAnswer)
			}
			r.outcome = report.Outcome
		case received, open := <-signals:
			if number, ok := received.(syscall.Signal); ok {
				r.supervisor.Send(supervisor.Order{Signal: number, Cancel: cancels(received)})
			} else if !open {
				signals = nil
			}
		case <-interrupted:
			r.supervisor.Send(supervisor.Order{Signal: unix.SIGINT, Cancel: true})
		case <-done:
			done = nil
			r.supervisor.Send(supervisor.Order{Signal: unix.SIGTERM, Cancel: true})
		case <-exceeded:
			exceeded = nil
			r.supervisor.Send(supervisor.Order{Exceeded: limits.Output})
		}
	}
	return nil
}

func (r *run) sendAnswer(yes bool) {
	answer := supervisor.No
	if yes {
		answer = supervisor.Yes
	}
	r.supervisor.Send(supervisor.Order{Answer: answer})
}

func cancels(signal os.Signal) bool { return signal != unix.SIGUSR1 && signal != unix.SIGUSR2 }

// release waits for the last output, and restores the terminal.
func (r *run) release(ctx context.Context) {
	if r.server != nil {
		defer r.server.release(r)
	} else if r.supervisor != nil && r.outcome == nil {
		r.supervisor.Close()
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

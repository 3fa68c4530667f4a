package cmd

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"slices"
	"syscall"

	"github.com/spf13/cobra"

	"box/cmd/internal/resident"
	"box/policy"
	"box/receipt"
	"box/sandbox"
)

// runFlags are the flags of `box run` and `box shell`.
type runFlags struct {
	projectFlags
	reporter
	in, cwd string
	// adjust may be nil. It gets the final policy and the command, just before the run.
	adjust func(*policy.Policy, *sandbox.Command) error
}

func (f *runFlags) register(c *cobra.Command) {
	flags := c.Flags()
	f.projectFlags.register(flags)
	flags.StringVar(&f.in, "in", "", "run it in the box with this `NAME`; see box create")
	flags.StringVar(&f.cwd, "cwd", "", "start it in `DIR` of the jail; a relative one begins where it would have started")
	f.reporter.register(flags)
	// Flags after the program's name belong to the program.
	flags.SetInterspersed(false)
}

func newRun() *cobra.Command {
	var flags runFlags
	c := &cobra.Command{
		Use:   "run [flags] -- CMD [ARG...]",
		Short: "Run one command in a fresh jail and print its receipt",
		Long: `Run one command in a fresh jail. It sees the workspace through a copy-on-write
overlay, the system's programs and your toolchains, and has no network but
what you allow. Its receipt is the last line on stderr.

The exit code is the command's own, or 124 for the timeout, 137 for another
limit, 128+N for signal N, 125 if box failed, and 126 or 127 if the command could
not be run or found. "none" lifts a limit.`,
		Example: `  box run -- python script.py
  box run --timeout 5s --memory 256MB -- python -c "print('hello sandbox')"
  box run --read ~/datasets -e CI=1 -- make test
  box run --allow-net @npm --changes apply -- npm install
  box run --json -- npm test | jq .exit_code`,
		RunE: func(c *cobra.Command, args []string) error {
			if len(args) == 0 && !flags.mayHaveCommand() {
				return errors.New("no command to run; the form is `box run [flags] -- CMD [ARG...]`")
			}
			return flags.run(c.Context(), args)
		},
	}
	flags.register(c)
	return c
}

// mayHaveCommand reports whether an image's ENTRYPOINT and CMD apply.
func (f *runFlags) mayHaveCommand() bool {
	p, _, err := f.projectOrBox(f.in)
	return err == nil && p.policy.Image != "" && !p.policy.Filesystem.OnHost()
}

func (f *runFlags) run(ctx context.Context, args []string) error {
	// Only `box warm` asks for plain runs to be taken over. A policy on a pipe could not be read again after a later refusal.
	if client != nil && (f.in == "" && templates() == nil || isStream(f.file)) {
		return resident.ErrDeclined
	}
	// A wrong flag gets no receipt, whatever the state of the policy.
	if err := f.applyTo(&project{policy: policy.Default()}); err != nil {
		return err
	}
	if err := f.open(); err != nil {
		return err
	}
	defer f.close()
	meter := &progressMeter{}
	command := sandbox.Command{
		Args: args, Cwd: f.cwd, Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr, Capture: f.json, Signals: catchSignals(), Progress: meter.show, Pulling: meter.showPull,
	}
	r := f.receiptOf(ctx, command)
	if meter.clear(); r == nil {
		return resident.ErrDeclined
	}
	if err := f.report(r); err != nil {
		return err
	}
	if r.Box != "" && client == nil && !slices.ContainsFunc([]*os.File{os.Stdin, os.Stdout, os.Stderr}, isTerminal) {
		resident.Linger()
	}
	return exitCode(r.ExitCode)
}

// receiptOf runs the command. It returns no error, because the receipt has it. In a runner, it returns nil for a run that needs the client's own process.
func (f *runFlags) receiptOf(ctx context.Context, command sandbox.Command) *receipt.Receipt {
	p, box, err := f.projectOrBox(f.in)
	if err == nil && f.adjust != nil {
		err = f.adjust(p.policy, &command)
	}
	// The key's passphrase is asked for on the caller's terminal.
	if err == nil && (client != nil && p.policy.Sign != "" || readsClientsFile(p.policy)) {
		return nil
	}
	if err == nil {
		command.Signed, err = f.openKey(ctx, p.policy)
	}
	if err != nil {
		return sandbox.Reject(command, err)
	}
	run := templates().Run
	if box != nil {
		run = box.Run
	}
	command.Workspace, command.Descriptors = p.workspace, namedDescriptors(command.Args)
	r, _ := run(ctx, p.policy, command)
	return r
}

// catchSignals registers in the background, while the jail starts, because each signal costs a thread switch.
// A signal that arrives before then kills box, and the jail with it.
func catchSignals() <-chan os.Signal {
	if client != nil {
		return client.Signals()
	}
	signals := make(chan os.Signal, 8)
	go func() {
		signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2)
		// Under nohup, a hang-up must not end the run.
		if !signal.Ignored(syscall.SIGHUP) {
			signal.Notify(signals, syscall.SIGHUP)
		}
		// Without this, a reader that leaves early, such as head, would kill box before it prints the receipt.
		signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	}()
	return signals
}

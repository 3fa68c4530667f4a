package cmd

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"box/policy"
	"box/receipt"
	"box/sandbox"
)

// runFlags are the flags of `box run` and `box shell`.
type runFlags struct {
	placeFlags
	reporter
	in string
	// inImage replaces the command if the policy has an image.
	inImage []string
}

func (f *runFlags) register(c *cobra.Command) {
	flags := c.Flags()
	f.placeFlags.register(flags)
	flags.StringVar(&f.in, "in", "", "run it in the box with this `NAME`; see box create")
	f.reporter.register(flags)
	// What follows the program's name is the program's.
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
			if len(args) == 0 {
				return errors.New("no command to run; the form is `box run [flags] -- CMD [ARG...]`")
			}
			return flags.run(c.Context(), args)
		},
	}
	flags.register(c)
	return c
}

func (f *runFlags) run(ctx context.Context, args []string) error {
	// A wrong flag gets no receipt, whatever the state of the policy.
	if err := f.applyTo(policy.Default()); err != nil {
		return err
	}
	if err := f.open(); err != nil {
		return err
	}
	meter := &progressMeter{}
	command := sandbox.Command{
		Args: args, Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr, Capture: f.json, Signals: catchSignals(), Progress: meter.show, Pulling: meter.showPull,
	}
	r := f.receiptOf(ctx, command)
	meter.clear()
	if err := f.report(r); err != nil {
		return err
	}
	return exitCode(r.ExitCode)
}

// receiptOf drops the errors, which the receipt tells of.
func (f *runFlags) receiptOf(ctx context.Context, command sandbox.Command) (r *receipt.Receipt) {
	if f.in != "" {
		box, p, err := f.openBox(f.in)
		if err != nil {
			return sandbox.Reject(command, err)
		}
		r, _ = box.Run(ctx, p, f.fitted(command, p))
		return r
	}
	p, err := f.project()
	if err != nil {
		return sandbox.Reject(command, err)
	}
	command.Workspace = p.workspace
	r, _ = sandbox.Run(ctx, p.policy, f.fitted(command, p.policy))
	return r
}

func (f *runFlags) fitted(command sandbox.Command, p *policy.Policy) sandbox.Command {
	if p.Image != "" && f.inImage != nil {
		command.Args = f.inImage
	}
	return command
}

// catchSignals takes a thread switch for each signal, so it works beside the
// start of the jail. A signal that comes first ends box, and the jail with it.
func catchSignals() <-chan os.Signal {
	signals := make(chan os.Signal, 8)
	go func() {
		signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2)
		// Under nohup, a hang-up must not end the run.
		if !signal.Ignored(syscall.SIGHUP) {
			signal.Notify(signals, syscall.SIGHUP)
		}
		// Uncaught, a reader that leaves early would kill box before its receipt.
		signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	}()
	return signals
}

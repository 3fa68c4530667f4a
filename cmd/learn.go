package cmd

import (
	"errors"
	"os"

	"github.com/spf13/cobra"

	"box/cmd/internal/advice"
	"box/policy"
	"box/receipt"
	"box/sandbox"
)

func newLearn() *cobra.Command {
	var flags runFlags
	flags.adjust = func(p *policy.Policy, _ *sandbox.Command) error { return refuseSigning(p, "box learn") }
	flags.overrides = []override{{"box learn", "audit", "true"}, {"box learn", "filesystem.changes", "discard"}}
	c := &cobra.Command{
		Use:   "learn [flags] -- CMD [ARG...]",
		Short: "Run a command confined, and draft the policy lines that it lacked",
		Long: `Run a command as "box run --audit --changes discard" would, and print the policy
lines that would allow what it was refused. Nothing is granted: read them, copy
those that you want into sandbox.toml, and run it again, since a command often
stops at its first refusal. Lines that would expose credentials or a socket are
commented out.

The command's output goes to stderr, and the draft to stdout.`,
		Example: "  box learn -- make test",
		RunE: func(c *cobra.Command, args []string) error {
			if len(args) == 0 {
				return errors.New("no command to run; the form is `box learn [flags] -- CMD [ARG...]`")
			}
			r := flags.receiptOf(c.Context(), sandbox.Command{Args: args, Stdin: os.Stdin, Stdout: os.Stderr, Stderr: os.Stderr, Signals: catchSignals()})
			return printDraft(r)
		},
	}
	flags.projectFlags.register(c.Flags())
	c.Flags().Lookup("sign").Hidden = true
	c.Flags().SetInterspersed(false)
	return c
}

func printDraft(r *receipt.Receipt) error {
	if r.ExitCode != 0 {
		say(r.Message)
	}
	switch {
	case r.Status == receipt.Canceled || r.ProcessesTotal == nil && r.ExitCode == receipt.ExitBoxFailed:
		return exitCode(r.ExitCode)
	case r.ProcessesTotal == nil:
		return errors.New("a sandbox around box keeps it from auditing the command; run box outside it")
	}
	return printLines(advice.Draft(r)...)
}

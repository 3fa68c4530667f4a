package cmd

import (
	"cmp"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"box/policy"
	"box/sandbox"
)

func newShell() *cobra.Command {
	flags := runFlags{adjust: func(p *policy.Policy, command *sandbox.Command) error {
		if p.Image != "" {
			command.Args = []string{"/bin/sh", "-c", `exec "$(command -v bash || echo /bin/sh)"`}
		}
		return cmp.Or(needPrograms(p, "shell"), liftDefaults(p, "limits.timeout", "limits.output"))
	}}
	c := &cobra.Command{
		Use:   "shell [flags]",
		Short: "Start your shell in a fresh jail",
		Long: `Start $SHELL, or an image's bash or sh, in the jail that "box run" would build.
There is no time or output limit, unless a flag or the policy sets one.`,
		Example: `  box shell
  box shell --changes discard`,
		Args: atMost(0),
		RunE: func(c *cobra.Command, _ []string) error {
			return flags.run(c.Context(), []string{cmp.Or(os.Getenv("SHELL"), "/bin/sh")})
		},
	}
	flags.register(c)
	showDefault(c, "none", "timeout", "output")
	return c
}

// showDefault rewrites the default in the help of some flags.
func showDefault(c *cobra.Command, text string, flags ...string) {
	for _, name := range flags {
		flag := c.Flags().Lookup(name)
		usage, _, _ := strings.Cut(flag.Usage, " (default ")
		flag.Usage = usage + " (default " + text + ")"
	}
}

// liftDefaults sets some limits to none, unless a policy or a flag has set them.
func liftDefaults(p *policy.Policy, limits ...string) error {
	lifted := *p
	lifted.Limits = p.Limits.Lifted()
	for _, s := range lifted.Settings() {
		if s.Origin == policy.DefaultOrigin && slices.Contains(limits, s.Key) {
			if err := p.Set(s.Key, s.Value, "", "box shell"); err != nil {
				return err
			}
		}
	}
	return nil
}

package cmd

import (
	"errors"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"box/sandbox"
)

func newCreate() *cobra.Command {
	flags := projectFlags{policyFlags: policyFlags{overrides: []override{{"box create", "filesystem.changes", "hold"}}}}
	var lifetime lifetimeFlags
	c := &cobra.Command{
		Use:   "create NAME [flags]",
		Short: "Make a named box, whose files and processes last between commands",
		Long: `Make a named box. Its workspace, /tmp, home, loopback and background processes
last from one "box run --in NAME" to the next, and the host stays untouched until
"box apply NAME". Only "box update" changes its policy.`,
		Example: `  box create work --allow-net @npm
  box run --in work -- sh -c 'npm install && (npm start &)'
  box run --in work -- curl localhost:3000
  box diff work && box apply work`,
		Args: between(1, 1),
		RunE: func(c *cobra.Command, args []string) error {
			p, err := flags.project()
			if err == nil {
				_, err = sandbox.CreateBox(c.Context(), args[0], p.policy, sandbox.BoxOptions{Workspace: p.workspace, Idle: lifetime.idle, TTL: lifetime.ttl, Pulling: new(progressMeter).showPull})
			}
			if err != nil {
				return err
			}
			return printLines("created box " + args[0])
		},
	}
	flags.register(c.Flags())
	lifetime.register(c.Flags(), "30m")
	return c
}

// lifetimeFlags say how long a new box lasts. Each is zero unless it was given.
type lifetimeFlags struct{ idle, ttl time.Duration }

func (f *lifetimeFlags) register(flags *pflag.FlagSet, usualIdle string) {
	positive := func(place *time.Duration) func(string) error {
		return func(text string) (err error) {
			if *place, err = time.ParseDuration(text); err != nil || *place <= 0 {
				return errors.New("it must be more than zero, such as 90s, 30m or 48h")
			}
			return nil
		}
	}
	flags.Func("idle", "end its processes after this `DURATION` with no command; its files stay (default "+usualIdle+")", positive(&f.idle))
	flags.Func("ttl", "remove it after this `DURATION`, with its processes and files", positive(&f.ttl))
}

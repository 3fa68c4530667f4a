package cmd

import (
	"errors"
	"time"

	"github.com/spf13/cobra"

	"box/sandbox"
)

func newCreate() *cobra.Command {
	flags := projectFlags{policyFlags: policyFlags{overrides: []override{{"box create", "filesystem.changes", "hold"}}}}
	var idle time.Duration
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
			if idle <= 0 {
				return errors.New("--idle must be more than zero")
			}
			p, err := flags.project()
			if err == nil {
				_, err = sandbox.CreateBox(c.Context(), args[0], p.policy, sandbox.BoxOptions{Workspace: p.workspace, Idle: idle, Pulling: new(progressMeter).showPull})
			}
			if err != nil {
				return err
			}
			return printLines("created box " + args[0])
		},
	}
	flags.register(c.Flags())
	c.Flags().DurationVar(&idle, "idle", sandbox.DefaultIdle, "end its processes after this `DURATION` with no command; its files stay")
	return c
}

package cmd

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"box/cmd/internal/resident"
	"box/sandbox"
)

func newWarm() *cobra.Command {
	var stop bool
	var idle time.Duration
	c := &cobra.Command{
		Use:   "warm [flags]",
		Short: "Keep jails ready, so that box run starts at once",
		Long: `Keep box running in the background, with jails ready for your next runs and hooks.
Each run still gets fresh namespaces, layers and limits, and is planned from the host
as it is then. Its receipt says whether it was warm. A run on a terminal is not.

It uses no CPU while it waits, and exits once it has been idle.`,
		Example: `  box warm
  box warm --idle 8h
  box warm --stop`,
		Args: atMost(0),
		RunE: func(c *cobra.Command, _ []string) error {
			if stop {
				return stopWarm()
			}
			if idle <= 0 {
				return errors.New("--idle must be more than zero, such as 10m")
			}
			folder, err := resident.Warm(idle)
			if err != nil {
				return err
			}
			if err := prepareHere(c.Context(), sandbox.OpenTemplates(folder, idle)); err != nil {
				say("no jail is ready for this folder: " + err.Error())
			}
			return printLines(fmt.Sprintf("box is warm until it has been idle for %s", idle))
		},
	}
	c.Flags().BoolVar(&stop, "stop", false, "stop it; commands that are running go on")
	c.Flags().DurationVar(&idle, "idle", sandbox.DefaultIdle, "exit after this `DURATION` without a run")
	return c
}

// prepareHere makes the template of a plain run in the current folder. Any other is made by its first run.
func prepareHere(ctx context.Context, kept *sandbox.Templates) error {
	p, err := new(projectFlags).project()
	if err != nil {
		return err
	}
	return kept.Prepare(ctx, p.policy, sandbox.Command{Args: []string{"/bin/true"}, Workspace: p.workspace})
}

func stopWarm() error {
	wasWarm, err := resident.Stop()
	if err != nil {
		return err
	} else if !wasWarm {
		return printLines("box was not warm")
	}
	return printLines("box is no longer warm")
}

package cmd

import (
	"cmp"
	"context"
	"os"

	"github.com/spf13/cobra"

	"box/policy"
	"box/sandbox"
)

// historyCommand is what the commands on stored runs share.
type historyCommand struct {
	*sandbox.History
	ctx       context.Context
	json      bool
	workspace string
	// takesBoxes is true for the commands that take a box's name as an ID.
	takesBoxes bool
}

// withHistory gives a command the shared flags, and a RunE that opens the history first.
func withHistory(c *cobra.Command, run func(h *historyCommand, args []string) error) *cobra.Command {
	h := &historyCommand{takesBoxes: c.Name() != "undo"}
	c.Flags().BoolVar(&h.json, "json", false, "print the result as JSON")
	c.Flags().StringVar(&h.workspace, "workspace", "", "the workspace `DIR` (default: the one that box run would use here)")
	c.RunE = func(c *cobra.Command, args []string) (err error) {
		if err := h.open(); err != nil {
			return err
		}
		h.ctx = c.Context()
		return run(h, args)
	}
	return c
}

// open does not load the policy, so that a run that broke sandbox.toml can still be undone.
func (h *historyCommand) open() (err error) {
	here, err := os.Getwd()
	if err != nil {
		here = os.Getenv("PWD") // an apply may have deleted it
	}
	project, _ := policy.Discover(here)
	dir := cmp.Or(h.workspace, here)
	h.workspace = cmp.Or(h.workspace, project.Workspace(here))
	h.History, err = sandbox.OpenHistory(h.workspace, dir)
	h.Notify = say
	return err
}

package cmd

import (
	"github.com/spf13/cobra"

	"box/sandbox"
)

func newUndo() *cobra.Command {
	var options sandbox.MoveOptions
	var session sessionFlag
	c := &cobra.Command{
		Use:   "undo [ID]",
		Short: "Take a run's applied changes back",
		Long: `Take back what "box apply" or "--changes apply" wrote, untracked files and .git
included. The changes are then held again. If the host has changed one of the same
paths since, or has one open for writing, nothing is written.`,
		Example: "  box undo\n  box undo k3v --force\n  box undo --session",
		Args:    atMost(1),
	}
	registerConflictFlags(c, &options)
	session.register(c, "undo all the shell commands of an agent's session ID, or none")
	return withHistory(c, func(h *historyCommand, args []string) error {
		if session.on {
			id, err := session.only(args)
			if err != nil {
				return err
			}
			return h.undoSession(id, options)
		}
		return h.move("undid", h.Undo, options, args, len(args))
	})
}

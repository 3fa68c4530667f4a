package cmd

import (
	"fmt"

	"github.com/spf13/cobra"

	"box/sandbox"
)

// withBox runs a command on the box that its first argument names, and prints its one line.
func withBox(c *cobra.Command, run func(c *cobra.Command, box *sandbox.Box, rest []string) (string, error)) *cobra.Command {
	c.RunE = func(c *cobra.Command, args []string) error {
		box, err := sandbox.OpenBox(args[0])
		if err != nil {
			return err
		}
		line, err := run(c, box, args[1:])
		if err != nil {
			return err
		}
		return printLines(line)
	}
	return c
}

func newSnapshot() *cobra.Command {
	return withBox(&cobra.Command{
		Use:     "snapshot NAME TAG",
		Short:   "Keep a box's files as they are now",
		Example: "  box snapshot work installed\n  box rollback work installed",
		Args:    between(2, 2),
	}, func(_ *cobra.Command, box *sandbox.Box, rest []string) (string, error) {
		return fmt.Sprintf("took snapshot %s of box %s", rest[0], box.Name()), box.Snapshot(rest[0])
	})
}

func newRollback() *cobra.Command {
	return withBox(&cobra.Command{
		Use:     "rollback NAME TAG",
		Short:   "Take a box's files back to a snapshot, and end its processes",
		Example: "  box rollback work installed",
		Args:    between(2, 2),
	}, func(c *cobra.Command, box *sandbox.Box, rest []string) (string, error) {
		ended, err := box.Rollback(c.Context(), rest[0])
		if ended > 0 {
			say(fmt.Sprintf("ended the processes that were running in the box (%d)", ended))
		}
		return fmt.Sprintf("rolled box %s back to %s", box.Name(), rest[0]), err
	})
}

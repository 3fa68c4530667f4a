package cmd

import (
	"math"

	"github.com/spf13/cobra"

	"box/cmd/internal/resident"
	"box/receipt"
	"box/sandbox"
)

func newRemove() *cobra.Command {
	return &cobra.Command{
		Use:     "rm NAME...",
		Short:   "End named boxes, and delete their files and snapshots",
		Example: "  box rm try1 try2",
		Args:    between(1, math.MaxInt),
		RunE: func(c *cobra.Command, names []string) (result error) {
			for _, name := range names {
				if err := sandbox.RemoveBox(c.Context(), name); err != nil {
					say(err.Error())
					result = exitCode(receipt.ExitBoxFailed)
				} else if err := printLines("removed box " + name); err != nil {
					return err
				}
			}
			resident.StopLingering()
			return result
		},
	}
}

package cmd

import (
	"os"

	"github.com/spf13/cobra"
)

func newShow() *cobra.Command {
	return withHistory(&cobra.Command{
		Use:     "show [ID]",
		Short:   "Print a run's receipt, with the present state of its changes",
		Example: "  box show\n  box show k3v | jq .usage",
		Args:    atMost(1),
	}, func(h *historyCommand, args []string) error {
		r, err := h.Show(h.ctx, firstOrEmpty(args))
		if err != nil {
			return err
		}
		return printReceipt(os.Stdout, r)
	})
}

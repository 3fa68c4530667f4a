package cmd

import (
	"errors"

	"github.com/spf13/cobra"

	"box/receipt"
)

func newExport() *cobra.Command {
	return withHistory(&cobra.Command{
		Use:     "export [ID] DIR",
		Short:   "Copy a run's added and modified files into a folder",
		Example: "  box export /tmp/results\n  box export k3v /tmp/results",
		Args:    atMost(2),
	}, func(h *historyCommand, args []string) error {
		if len(args) == 0 {
			return errors.New("no folder to export to; the form is `box export [ID] DIR`")
		}
		dir := args[len(args)-1]
		count, err := h.Export(h.ctx, firstOrEmpty(args[:len(args)-1]), dir)
		if err != nil {
			return err
		}
		return printResult(h.json, map[string]any{"count": count}, "exported "+receipt.Count(count, "file")+" to "+dir)
	})
}

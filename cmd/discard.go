package cmd

import (
	"github.com/spf13/cobra"

	"box/receipt"
)

func newDiscard() *cobra.Command {
	return withHistory(&cobra.Command{
		Use:     "discard [ID]",
		Short:   "Drop a run's held changes",
		Example: "  box discard\n  box discard k3v",
		Args:    atMost(1),
	}, func(h *historyCommand, args []string) error {
		id, count, err := h.Discard(h.ctx, firstOrEmpty(args))
		if err != nil {
			return err
		}
		return printResult(h.json, map[string]any{"id": id, "count": count}, "discarded "+receipt.Count(count, "change")+" of run "+id)
	})
}

package cmd

import (
	"errors"
	"time"

	"github.com/docker/go-units"
	"github.com/spf13/cobra"

	"box/receipt"
	"box/sandbox"
)

func newGC() *cobra.Command {
	var maxAge time.Duration
	c := &cobra.Command{
		Use:   "gc",
		Short: "Prune old runs, in every workspace",
		Long: `Remove the runs that have expired, and the oldest if the store is too large. Box
also does this by itself. A pruned run can no longer be applied or undone.`,
		Example: "  box gc\n  box gc --older-than 24h",
		Args:    atMost(0),
	}
	c.Flags().DurationVar(&maxAge, "older-than", sandbox.MaxAge, "remove the runs that were last touched this `DURATION` ago")
	return withHistory(c, func(h *historyCommand, _ []string) error {
		if maxAge < 0 {
			return errors.New("--older-than: a duration cannot be negative; 0 removes every run")
		}
		runs, freed, err := h.Prune(h.ctx, maxAge)
		if err != nil {
			return err
		}
		return h.result(map[string]any{"runs": runs, "bytes": freed}, "removed "+receipt.Count(runs, "run")+", "+units.BytesSize(float64(freed)))
	})
}

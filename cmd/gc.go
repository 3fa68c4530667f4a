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
		Short: "Prune old runs, caches and images, in every workspace",
		Long: `Remove the runs that have expired, and the oldest if the store is too large. Box
also does this by itself. A pruned run can no longer be applied or undone.

Also remove the cached images that have not been used for as long, unless a named
box or a running command has them. The same goes for what builds added to a
workspace's caches, which also goes when it is too large.`,
		Example: "  box gc\n  box gc --older-than 24h",
		Args:    atMost(0),
	}
	c.Flags().DurationVar(&maxAge, "older-than", sandbox.MaxAge, "remove what was last touched this `DURATION` ago")
	return withHistory(c, func(h *historyCommand, _ []string) error {
		if maxAge < 0 {
			return errors.New("--older-than: a duration cannot be negative; 0 removes every run")
		}
		pruned, err := h.Prune(h.ctx, maxAge)
		if err != nil {
			return err
		}
		removed := receipt.Count(pruned.Runs, "run")
		if pruned.Images > 0 {
			removed += " and " + receipt.Count(pruned.Images, "image")
		}
		if pruned.Caches > 0 {
			removed += " and the caches of " + receipt.Count(pruned.Caches, "workspace")
		}
		return printResult(h.json, pruned, "removed "+removed+", "+units.BytesSize(float64(pruned.Bytes)))
	})
}

package cmd

import (
	"io"
	"os"

	"github.com/spf13/cobra"
)

// exitDiffers is the code with which diff(1) reports a difference.
const exitDiffers = 1

func newReplay() *cobra.Command {
	return withHistory(&cobra.Command{
		Use:   "replay [ID]",
		Short: "Run a run again, discarding its changes, and report what differed",
		Long: `Run the same command under the same policy, in the workspace as it is now, and
compare the exit code, the output and the changes. The exit code is 0 if all match,
and 1 if not. Input is not stored, so give it again.`,
		Example: "  box replay\n  box replay k3v < input.txt",
		Args:    atMost(1),
	}, func(h *historyCommand, args []string) error {
		var stdin io.Reader
		if !isTerminal(os.Stdin) {
			stdin = os.Stdin
		}
		replayed, err := h.Replay(h.ctx, firstOrEmpty(args), stdin, catchSignals())
		if err != nil {
			return err
		}
		lines := []string{"run " + replayed.Original.ID + " matches its replay: exit code, stdout, stderr and changes"}
		if !replayed.Match {
			lines = append([]string{"run " + replayed.Original.ID + " differs from its replay"}, replayed.Differences...)
		}
		if err := printResult(h.json, replayed, lines...); err != nil || replayed.Match {
			return err
		}
		return exitCode(exitDiffers)
	})
}

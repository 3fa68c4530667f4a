package cmd

import (
	"context"
	"errors"
	"fmt"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"box/receipt"
	"box/sandbox"
)

// registerConflictFlags adds the flags that get past a conflict.
func registerConflictFlags(c *cobra.Command, options *sandbox.MoveOptions) {
	c.Flags().BoolVar(&options.Merge, "merge", false, "also take text files that both sides changed, where their lines do not overlap")
	c.Flags().BoolVar(&options.Partial, "partial", false, "move what has no conflict, and leave the rest")
	c.Flags().BoolVar(&options.Force, "force", false, "go on despite conflicts; what the host had is kept, and the opposite command brings it back")
}

func newApply() *cobra.Command {
	var options sandbox.MoveOptions
	c := &cobra.Command{
		Use:   "apply [ID] [PATH...]",
		Short: "Write a run's held changes to the workspace",
		Long: `Write a run's held changes to the workspace, or only those at or below some paths.
If the host has changed one of the same paths since the run took it, or has one open
for writing, nothing is written. "box undo" takes an apply back.`,
		Example: "  box apply\n  box apply k3v src/ README.md\n  box apply --merge\n  box apply --branch fix\n  box apply --protected",
	}
	registerConflictFlags(c, &options)
	c.Flags().StringVar(&options.Branch, "branch", "", "land the run as the new git branch `NAME`, and leave the checkout as it is")
	c.Flags().BoolVar(&options.Protected, "protected", false, "also write git hooks, editor settings and the other protected paths")
	return withHistory(c, func(h *historyCommand, args []string) error {
		if c.Flags().Changed("branch") && options.Branch == "" {
			return errors.New("--branch needs a name")
		}
		return h.move("applied", h.Apply, options, args, c.ArgsLenAtDash())
	})
}

type mover func(context.Context, string, sandbox.MoveOptions) (*sandbox.Moved, error)

// splitID takes the first argument as an id if a run has that id and no "--" precedes it. Otherwise it is a path,
// and explain adds that to a later error, since it may have been a mistyped id. With no id, an agent that ran last is meant.
func (h *historyCommand) splitID(args []string, dash int) (id string, paths []string, explain func(error) error) {
	if len(args) > 0 && (dash > 0 || dash < 0 && h.IsID(args[0])) {
		id, args = args[0], args[1:]
	}
	isGiven := id != ""
	if !isGiven && h.takesBoxes {
		if id = h.LatestAgentsBox(); id != "" {
			say("these are the changes of box " + id + ", whose agent was started last")
		}
	}
	return id, args, func(err error) error {
		if err != nil && !isGiven && dash < 0 && len(args) > 0 {
			return fmt.Errorf("no run has the id %q, so it was taken for a path: %w", args[0], err)
		}
		return err
	}
}

func (h *historyCommand) move(verb string, do mover, options sandbox.MoveOptions, args []string, dash int) error {
	id, args, explain := h.splitID(args, dash)
	// A signal must not kill box halfway: it cancels the move, which is then rolled back.
	ctx, stop := signal.NotifyContext(h.ctx, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	meter := &progressMeter{}
	options.Paths, options.Progress = args, meter.show
	moved, err := do(ctx, id, options)
	meter.clear()
	if conflict, ok := errors.AsType[*sandbox.ConflictError](err); ok {
		return errors.Join(h.listConflicts(conflict), err)
	}
	if err != nil {
		return explain(err)
	}
	if moved.Branch != "" {
		if len(moved.Protected) > 0 {
			say("added no protected path to the branch, though the run's own commits may have them: " + receipt.Some(moved.Protected) + "; --protected adds them")
		}
		return printResult(h.json, moved, fmt.Sprintf("made the branch %s, as run %s", moved.Branch, moved.ID))
	}
	if len(moved.Merged) > 0 {
		say("merged both sides' changes to " + receipt.Some(moved.Merged))
	}
	if len(moved.Left) > 0 {
		say("left out " + receipt.Some(moved.Left) + ", which the host has changed or is writing")
	}
	if len(moved.Overridden) > 0 {
		say("overrode the host's changes to " + receipt.Some(moved.Overridden) + "; they are kept in run " + moved.ID)
	}
	if len(moved.Protected) > 0 {
		say(fmt.Sprintf("left out protected paths: %s; review them, then write them with `box apply --protected %s`", receipt.Some(moved.Protected), moved.ID))
	}
	return printResult(h.json, moved, fmt.Sprintf("%s %s of run %s", verb, receipt.Count(moved.Count, "change"), moved.ID))
}

// listConflicts prints every conflict, since the error names only the first few.
func (h *historyCommand) listConflicts(conflict *sandbox.ConflictError) error {
	lines := make([]string, len(conflict.Paths))
	for i, path := range conflict.Paths {
		lines[i] = "conflict: " + path
	}
	return printResult(h.json, map[string]any{"id": conflict.ID, "conflicts": conflict.Paths, "open": conflict.Open}, lines...)
}

package cmd

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"box/receipt"
	"box/sandbox"
)

func newLog() *cobra.Command {
	var all bool
	var most int
	var session sessionFlag
	c := &cobra.Command{
		Use:     "log [--session [ID]]",
		Short:   "List this workspace's runs, newest first",
		Example: "  box log\n  box log --session\n  box log --json | jq -r 'select(.changes.state == \"held\") | .id'",
		Args: func(c *cobra.Command, args []string) error {
			if session.on {
				return atMost(1)(c, args)
			}
			return atMost(0)(c, args)
		},
	}
	c.Flags().BoolVarP(&all, "all", "a", false, "list the runs of every workspace")
	c.Flags().IntVarP(&most, "limit", "n", 0, "list at most `N` runs")
	session.register(c, "list only the commands of an agent's session ID")
	c.MarkFlagsMutuallyExclusive("all", "session")
	return withHistory(c, func(h *historyCommand, args []string) error {
		log := h.Log(h.ctx, all)
		sessions := shortSessionIDs(log)
		if session.on {
			id, err := session.only(args)
			if err == nil {
				log, err = h.LogSession(h.ctx, id)
			}
			if err != nil {
				return err
			}
		}
		if most > 0 {
			log = log[:min(most, len(log))]
		}
		lines := logLines(log, sessions, all)
		if !h.json && !session.on {
			lines = append(lines, boxDenials(log, h.workspace, all)...)
		}
		return printList(h.json, log, lines)
	})
}

// logLines has a column for the short ids of sessions, if there are any.
func logLines(log []sandbox.Logged, sessions map[string]string, withWorkspace bool) []string {
	if len(log) == 0 {
		return []string{"no runs"}
	}
	rows := [][]string{{"ID", "STARTED", "RESULT", "CHANGES", "EXPIRES", "COMMAND"}}
	for _, run := range log {
		command := shortCommand(run.Command)
		if run.Session != "" && len(run.Command) == 3 && run.Command[1] == "-c" {
			command = run.Session + ": " + shorten(run.Command[2])
		}
		if run.Agent != nil {
			command = run.Agent.Name + ", in box " + run.Box
		}
		if withWorkspace {
			command += "  in " + run.Workspace
		}
		rows = append(rows, []string{run.ID, run.StartedAt.Local().Format("2006-01-02 15:04"), shortResult(run.Receipt),
			shortChanges(run.Changes), run.ExpiresAt.Local().Format(time.DateOnly), command})
	}
	if len(sessions) > 0 {
		rows[0] = slices.Insert(rows[0], len(rows[0])-1, "SESSION")
		for i, run := range log {
			rows[i+1] = slices.Insert(rows[i+1], len(rows[i+1])-1, cmp.Or(sessions[run.SessionID], "-"))
		}
	}
	return table(rows)
}

func shortResult(r *receipt.Receipt) string {
	switch {
	case r.Status == receipt.Exited:
		return "exit " + strconv.Itoa(r.ExitCode)
	case r.Status == receipt.LimitExceeded && r.Limit != nil:
		return *r.Limit + " limit"
	}
	return string(r.Status)
}

func shortChanges(c receipt.Changes) string {
	switch {
	case c.Applied > 0 && c.Held > 0:
		return fmt.Sprintf("%d applied, %d held", c.Applied, c.Held)
	case c.Applied > 0:
		return fmt.Sprintf("%d applied", c.Applied)
	case c.Total == 0:
		return "none"
	}
	return fmt.Sprintf("%d %s", c.Total, c.State)
}

// shortCommand quotes loosely and cuts long lines, so its result is not fit for a shell.
func shortCommand(args []string) string {
	words := make([]string, len(args))
	for i, arg := range args {
		if words[i] = arg; arg == "" || strings.ContainsAny(arg, " \t\n") {
			words[i] = "'" + arg + "'"
		}
	}
	return shorten(strings.Join(words, " "))
}

func shorten(text string) string {
	const longest = 100
	line := []rune(text)
	if len(line) > longest {
		line = append(line[:longest], '…')
	}
	return string(line)
}

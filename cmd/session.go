package cmd

// The --session flag of box log, diff and undo.

import (
	"errors"
	"fmt"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"box/receipt"
	"box/sandbox"
)

const withoutFileTools = "this covers the agent's shell commands; box does not record the edits of its file tools"

// sessionFlag is a switch, after which the ID is a session's. It also takes --session=ID.
type sessionFlag struct {
	on bool
	id string
}

func (f *sessionFlag) register(c *cobra.Command, usage string) {
	c.Flags().VarPF(f, "session", "", usage+" (default: the workspace's latest)").NoOptDefVal = "true"
}

func (f *sessionFlag) String() string { return fmt.Sprint(f.on) }
func (f *sessionFlag) Type() string   { return "bool" }

// IsBoolFlag keeps a default out of the help.
func (f *sessionFlag) IsBoolFlag() bool { return true }

func (f *sessionFlag) Set(value string) error {
	if value == "" {
		return errors.New("the id is empty")
	}
	if f.on, f.id = value != "false", ""; f.on && value != "true" {
		f.id = value
	}
	return nil
}

// only returns the id for a command that takes no other argument.
func (f *sessionFlag) only(args []string) (string, error) {
	if len(args) == 0 {
		return f.id, nil
	} else if f.id != "" || args[0] == "" {
		return "", errors.New("give one id of a session, or none for the latest")
	}
	return args[0], nil
}

// split is splitID for a session.
func (f *sessionFlag) split(h *historyCommand, args []string, dash int) (id string, paths []string, explain func(error) error) {
	if id = f.id; id == "" && len(args) > 0 && (dash > 0 || dash < 0 && h.IsSessionID(args[0])) {
		id, args = args[0], args[1:]
	}
	return id, args, func(err error) error {
		if err != nil && id == "" && dash < 0 && len(args) > 0 {
			return fmt.Errorf("no session has the id %q, so it was taken for a path: %w", args[0], err)
		}
		return err
	}
}

// shortSessionIDs cuts the log's session ids to a length that still tells them apart.
func shortSessionIDs(log []sandbox.Logged) map[string]string {
	short := map[string]string{}
	for _, run := range log {
		if run.SessionID != "" {
			short[run.SessionID] = ""
		}
	}
	for id := range short {
		length := 8
		for other := range short {
			for other != id && length < len(id) && strings.HasPrefix(other, id[:length]) {
				length++
			}
		}
		short[id] = id[:min(length, len(id))]
	}
	return short
}

func (h *historyCommand) undoSession(id string, options sandbox.MoveOptions) error {
	// A signal must not kill box halfway: it cancels the undo, which is then rolled back.
	ctx, stop := signal.NotifyContext(h.ctx, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	meter := &progressMeter{}
	options.Progress = meter.show
	moved, err := h.UndoSession(ctx, id, options)
	meter.clear()
	if conflict, ok := errors.AsType[*sandbox.ConflictError](err); ok {
		return errors.Join(h.listConflicts(conflict), err)
	} else if err != nil {
		return err
	}
	if len(moved.Merged) > 0 {
		say("merged both sides' changes to " + receipt.Some(moved.Merged))
	}
	if len(moved.Left) > 0 {
		say("left out " + receipt.Some(moved.Left) + ", which the host has changed or is writing")
	}
	say(withoutFileTools)
	return printResult(h.json, moved, fmt.Sprintf("undid %s of session %s", receipt.Count(moved.Count, "change"), moved.ID))
}

package cmd

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"box/sandbox"
)

func newList() *cobra.Command {
	var asJSON bool
	c := &cobra.Command{
		Use:     "ls",
		Short:   "List the named boxes",
		Example: "  box ls\n  box ls --json | jq -r .name",
		Args:    atMost(0),
		RunE: func(*cobra.Command, []string) error {
			boxes, err := sandbox.ListBoxes()
			return errors.Join(err, printList(asJSON && err == nil, boxes, boxLines(boxes)))
		},
	}
	c.Flags().BoolVar(&asJSON, "json", false, "print one JSON object a box")
	return c
}

func boxLines(boxes []sandbox.BoxInfo) []string {
	if len(boxes) == 0 {
		return []string{"no boxes"}
	}
	// Scripts may count the columns, so there is one for the time to live only if a box has one.
	expires := slices.ContainsFunc(boxes, func(box sandbox.BoxInfo) bool { return box.ExpiresAt != nil })
	var rows [][]string
	add := func(ttl string, cells ...string) {
		if expires {
			cells = slices.Insert(cells, len(cells)-1, ttl)
		}
		rows = append(rows, cells)
	}
	add("TTL", "NAME", "STATE", "PROCESSES", "SNAPSHOTS", "WORKSPACE")
	for _, box := range boxes {
		state, ttl := "stopped", "-"
		if box.ExpiresAt != nil {
			ttl = max(time.Until(*box.ExpiresAt), 0).Round(time.Second).String()
		}
		if box.Running {
			state = "running"
		}
		if box.WorkspaceSource != "" {
			box.Workspace += " (" + box.WorkspaceSource + ")"
		}
		add(ttl, box.Name, state, fmt.Sprint(box.Processes), fmt.Sprint(len(box.Snapshots)), box.Workspace)
		if box.Problem != "" {
			add("", "", "", "", "", box.Problem)
		}
	}
	return table(rows)
}

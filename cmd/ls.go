package cmd

import (
	"errors"
	"fmt"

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
	rows := [][]string{{"NAME", "STATE", "PROCESSES", "SNAPSHOTS", "WORKSPACE"}}
	for _, box := range boxes {
		state := "stopped"
		if box.Running {
			state = "running"
		}
		rows = append(rows, []string{box.Name, state, fmt.Sprint(box.Processes), fmt.Sprint(len(box.Snapshots)), box.Workspace})
		if box.Problem != "" {
			rows = append(rows, []string{"", "", "", "", box.Problem})
		}
	}
	return table(rows)
}

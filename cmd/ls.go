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
			if err != nil || !asJSON {
				return errors.Join(err, printLines(boxLines(boxes)...))
			}
			for _, box := range boxes {
				if err := printJSON(box); err != nil {
					return err
				}
			}
			return nil
		},
	}
	c.Flags().BoolVar(&asJSON, "json", false, "print one JSON object a box")
	return c
}

func boxLines(boxes []sandbox.BoxInfo) []string {
	if len(boxes) == 0 {
		return []string{"no boxes"}
	}
	const row = "%-20s  %-7s  %-9v  %-9v  %s"
	lines := []string{fmt.Sprintf(row, "NAME", "STATE", "PROCESSES", "SNAPSHOTS", "WORKSPACE")}
	for _, box := range boxes {
		state := "stopped"
		if box.Running {
			state = "running"
		}
		if lines = append(lines, fmt.Sprintf(row, box.Name, state, box.Processes, len(box.Snapshots), box.Workspace)); box.Problem != "" {
			lines = append(lines, "  "+box.Problem)
		}
	}
	return lines
}

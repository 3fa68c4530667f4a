package cmd

import (
	"fmt"
	"slices"
	"strings"

	"github.com/kballard/go-shellquote"

	"box/policy"
	"box/receipt"
	"box/sandbox"
)

// mostDenials bounds the lines for one box, since its command chooses how many there are.
const mostDenials = 10

// boxDenials lists what some boxes were refused, in the runs of a log and in the commands that are still running.
func boxDenials(log []sandbox.Logged, workspace string, all bool) (lines []string) {
	boxes, _ := sandbox.ListBoxes() // the log has reported a store that cannot be opened
	for _, info := range boxes {
		isHere := sameFile(info.Workspace, workspace)
		// A box with no host workspace belongs where it is used.
		if info.WorkspaceSource != "" {
			isHere = slices.ContainsFunc(log, func(run sandbox.Logged) bool { return run.Box == info.Name })
		}
		box, err := sandbox.OpenBox(info.Name)
		if err != nil || !all && !isHere {
			continue
		}
		denied := box.Denied()
		for _, run := range log {
			if run.Box == info.Name && !run.StartedAt.Before(info.CreatedAt) {
				denied = append(denied, run.Denied...)
			}
		}
		lines = append(lines, denialLines(box, denied)...)
	}
	return lines
}

// denialLines gives each denial the command that would allow it. It leaves out those that have been allowed since.
func denialLines(box *sandbox.Box, denied []receipt.Denial) (lines []string) {
	p, seen := box.Policy(), map[string]bool{}
	for _, d := range denied {
		line := fmt.Sprintf("box %s was denied %s %s", box.Name(), d.Kind, d.Target)
		switch flag, item, _ := strings.Cut(d.Hint, " "); {
		case isGranted(p, flag, item):
			continue
		case slices.Contains([]string{"--allow-net", "--read", "--write"}, flag):
			line += "; allow it with: " + shellquote.Join("box", "update", box.Name(), flag, item)
		case d.Hint != "":
			line += "; its policy would need " + d.Hint
		}
		if !seen[line] {
			lines, seen[line] = append(lines, line), true
		}
	}
	if more := len(lines) - mostDenials; more > 0 {
		lines = append(lines[:mostDenials], fmt.Sprintf("box %s was denied %d more; `box log --json` has those of the commands that have ended", box.Name(), more))
	}
	return lines
}

func isGranted(p *policy.Policy, flag, item string) bool {
	if flag != "--allow-net" {
		return slices.Contains(p.Filesystem.Write, item) || flag == "--read" && slices.Contains(p.Filesystem.Read, item)
	}
	allowed, _ := policy.ParseRules(p.Network.Allow...) // the policy is valid
	wanted, _ := policy.ParseRules(item)
	return len(wanted) == 1 && slices.ContainsFunc(allowed, func(r policy.Rule) bool {
		// A wildcard does not lead to a private address, so a name that it covers may still be refused.
		return r == wanted[0] || r.Port != 0 && wanted[0].Port == 0 && r.Name != "" && !r.Wildcard && r.Name == wanted[0].Name
	})
}

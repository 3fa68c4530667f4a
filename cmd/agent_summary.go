package cmd

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"box/receipt"
	"box/sandbox"
)

// reportAgent ends an agent's run with a summary for a person. The receipt is printed only if a flag asks for it.
func (f *agentFlags) reportAgent(ctx context.Context, box *sandbox.Box, r *receipt.Receipt) (err error) {
	if !f.quiet && !f.json || r.Status == receipt.Error || r.Status == receipt.Refused {
		sayAfter(r, agentSummary(ctx, box, r)...)
	}
	if f.path != "" {
		err = f.writeFile(r)
	}
	if f.json && !f.quiet && err == nil {
		err = printReceipt(os.Stdout, r)
	}
	if err != nil {
		return fmt.Errorf("the agent ended with code %d, but its receipt could not be written: %w", r.ExitCode, err)
	}
	return nil
}

func agentSummary(ctx context.Context, box *sandbox.Box, r *receipt.Receipt) []string {
	lines := []string{fmt.Sprintf("%s in box %s: %s; `box show %s` prints the receipt", box.Agent(), box.Name(), r.Message, r.ID)}
	if r.Agent.Login == receipt.Unsealed {
		lines = append(lines, "it had your real login")
	}
	// It may have been updated or removed meanwhile.
	box, err := sandbox.OpenBox(box.Name())
	if err != nil {
		return lines
	}
	lines = slices.Concat(lines, r.Cautions(), denialLines(box, r.Denied))
	if r.Changes.State == receipt.Direct {
		var files []sandbox.FileStat
		for _, f := range r.Changes.Files {
			files = append(files, sandbox.FileStat{Path: f.Path, Kind: f.Kind, Protected: f.Protected})
		}
		return append(append(lines, receipt.Count(r.Changes.Total, "change")+" in the workspace meanwhile, written directly"), changeLines(files)...)
	}
	// What earlier runs of the box changed is held too, so this is not the receipt's list.
	history, err := sandbox.OpenHistory(box.Workspace(), "")
	var files []sandbox.FileStat
	if err == nil {
		files, err = history.Stat(ctx, box.Name())
	}
	switch {
	case err != nil:
		return append(lines, fmt.Sprintf("its changes could not be listed: %v; see `box diff %s`", err, box.Name()))
	case len(files) == 0 && r.Status == receipt.Error:
		return lines
	case len(files) == 0:
		return append(lines, "it holds no changes")
	}
	lines = append(append(lines, receipt.Count(len(files), "change")+" held:"), changeLines(files)...)
	next := [][]string{
		{"  box diff " + box.Name(), "review them"},
		{"  box apply " + box.Name(), "write them to the workspace; with --merge, also where you changed the same file"},
	}
	if r.GitCommit != nil {
		// Git takes only some names with dots, and an earlier run may have made a branch.
		branch := strings.ReplaceAll(box.Name(), ".", "-") + "-" + r.ID[:4]
		next = append(next, []string{"  box apply " + box.Name() + " --branch " + branch, "or land them as a git branch"})
	}
	return slices.Concat(lines, []string{"next:"}, table(next))
}

// changeLines lists the first few changes. It only counts git's own files, unless they are protected.
func changeLines(files []sandbox.FileStat) []string {
	const mostListed = 12
	listed := slices.DeleteFunc(slices.Clone(files), func(f sandbox.FileStat) bool { return strings.Contains("/"+f.Path, "/.git/") && !f.Protected })
	// A protected path can make the host run code, so those come first.
	slices.SortStableFunc(listed, func(a, b sandbox.FileStat) int { return rank(a) - rank(b) })
	lines := statLines(listed[:min(len(listed), mostListed)])
	lines = lines[:len(lines)-1] // without the total
	if more := len(listed) - mostListed; more > 0 {
		lines = append(lines, fmt.Sprintf("and %d more", more))
	}
	if inGit := len(files) - len(listed); inGit > 0 {
		lines = append(lines, fmt.Sprintf("and %d in .git", inGit))
	}
	for i := range lines {
		lines[i] = "  " + lines[i]
	}
	return lines
}

// rank puts deep paths last, where an installed dependency's files are.
func rank(f sandbox.FileStat) int {
	if f.Protected {
		return -1
	}
	return strings.Count(f.Path, "/") + 100*strings.Count(f.Path, "node_modules/")
}

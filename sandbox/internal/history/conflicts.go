package history

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"box/receipt"
	"box/sandbox/internal/workspace/apply"
)

// Refusal is an apply or an undo that its conflicts stopped, with the flags that it had.
type Refusal struct {
	Conflicts                          []apply.Conflict
	Undo, Merge, Partial, InRepository bool
	// Session is true if the id is that of an agent's session.
	Session bool
}

// PathsOf lists the paths of the chosen conflicts, or with nil of all.
func PathsOf(conflicts []apply.Conflict, chosen func(apply.Conflict) bool) []string {
	paths := []string{}
	for _, c := range conflicts {
		if chosen == nil || chosen(c) {
			paths = append(paths, c.Path)
		}
	}
	return slices.Compact(paths)
}

func isOpen(c apply.Conflict) bool { return c.Open }

// Open lists the paths that a program on the host has open for writing.
func (r Refusal) Open() []string { return PathsOf(r.Conflicts, isOpen) }

// Explain gives the causes, what was written, and the flags that would help. box is "" for a run's changes.
func (r Refusal) Explain(id, box string, kept []string) string {
	written := "nothing was written"
	if len(kept) > 0 {
		written = "only " + receipt.Some(kept) + " moved, which the host changed before box could take that back"
	}
	return fmt.Sprintf("conflict: %s; %s, and %s", r.causes(id, box), written, r.remedies(id, box))
}

func (r Refusal) causes(id, box string) string {
	var causes []string
	changed := PathsOf(r.Conflicts, func(c apply.Conflict) bool { return !c.Open && r.reason(c) == "" })
	switch {
	case len(changed) == 0:
	case box != "":
		causes = append(causes, fmt.Sprintf("the host has changed %s, in the way of box %s", receipt.Some(changed), box))
	case r.Session:
		causes = append(causes, fmt.Sprintf("you or the agent's file tools have changed %s, in the way of session %s", receipt.Some(changed), id))
	default:
		causes = append(causes, fmt.Sprintf("the host has changed %s, in the way of run %s", receipt.Some(changed), id))
	}
	if open := r.Open(); len(open) > 0 {
		causes = append(causes, "a program on the host has "+receipt.Some(open)+" open for writing")
	}
	var others []string
	for _, c := range r.Conflicts {
		if reason := r.reason(c); reason != "" {
			others = append(others, c.Path+" ("+reason+")")
		}
	}
	if len(others) > 0 {
		causes = append(causes, receipt.Some(others))
	}
	return strings.Join(causes, "; ")
}

func (r Refusal) reason(c apply.Conflict) string {
	if c.Reason == "" && c.Raced && r.Merge {
		return "the host changed it before the command wrote to it, so there is no baseline to merge from"
	}
	return c.Reason
}

func (r Refusal) remedies(id, box string) string {
	has := func(test func(apply.Conflict) bool) bool { return slices.ContainsFunc(r.Conflicts, test) }
	command := "box apply " + cmp.Or(box, id)
	if r.Session {
		command = "box undo --session " + id
	} else if r.Undo {
		command = "box undo " + id
	}
	var ways []string
	if has(isOpen) {
		ways = append(ways, "`"+command+"` can go on once that program has closed it")
	} else if !has(func(c apply.Conflict) bool { return c.Final }) {
		ways = append(ways, "--force overrides")
	}
	if !r.Merge && has(func(c apply.Conflict) bool { return c.Mergeable }) {
		ways = append(ways, "--merge takes both sides' lines")
	}
	if !r.Undo && r.InRepository && !has(isOpen) && has(func(c apply.Conflict) bool { return c.Git || r.Merge }) {
		ways = append(ways, "--branch NAME makes a git branch of it")
	}
	if !r.Partial {
		ways = append(ways, "--partial moves the rest")
	}
	return cmp.Or(strings.Join(ways, "; "), "nothing else can move")
}

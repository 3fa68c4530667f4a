package sandbox

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"box/receipt"
	"box/sandbox/internal/workspace/apply"
)

// ConflictError refuses a move because the host has changed the same paths, or is using them.
type ConflictError struct {
	ID    string
	Paths []string
	// Open lists those of the Paths that a program on the host has open for writing.
	Open []string
	// Box is "" unless the changes are that named box's.
	Box string
	// Kept lists what has moved even so: the host changed it before box could take it back.
	Kept []string

	conflicts          []apply.Conflict
	options            MoveOptions
	undo, inRepository bool
}

func pathsOf(conflicts []apply.Conflict, chosen func(apply.Conflict) bool) []string {
	paths := []string{}
	for _, c := range conflicts {
		if chosen == nil || chosen(c) {
			paths = append(paths, c.Path)
		}
	}
	return slices.Compact(paths)
}

func isOpen(c apply.Conflict) bool { return c.Open }

func newConflictError(id string, conflicts []apply.Conflict) *ConflictError {
	return &ConflictError{ID: id, Paths: pathsOf(conflicts, nil), Open: pathsOf(conflicts, isOpen), conflicts: conflicts}
}

func (e *ConflictError) Error() string {
	written := "nothing was written"
	if len(e.Kept) > 0 {
		written = "only " + receipt.Some(e.Kept) + " moved, which the host changed before box could take that back"
	}
	return fmt.Sprintf("conflict: %s; %s, and %s", e.causes(), written, e.waysOn())
}

func (e *ConflictError) causes() string {
	var causes []string
	changed := pathsOf(e.conflicts, func(c apply.Conflict) bool { return !c.Open && e.reason(c) == "" })
	if e.conflicts == nil {
		changed = e.Paths
	}
	if len(changed) > 0 && e.Box != "" {
		causes = append(causes, fmt.Sprintf("the host has changed %s, in the way of box %s", receipt.Some(changed), e.Box))
	} else if len(changed) > 0 {
		causes = append(causes, fmt.Sprintf("the host has changed %s, in the way of run %s", receipt.Some(changed), e.ID))
	}
	if len(e.Open) > 0 {
		causes = append(causes, "a program on the host has "+receipt.Some(e.Open)+" open for writing")
	}
	var others []string
	for _, c := range e.conflicts {
		if reason := e.reason(c); reason != "" {
			others = append(others, c.Path+" ("+reason+")")
		}
	}
	if len(others) > 0 {
		causes = append(causes, receipt.Some(others))
	}
	return strings.Join(causes, "; ")
}

func (e *ConflictError) reason(c apply.Conflict) string {
	if c.Reason == "" && c.Raced && e.options.Merge {
		return "the host changed it before the command wrote to it, so there is no baseline to merge from"
	}
	return c.Reason
}

func (e *ConflictError) waysOn() string {
	has := func(test func(apply.Conflict) bool) bool { return slices.ContainsFunc(e.conflicts, test) }
	command := "box apply " + cmp.Or(e.Box, e.ID)
	if e.undo {
		command = "box undo " + e.ID
	}
	var ways []string
	if len(e.Open) > 0 {
		ways = append(ways, "`"+command+"` can go on once that program has closed it")
	} else if !has(func(c apply.Conflict) bool { return c.Final }) {
		ways = append(ways, "--force overrides")
	}
	if !e.options.Merge && has(func(c apply.Conflict) bool { return c.Mergeable }) {
		ways = append(ways, "--merge takes both sides' lines")
	}
	if !e.undo && e.inRepository && len(e.Open) == 0 && has(func(c apply.Conflict) bool { return c.Git || e.options.Merge }) {
		ways = append(ways, "--branch NAME makes a git branch of it")
	}
	if !e.options.Partial {
		ways = append(ways, "--partial moves the rest")
	}
	return cmp.Or(strings.Join(ways, "; "), "nothing else can move")
}

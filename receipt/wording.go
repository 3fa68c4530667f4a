package receipt

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// Notice is the one plain line for a reader who will not see the receipt: what
// went wrong, what was denied and what is held. It is "" if there is nothing to
// say. Parts of it come from the command, so escape it for a terminal.
func (r *Receipt) Notice() string {
	var parts []string
	if r.Limit != nil || r.Status == Error || r.Status == Refused {
		parts = append(parts, r.Message)
	}
	if r.DeniedTotal > 0 {
		parts = append(parts, r.deniedNotice())
	}
	switch held := Count(r.Changes.Held, "change"); {
	case r.Changes.State == Held && r.Box != "":
		parts = append(parts, fmt.Sprintf("%s held in box %s; see `box diff %[2]s`", Count(r.Changes.Total, "change"), r.Box))
	case r.Changes.Held > 0 && r.WorkspaceSource != "":
		parts = append(parts, fmt.Sprintf("%s held as run %s; see `box diff` and `box export`", held, r.ID))
	case r.Changes.State == Held && len(r.Changes.Open) == 0:
		parts = append(parts, fmt.Sprintf("%s held as run %s; see `box diff` and `box apply`", held, r.ID))
	case r.Changes.Held > len(r.Changes.Open):
		parts = append(parts, fmt.Sprintf("%s to protected paths held as run %s; see `box diff` and `box apply --protected`", held, r.ID))
	}
	return strings.Join(parts, "; ")
}

// Summary is the plain line that follows the receipt on a terminal: what happened, what became
// of the changes, and what to type next. Parts of it come from the command, so escape it.
func (r *Receipt) Summary() string {
	parts := []string{r.Message}
	if r.DeniedTotal > 0 {
		parts = append(parts, r.deniedNotice())
	}
	return strings.Join(append(parts, r.changesSummary()...), "; ")
}

func (r *Receipt) changesSummary() (parts []string) {
	c := r.Changes
	switch {
	case c.State == Held && r.WorkspaceSource != "":
		return []string{fmt.Sprintf("%s held; see `box diff %s`, then `box export %[2]s DIR`", Count(c.Total, "change"), cmp.Or(r.Box, r.ID))}
	case c.State == Held && r.Box != "":
		return []string{fmt.Sprintf("%s held in box %s; see `box diff %[2]s`, then `box apply %[2]s`", Count(c.Total, "change"), r.Box)}
	case c.State == Discarded && c.Total > 0:
		return []string{Count(c.Total, "change") + " discarded"}
	case c.State == Direct && c.Total > 0:
		return []string{Count(c.Total, "change") + " written directly, with no undo"}
	// After a failure, box may not have looked for changes.
	case c.State == NoChanges && r.Status != Error && r.Status != Refused:
		return []string{"no changes in the workspace"}
	}
	if c.Applied > 0 {
		parts = append(parts, fmt.Sprintf("%s applied, which `box undo %s` takes back", Count(c.Applied, "change"), r.ID))
	}
	if c.Held == 0 {
		return parts
	}
	protected := 0
	for _, f := range c.Files {
		if f.Protected {
			protected++
		}
	}
	held, apply := Count(c.Held, "change")+" held", "box apply "+r.ID
	if protected >= c.Held || c.State == Applied && len(c.Open) == 0 {
		held, apply = Count(c.Held, "change")+" to protected paths held", apply+" --protected"
	} else if protected > 0 {
		held += ", some to protected paths"
	}
	return append(parts, fmt.Sprintf("%s; see `box diff %s`, then `%s`", held, r.ID, apply))
}

// Cautions are lines on what went wrong silently, such as a write that was dropped.
// Parts of them come from the command, so escape them for a terminal.
func (r *Receipt) Cautions() (lines []string) {
	if r.DroppedTotal > 0 {
		lines = append(lines, r.droppedNotice())
	}
	if len(r.Changes.Open) > 0 {
		lines = append(lines, fmt.Sprintf("held the change to %s, which a program on the host has open for writing, and applied the rest; "+
			"`box apply %s` can go on once that program has closed it", Some(r.Changes.Open), r.ID))
	}
	if len(r.Stale) > 0 {
		lines = append(lines, "the host has changed "+Some(r.Stale)+", but the command still had the old version; it gets the new one once no process in the jail has the old one open")
	}
	for _, rule := range r.UnmatchedRules {
		lines = append(lines, rule+" matches nothing in the workspace or a grant; check the path")
	}
	return lines
}

func (r *Receipt) droppedNotice() string {
	const named = 3
	var paths, hints []string
	for _, d := range r.Dropped[:min(named, len(r.Dropped))] {
		if paths = append(paths, d.Path); d.Hint != "" && !slices.Contains(hints, d.Hint) {
			hints = append(hints, d.Hint)
		}
	}
	line := "dropped what the command wrote outside the workspace: " + andMore(paths, r.DroppedTotal)
	if len(hints) > 0 {
		line += "; keep it with " + strings.Join(hints, " ")
	}
	return line
}

func (r *Receipt) deniedNotice() string {
	const named = 3
	var parts []string
	for _, d := range r.Denied[:min(named, len(r.Denied))] {
		part := d.Kind + " " + d.Target
		if r.Box != "" && strings.HasPrefix(d.Hint, "--") {
			part += " (allow it with `box update " + r.Box + " " + d.Hint + "`)"
		} else if d.Hint != "" {
			part += " (allow it with " + d.Hint + ")"
		}
		parts = append(parts, part)
	}
	if more := r.DeniedTotal - len(parts); more > 0 {
		parts = append(parts, fmt.Sprintf("%d more", more))
	}
	return "denied " + strings.Join(parts, ", ")
}

// Some names the first few of a list, and counts the rest.
func Some(items []string) string {
	const named = 5
	return andMore(items[:min(named, len(items))], len(items))
}

func andMore(named []string, total int) string {
	if total <= len(named) {
		return strings.Join(named, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(named, ", "), total-len(named))
}

// Count spells a number with its noun.
func Count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}

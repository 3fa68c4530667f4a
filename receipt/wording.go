package receipt

import (
	"fmt"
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
	if held := Count(r.Changes.Held, "change"); r.Changes.State == Held && r.Box != "" {
		parts = append(parts, fmt.Sprintf("%s held in box %s; see `box diff %[2]s`", Count(r.Changes.Total, "change"), r.Box))
	} else if r.Changes.State == Held {
		parts = append(parts, fmt.Sprintf("%s held as run %s; see `box diff` and `box apply`", held, r.ID))
	} else if r.Changes.Held > 0 {
		parts = append(parts, fmt.Sprintf("%s to protected paths held as run %s; see `box diff` and `box apply --protected`", held, r.ID))
	}
	return strings.Join(parts, "; ")
}

func (r *Receipt) deniedNotice() string {
	const named = 3
	var parts []string
	for _, d := range r.Denied[:min(named, len(r.Denied))] {
		part := d.Kind + " " + d.Target
		if d.Hint != "" {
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
	if len(items) <= named {
		return strings.Join(items, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(items[:named], ", "), len(items)-named)
}

// Count spells a number with its noun.
func Count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}

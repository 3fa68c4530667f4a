package history

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"box/sandbox/internal/state/store"
)

// Session returns the runs of one conversation of an agent, in the order in which they ended, which is when their changes landed.
// prefix is the start of its id, or of AGENT:ID. With "" it is the workspace's latest.
func (h Runs) Session(prefix string) ([]*store.Record, error) {
	runs := slices.DeleteFunc(h.List(false), func(r *store.Record) bool { return !NamesSession(prefix, r) })
	// A whole id may be the start of another.
	if exact := slices.DeleteFunc(slices.Clone(runs), func(r *store.Record) bool { return r.SessionID != prefix && name(r) != prefix }); len(exact) > 0 {
		runs = exact
	}
	if len(runs) == 0 && prefix == "" {
		return nil, fmt.Errorf("%s has no session of an agent's; `box hook install` has box run an agent's commands", h.workspace)
	} else if len(runs) == 0 {
		return nil, fmt.Errorf("no session in %s has the id %q; `box log` lists them", h.workspace, prefix)
	}
	latest := runs[0]
	if i := slices.IndexFunc(runs, func(r *store.Record) bool { return name(r) != name(latest) }); i >= 0 && prefix != "" {
		return nil, fmt.Errorf("the id %q is ambiguous: it may be %s or %s", prefix, name(latest), name(runs[i]))
	}
	runs = slices.DeleteFunc(runs, func(r *store.Record) bool { return name(r) != name(latest) || r.Workspace != latest.Workspace }) // guard: a session is one conversation
	slices.SortFunc(runs, func(a, b *store.Record) int { return cmp.Compare(endOf(a), endOf(b)) })
	return runs, nil
}

func name(r *store.Record) string { return r.Session + ":" + r.SessionID }

// NamesSession reports whether a prefix fits the session of a run.
func NamesSession(prefix string, r *store.Record) bool {
	return r.SessionID != "" && (strings.HasPrefix(r.SessionID, prefix) || strings.Contains(prefix, ":") && strings.HasPrefix(name(r), prefix))
}

func endOf(r *store.Record) int64 {
	if r.Usage.WallMS == nil {
		return r.StartedNS
	}
	return r.StartedNS + *r.Usage.WallMS*int64(time.Millisecond)
}

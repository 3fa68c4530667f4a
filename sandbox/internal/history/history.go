// Package history is the user's side of the stored runs: it finds the run and the paths
// that a command means, and explains why a run could not be applied or undone.
package history

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"box/receipt"
	"box/sandbox/internal/plan"
	"box/sandbox/internal/state/store"
)

// Runs is the store as seen from one workspace.
type Runs struct {
	store          store.Store
	workspace, dir string
	// warn gets the errors of runs that cannot be read.
	warn func(...string)
}

// Open takes the runs of a workspace, and those that were started in dir.
func Open(state store.Store, workspace, dir string, warn func(...string)) Runs {
	return Runs{state, asInReceipt(workspace), asInReceipt(dir), warn}
}

// asInReceipt resolves a path, and replaces the bytes that are not UTF-8 as JSON does.
func asInReceipt(path string) string {
	path, _ = filepath.Abs(path) // without a current folder, it matches no run
	return string([]rune(plan.Destination(path)))
}

func (h Runs) owns(r *store.Record) bool {
	if r.Origin != "" {
		return plan.Within(asInReceipt(r.Origin), h.workspace)
	}
	return r.Workspace == h.workspace || plan.Within(h.dir, r.Workspace) && plan.Destination(r.Workdir) == h.dir
}

// List returns the workspace's runs, or with all those of every workspace, newest first.
func (h Runs) List(all bool) (records []*store.Record) {
	for _, entry := range h.store.Entries() {
		record, err := h.store.Load(entry.ID)
		if err != nil {
			h.warn(err.Error())
		} else if all || h.owns(record) {
			records = append(records, record)
		}
	}
	slices.SortFunc(records, func(a, b *store.Record) int { return cmp.Compare(b.StartedNS, a.StartedNS) })
	return records
}

// A Query says which runs a command can act on.
type Query struct {
	// What names what is sought, for an error.
	What string
	// Accepts is nil if any run will do.
	Accepts func(receipt.Changes) bool
	// AnyWorkspace accepts another workspace's id. byLastApply orders by the last apply or undo, not by the start.
	AnyWorkspace, byLastApply bool
}

// The queries for runs that have changes.
var (
	Held    = Query{What: "held changes", Accepts: func(c receipt.Changes) bool { return c.Held > 0 }}
	Applied = Query{What: "applied changes", byLastApply: true, Accepts: func(c receipt.Changes) bool { return c.Applied > 0 }}
	Changed = Query{What: "stored changes", Accepts: func(c receipt.Changes) bool { return c.Held+c.Applied > 0 }}
)

// matches skips a named box's command if changes are sought, since those belong to the box.
func (q Query) matches(r *store.Record) bool {
	return q.Accepts == nil || r.Box == "" && q.Accepts(r.Changes)
}

// Find returns the run whose id starts with prefix, or with "" the latest that matches.
func (h Runs) Find(prefix string, q Query) (*store.Record, error) {
	if prefix == "" {
		return h.latest(q)
	}
	id, err := h.store.Resolve(prefix)
	if err != nil {
		return nil, err
	}
	record, err := h.store.Load(id)
	switch {
	case err != nil:
		return nil, err
	case !q.AnyWorkspace && record.Origin == "" && !h.owns(record) && !plan.Within(h.dir, record.Workspace):
		return nil, fmt.Errorf("run %s is from another workspace, %s; go there, or name it with --workspace", id, record.Workspace)
	case !q.matches(record):
		return nil, fmt.Errorf("run %s has no %s: %s", id, q.What, describeChanges(record))
	}
	return record, nil
}

func (h Runs) latest(q Query) (latest *store.Record, err error) {
	var skipped *store.Record
	for _, entry := range h.store.Entries() {
		// Entries are ordered by their last change, which comes after their start. So none further on started later.
		if latest != nil && (q.byLastApply || entry.Touched.Add(time.Second).UnixNano() < latest.StartedNS) {
			break
		}
		record, err := h.store.Load(entry.ID)
		switch {
		case err != nil:
			h.warn(err.Error())
		case !h.owns(record):
		case !q.matches(record):
			skipped = cmp.Or(skipped, record)
		case latest == nil || record.StartedNS > latest.StartedNS:
			latest = record
		}
	}
	if latest == nil && skipped != nil {
		return nil, fmt.Errorf("%s has no %s; of the last run, %s, %s", h.workspace, q.What, skipped.ID, describeChanges(skipped))
	} else if latest == nil {
		return nil, fmt.Errorf("%s has no %s; `box log --all` lists the runs of every workspace", h.workspace, q.What)
	}
	return latest, nil
}

// IsOf reports whether a folder is the workspace.
func (h Runs) IsOf(workspace string) bool { return asInReceipt(workspace) == h.workspace }

// ChangedSince reports whether a run that started after some time has changes in the store. A named box's apply does not count.
func (h Runs) ChangedSince(since time.Time) bool {
	for _, entry := range h.store.Entries() {
		if entry.Touched.Add(time.Second).Before(since) {
			break
		}
		r, err := h.store.Load(entry.ID)
		if err == nil && h.owns(r) && Changed.matches(r) && r.StartedNS > since.UnixNano() && !slices.Equal(r.Command[:min(2, len(r.Command))], []string{"box", "apply"}) {
			return true
		}
	}
	return false
}

func describeChanges(r *store.Record) string {
	if r.Box != "" {
		return "it ran in box " + r.Box + ", so give that name"
	}
	return states[r.Changes.State]
}

var states = map[receipt.State]string{
	receipt.NoChanges: "it changed nothing",
	receipt.Held:      "its changes are held",
	receipt.Applied:   "its changes are already applied",
	receipt.Discarded: "its changes were discarded",
	receipt.Direct:    "it wrote to the workspace directly",
}

// PathsInside is RelativePaths for a workspace that is not the host's. A relative path starts at its top.
func PathsInside(workspace string, paths []string) ([]string, error) {
	var relative []string
	for _, spelled := range paths {
		path := filepath.Clean(spelled)
		if !filepath.IsAbs(path) {
			path = filepath.Join(workspace, path)
		}
		if !plan.Within(path, workspace) {
			return nil, fmt.Errorf("%s is outside the run's workspace, %s", spelled, workspace)
		}
		relative = append(relative, filepath.Join(".", path[len(workspace):]))
	}
	return relative, nil
}

// RelativePaths makes the user's paths relative to the workspace. It follows the links on the way to a path, but not the path itself.
func RelativePaths(workspace string, paths []string) ([]string, error) {
	var relative []string
	for _, spelled := range paths {
		path, err := filepath.Abs(spelled)
		if err != nil {
			return nil, err
		}
		if plan.Destination(path) == workspace {
			path = workspace
		} else if !plan.Within(path, workspace) {
			path = filepath.Join(plan.Destination(filepath.Dir(path)), filepath.Base(path))
		}
		if !plan.Within(path, workspace) {
			return nil, fmt.Errorf("%s is outside the run's workspace, %s", spelled, workspace)
		}
		relative = append(relative, filepath.Join(".", path[len(workspace):]))
	}
	return relative, nil
}

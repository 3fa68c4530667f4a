package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	"box/receipt"
	"box/sandbox/internal/image/cache"
	"box/sandbox/internal/plan"
	"box/sandbox/internal/state/store"
	"box/sandbox/internal/workspace/worker"
)

// MaxAge is how long a run is kept after it was made, applied or undone.
const MaxAge = store.MaxAge

// History is the stored runs, as seen from one workspace.
//
// Its methods take a run's id or a unique prefix of one. With "", they take the
// workspace's latest run that they can act on. Diff, Stat, Export and Apply also
// take the name of a box.
type History struct {
	// Notify is called with warnings for the user. It may be nil.
	Notify func(note string)

	store          store.Store
	workspace, dir string
}

// OpenHistory opens the caller's store. Runs that were started in dir count as
// the workspace's too, since a run can delete what marked the workspace's top.
func OpenHistory(workspace, dir string) (*History, error) {
	state, err := store.Open()
	return &History{store: state, workspace: asInReceipt(workspace), dir: asInReceipt(cmp.Or(dir, workspace))}, err
}

// asInReceipt resolves a path, and replaces its bad bytes as JSON does.
func asInReceipt(path string) string {
	path, _ = filepath.Abs(path) // without a current folder, it matches no run
	return string([]rune(plan.Destination(path)))
}

func (h *History) notify(notes ...string) {
	for _, note := range notes {
		if h.Notify != nil {
			h.Notify(note)
		}
	}
}

func (h *History) owns(r *store.Record) bool {
	return r.Workspace == h.workspace || plan.Within(h.dir, r.Workspace) && plan.Destination(r.Workdir) == h.dir
}

// Logged is a run in the log.
type Logged struct {
	*receipt.Receipt
	// ExpiresAt is when the run is pruned, unless the store fills up first.
	ExpiresAt time.Time `json:"expires_at"`
}

// Log lists the workspace's runs, or with all those of every workspace, newest first. A run
// that cannot be read is reported to Notify.
func (h *History) Log(ctx context.Context, all bool) []Logged {
	h.notify(Recover(ctx)...)
	var records []*store.Record
	for _, entry := range h.store.Entries() {
		record, err := h.store.Load(entry.ID)
		if err != nil {
			h.notify(err.Error())
		} else if all || h.owns(record) {
			records = append(records, record)
		}
	}
	slices.SortFunc(records, func(a, b *store.Record) int { return cmp.Compare(b.StartedNS, a.StartedNS) })
	log := make([]Logged, len(records))
	for i, record := range records {
		log[i] = Logged{&record.Receipt, record.Touched.Add(MaxAge).UTC().Truncate(time.Second)}
	}
	return log
}

// Show returns a run's receipt, with the present state of its changes. An id may be any workspace's.
func (h *History) Show(ctx context.Context, id string) (*receipt.Receipt, error) {
	record, err := h.find(ctx, id, wish{what: "runs", anywhere: true})
	if err != nil {
		return nil, err
	}
	return &record.Receipt, nil
}

// IsID reports whether a word is a box's name, a run's id, or the start of an id.
// A short start that also names a file is taken for the file.
func (h *History) IsID(word string) bool {
	if h.isBox(word) {
		return true
	}
	const whole = 10
	if _, err := os.Lstat(word); err == nil && len(word) < whole {
		return false
	}
	return h.store.Has(word)
}

// A wish says which runs a command can act on.
type wish struct {
	what string
	// suits is nil if any run will do.
	suits func(receipt.Changes) bool
	// anywhere accepts another workspace's id. lastTouched orders by the last apply, not the start.
	anywhere, lastTouched bool
}

// takes passes over a command in a named box if changes are wanted, since the box has those.
func (w wish) takes(r *store.Record) bool {
	return w.suits == nil || r.Box == "" && w.suits(r.Changes)
}

var (
	withHeld    = wish{what: "held changes", suits: func(c receipt.Changes) bool { return c.Held > 0 }}
	withApplied = wish{what: "applied changes", lastTouched: true, suits: func(c receipt.Changes) bool { return c.Applied > 0 }}
	withChanges = wish{what: "stored changes", suits: func(c receipt.Changes) bool { return c.Held+c.Applied > 0 }}
)

func (h *History) find(ctx context.Context, prefix string, w wish) (*store.Record, error) {
	h.notify(Recover(ctx)...)
	if prefix == "" {
		return h.latest(w)
	}
	id, err := h.store.Resolve(prefix)
	if err != nil {
		return nil, err
	}
	record, err := h.store.Load(id)
	switch {
	case err != nil:
		return nil, err
	case !w.anywhere && !h.owns(record) && !plan.Within(h.dir, record.Workspace):
		return nil, fmt.Errorf("run %s is from another workspace, %s; go there, or name it with --workspace", id, record.Workspace)
	case !w.takes(record):
		return nil, fmt.Errorf("run %s has no %s: %s", id, w.what, whereabouts(record))
	}
	return record, nil
}

func whereabouts(r *store.Record) string {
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

func (h *History) latest(w wish) (latest *store.Record, err error) {
	var passedOver *store.Record
	for _, entry := range h.store.Entries() {
		// A run is touched after it starts, so none further on can be later.
		if latest != nil && (w.lastTouched || entry.Touched.Add(time.Second).UnixNano() < latest.StartedNS) {
			break
		}
		record, err := h.store.Load(entry.ID)
		switch {
		case err != nil:
			h.notify(err.Error())
		case !h.owns(record):
		case !w.takes(record):
			passedOver = cmp.Or(passedOver, record)
		case latest == nil || record.StartedNS > latest.StartedNS:
			latest = record
		}
	}
	if latest == nil && passedOver != nil {
		return nil, fmt.Errorf("%s has no %s; of the last run, %s, %s", h.workspace, w.what, passedOver.ID, whereabouts(passedOver))
	} else if latest == nil {
		return nil, fmt.Errorf("%s has no %s; `box log --all` lists the runs of every workspace", h.workspace, w.what)
	}
	return latest, nil
}

// Discard drops a run's held changes, and returns its id and how many they were.
// Given the id of a damaged run, it removes that.
func (h *History) Discard(ctx context.Context, id string) (string, int, error) {
	record, err := h.find(ctx, id, wish{what: withHeld.what, suits: func(c receipt.Changes) bool { return c.Held > 0 || c.State == receipt.Held }})
	if damaged := (*store.DamagedError)(nil); errors.As(err, &damaged) {
		id = damaged.ID
	} else if err != nil {
		return "", 0, err
	} else {
		id = record.ID
	}
	result, err := h.perform(ctx, worker.Task{Op: worker.Discard, ID: id}, nil, nil)
	return id, result.Count, err
}

// Pruned is what Prune removed.
type Pruned struct {
	Runs   int   `json:"runs"`
	Images int   `json:"images"`
	Bytes  int64 `json:"bytes"`
}

// Prune removes every workspace's runs that are older than maxAge or beyond the
// store's size, and the images that have not been used for as long, and that no box needs.
func (h *History) Prune(ctx context.Context, maxAge time.Duration) (*Pruned, error) {
	h.notify(Recover(ctx)...)
	task := worker.Task{Op: worker.Prune, MaxAge: maxAge}
	if cache, err := cache.Open(); err == nil {
		task.Unpacking.Cache = cache
	}
	result, err := h.perform(ctx, task, nil, nil)
	return &Pruned{result.Count, result.Images, result.Bytes}, err
}

func (h *History) perform(ctx context.Context, task worker.Task, output io.Writer, progress func(done, total int)) (*worker.Result, error) {
	task.Store = h.store
	result, err := perform(ctx, task, output, progress)
	h.notify(result.Notes...)
	return result, err
}

// forget deletes a run that box made for its own use. If that fails, the run is pruned when it expires.
func (h *History) forget(ctx context.Context, id string) {
	_, _ = h.perform(context.WithoutCancel(ctx), worker.Task{Op: worker.Forget, ID: id}, nil, nil)
}

package sandbox

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"time"

	"box/receipt"
	"box/sandbox/internal/history"
	"box/sandbox/internal/image/cache"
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

	store store.Store
	runs  history.Runs
}

// OpenHistory opens the caller's store. Runs that were started in dir count as
// the workspace's too, since a run can delete what marked the workspace's top.
func OpenHistory(workspace, dir string) (*History, error) {
	state, err := store.Open()
	h := &History{store: state}
	h.runs = history.Open(state, workspace, cmp.Or(dir, workspace), h.notify)
	return h, err
}

func (h *History) notify(notes ...string) {
	for _, note := range notes {
		if h.Notify != nil {
			h.Notify(note)
		}
	}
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
	return logOf(h.runs.List(all))
}

func logOf(records []*store.Record) []Logged {
	log := make([]Logged, len(records))
	for i, record := range records {
		log[i] = Logged{&record.Receipt, record.Touched.Add(MaxAge).UTC().Truncate(time.Second)}
	}
	return log
}

// Show returns a run's receipt, with the present state of its changes. An id may be any workspace's.
func (h *History) Show(ctx context.Context, id string) (*receipt.Receipt, error) {
	record, err := h.find(ctx, id, history.Query{What: "runs", AnyWorkspace: true})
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

// find first recovers any interrupted apply, so that the run's state is true.
func (h *History) find(ctx context.Context, prefix string, q history.Query) (*store.Record, error) {
	h.notify(Recover(ctx)...)
	return h.runs.Find(prefix, q)
}

// Discard drops a run's held changes, and returns its id and how many they were.
// Given the id of a damaged run, it removes that.
func (h *History) Discard(ctx context.Context, id string) (string, int, error) {
	record, err := h.find(ctx, id, history.Query{What: history.Held.What, Accepts: func(c receipt.Changes) bool { return c.Held > 0 || c.State == receipt.Held }})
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
	// Caches counts the workspaces whose kept caches were dropped.
	Caches int `json:"caches"`
}

// Prune removes every workspace's runs that are older than maxAge or beyond the
// store's size, and the kept caches and images that have not been used for as long. It spares an image that a box needs.
func (h *History) Prune(ctx context.Context, maxAge time.Duration) (*Pruned, error) {
	h.notify(Recover(ctx)...)
	task := worker.Task{Op: worker.Prune, MaxAge: maxAge}
	if cache, err := cache.Open(); err == nil {
		task.Unpacking.Cache = cache
	}
	result, err := h.perform(ctx, task, nil, nil)
	// The worker has removed the files of killed runs, but may not remove their cgroups.
	h.store.Sweep()
	return &Pruned{result.Count, result.Images, result.Bytes, result.Caches}, err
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

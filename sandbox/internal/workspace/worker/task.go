package worker

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"box/sandbox/internal/image/cache"
	"box/sandbox/internal/plan"
	"box/sandbox/internal/state/boxes"
	"box/sandbox/internal/state/store"
	"box/sandbox/internal/workspace/apply"
	"box/sandbox/internal/workspace/changes"
	"box/sandbox/internal/workspace/git"
	"box/sandbox/internal/workspace/layers/pack"
	"box/sandbox/internal/workspace/transfer"
)

// Op is what a task does.
type Op int

// The values of Op. Move is an apply or an undo.
const (
	Recover Op = iota + 1
	Move
	Diff
	Stat
	Export
	Discard
	Prune
	// These are for named boxes.
	Capture
	Compact
	Collect
	// Forget removes a capture, unless it has reached the workspace.
	Forget
	// Unpack adds a layer to the cache of images.
	Unpack
	// Paths is Stat without the lines.
	Paths
	// These write what git is to work on into Dir.
	PrepareMerges
	PrepareBranch
	// UndoSession undoes all the runs of Session, or none.
	UndoSession
	// PruneCaches is the part of Prune that is for kept caches.
	PruneCaches
	// Transfer is one step of a copy to or from a box.
	Transfer
	// Pack writes the tar of a build's step.
	Pack
)

// Task is one piece of work on the store.
type Task struct {
	Op    Op
	Store store.Store
	ID    string
	// Session lists the runs of an agent's session, the oldest first. A review or an undo then has no ID.
	Session []string
	// Choice selects the changes to Move. A diff or an export obeys only its Paths and Except, unless Chosen is set.
	Choice apply.Choice
	Chosen bool
	// Resolution and Merges are for Move.
	Resolution apply.Resolution
	Merges     []Merge
	// Standing is for PrepareMerges in a session. It has the files that will be on the host
	// once the later runs are undone, by path. Earlier is the folder of the merges among them.
	Standing map[string]Version
	Earlier  string
	// Dir is where Export copies to.
	Dir string
	// Repository and Workspace are for PrepareBranch.
	Repository *git.Repository
	Workspace  string
	// MaxAge is for Prune.
	MaxAge time.Duration
	// With Box, a review is of that box. Since is then a snapshot to compare it with, or nil.
	Box   *boxes.Box
	Plan  *plan.Plan
	Since *boxes.Snapshot
	// Unpacking is for Unpack. Prune uses its cache, if it has one.
	Unpacking cache.Unpacking
	// Step is for Transfer.
	Step transfer.Step
	// Packing is for Pack.
	Packing pack.Task
}

// Result is what a task did.
type Result struct {
	Failure string
	// Notes are things that the user should know.
	Notes []string
	// Count is of changes, or for Prune of runs.
	Count int
	Bytes int64
	// Images counts those that Prune forgot, and Caches the workspaces whose kept caches it dropped.
	Images, Caches int
	// Conflicts, Left, Kept and Merged are as in apply.Result.
	Conflicts, Left []apply.Conflict
	Kept, Merged    []string
	// Protected lists the protected paths that are still held.
	Protected []string
	Files     []FileStat
	Changes   Changes
	// Prepared is from PrepareMerges. In a session, Restored has what the undo would put on the host without them.
	Prepared []Merge
	Restored map[string]Version
	// Commit is the one that a captured box began from, or that a run left HEAD at.
	Commit string
	// Tally is from Transfer.
	Tally transfer.Tally
	// Packed is from Pack.
	Packed pack.Result
}

// worker does one task.
type worker struct {
	Task
	Result
	*process
	// Stream takes a diff, brings a layer, or carries a copy.
	Stream   io.ReadWriter
	Progress func(done, total int)
	Canceled func() bool
	// borrowed lists the object folders that its repositories use.
	borrowed []string
}

func (w *worker) do() error {
	switch w.Op {
	case Unpack:
		return w.unpack()
	case Pack:
		return w.pack()
	case Transfer:
		return w.transfer()
	}
	// Only under this lock is it known which workspaces have an interrupted apply.
	if w.Op == Recover || w.Op == Move || w.Op == UndoSession {
		host, err := w.Store.LockHost()
		if err != nil {
			return err
		}
		defer host.Close()
	}
	if err := w.confine(); err != nil {
		return err
	}
	return w.doConfined()
}

func (w *worker) doConfined() error {
	switch w.Op {
	case Recover:
		w.recover()
		return nil
	case Move:
		w.recover()
	case UndoSession:
		w.recover()
		return w.undoSession()
	case Prune:
		w.Count, w.Bytes = w.Store.Prune(w.MaxAge, store.MaxBytes)
		_ = boxes.Collect(w.Store) // `box ls` tells of a box that cannot be read
		w.pruneImages()
		fallthrough
	case PruneCaches:
		w.pruneCaches(w.MaxAge)
		return nil
	case Capture:
		return w.withBox((*boxReader).capture)
	case Compact:
		return w.compact()
	case Collect:
		return boxes.Collect(w.Store)
	}
	review := map[Op]func([]change) error{Diff: w.diff, Stat: w.diff, Paths: w.paths, Export: w.export}[w.Op]
	if w.Box != nil {
		return w.review(review)
	}
	if len(w.Session) > 0 {
		return w.reviewSession(review)
	}
	if w.Store.IsPending(w.ID) {
		return fmt.Errorf("run %s is in the middle of an apply or undo", w.ID)
	}
	run, err := w.Store.LockRun(w.ID, review == nil)
	if err != nil {
		return err
	}
	defer run.Close()
	if review != nil {
		return w.review(review)
	}
	return map[Op]func() error{Move: w.move, Discard: w.discard, Forget: w.forget, PrepareMerges: w.prepareMerges, PrepareBranch: w.prepareBranch}[w.Op]()
}

// recover needs the host's lock, which shows that no pending run is still at work.
func (w *worker) recover() {
	unsettled := w.recoverSession() // guard: an interrupted undo of a session
	for _, id := range w.Store.Pending() {
		if slices.Contains(unsettled, id) {
			continue
		}
		done, err := apply.Recover(w.Store.Run(id))
		if err == nil {
			err = w.conclude(id, nil)
		}
		if err != nil {
			done = fmt.Sprintf("cannot settle the interrupted apply or undo of run %s: %v; nothing is lost, and the next box command tries again", id, err)
		}
		if done != "" {
			w.note("%s", done)
		}
	}
}

func (w *worker) note(format string, args ...any) {
	w.Notes = append(w.Notes, fmt.Sprintf(format, args...))
}

func (w *worker) manifest() (*changes.Manifest, error) {
	manifest, err := changes.ReadManifest(w.Store.Run(w.ID))
	if err != nil {
		return nil, store.Damaged(w.ID, err)
	}
	return manifest, nil
}

var errCanceled = errors.New("canceled; nothing was changed")

func (w *worker) pause() error {
	if w.Canceled() {
		return errCanceled
	}
	return nil
}

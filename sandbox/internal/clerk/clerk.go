// Package clerk does the work on stored runs. It runs in a keeper process,
// whose user namespace lets it read and move the caller's files whatever their mode.
package clerk

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"box/receipt"
	"box/sandbox/internal/boxes"
	"box/sandbox/internal/changes"
	"box/sandbox/internal/git"
	"box/sandbox/internal/images"
	"box/sandbox/internal/store"
	"box/sandbox/internal/transaction"
	"box/sandbox/internal/view"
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
)

// Task is one piece of work on the store.
type Task struct {
	Op    Op
	Store store.Store
	ID    string
	// Choice is for Move. A review keeps to its Paths and leaves out its Except, and with Chosen keeps to all of it.
	Choice transaction.Choice
	Chosen bool
	// Resolution and Merges are for Move.
	Resolution transaction.Resolution
	Merges     []Merge
	// Dir is where Export copies to.
	Dir string
	// Repository and Workspace are for PrepareBranch.
	Repository *git.Repository
	Workspace  string
	// MaxAge is for Prune.
	MaxAge time.Duration
	// With Box, a review is of that box. Since is then a snapshot to compare it with, or nil.
	Box   *boxes.Box
	View  *view.View
	Since *boxes.Snapshot
	// Unpacking is for Unpack. Prune uses its cache, if it has one.
	Unpacking images.Unpacking
}

// Result is what a task did.
type Result struct {
	Failure string
	// Notes are things that the user should know.
	Notes []string
	// Count is of changes, or for Prune of runs.
	Count int
	Bytes int64
	// Images counts those that Prune forgot.
	Images int
	// Conflicts, Left, Kept and Merged are as in transaction.Result.
	Conflicts, Left []transaction.Conflict
	Kept, Merged    []string
	// Protected lists the protected paths that are still held.
	Protected []string
	Files     []FileStat
	Changes   receipt.Changes
	// Prepared is from PrepareMerges.
	Prepared []Merge
	// Commit is the one that a captured box began from, or that a run left HEAD at.
	Commit string
}

// Desk is a task's link to its caller.
type Desk struct {
	// Stream takes a diff, or brings a layer.
	Stream   io.ReadWriter
	Progress func(done, total int)
	Canceled func() bool
}

type clerk struct {
	Task
	Desk
	Result
}

// Do carries a task out.
func Do(task Task, desk Desk) *Result {
	c := &clerk{Task: task, Desk: desk}
	if err := c.do(); err != nil {
		c.Failure = strings.ReplaceAll(err.Error(), "\n", "; ")
	}
	return &c.Result
}

func (c *clerk) do() error {
	switch c.Op {
	case Prune:
		c.Count, c.Bytes = c.Store.Prune(c.MaxAge, store.MaxBytes)
		_ = boxes.Collect(c.Store) // `box ls` tells of a box that cannot be read
		c.pruneImages()
		return nil
	case Unpack:
		return c.unpack()
	case Capture:
		return c.withBox((*boxReader).capture)
	case Compact:
		return c.compact()
	case Collect:
		return boxes.Collect(c.Store)
	}
	if c.Op == Recover || c.Op == Move {
		host, err := c.Store.LockHost()
		if err != nil {
			return err
		}
		defer host.Close()
		if c.recover(); c.Op == Recover {
			return nil
		}
	}
	review := map[Op]func([]change) error{Diff: c.diff, Stat: c.diff, Paths: c.paths, Export: c.export}[c.Op]
	if c.Box != nil {
		return c.review(review)
	}
	if c.Store.IsPending(c.ID) {
		return fmt.Errorf("run %s is in the middle of an apply or undo", c.ID)
	}
	run, err := c.Store.LockRun(c.ID, review == nil)
	if err != nil {
		return err
	}
	defer run.Close()
	if review != nil {
		return c.review(review)
	}
	return map[Op]func() error{Move: c.move, Discard: c.discard, Forget: c.forget, PrepareMerges: c.prepareMerges, PrepareBranch: c.prepareBranch}[c.Op]()
}

// recover needs the host's lock, which shows that no pending run is still at work.
func (c *clerk) recover() {
	for _, id := range c.Store.Pending() {
		done, err := transaction.Recover(c.Store.Run(id))
		if err == nil {
			err = c.conclude(id, nil)
		}
		if err != nil {
			done = fmt.Sprintf("cannot settle the interrupted apply or undo of run %s: %v; nothing is lost, and the next box command tries again", id, err)
		}
		if done != "" {
			c.note("%s", done)
		}
	}
}

func (c *clerk) note(format string, args ...any) {
	c.Notes = append(c.Notes, fmt.Sprintf(format, args...))
}

func (c *clerk) manifest() (*changes.Manifest, error) {
	manifest, err := changes.ReadManifest(c.Store.Run(c.ID))
	if err != nil {
		return nil, store.Damaged(c.ID, err)
	}
	return manifest, nil
}

var errCanceled = errors.New("canceled; nothing was changed")

func (c *clerk) pause() error {
	if c.Canceled() {
		return errCanceled
	}
	return nil
}

package sandbox

import (
	"context"
	"errors"
	"io"
	"path/filepath"

	"box/receipt"
	"box/sandbox/internal/history"
	"box/sandbox/internal/supervisor"
	"box/sandbox/internal/workspace/worker"
)

// ReviewOptions choose what a diff shows.
type ReviewOptions struct {
	// Paths limits it to the changes at or below these, which are absolute or start at the current folder.
	Paths []string
	// Since is the tag of a named box's snapshot, to compare with in place of the host.
	Since string
	// Folded lists folders to leave out, except for their protected paths. It comes from IgnoredTrees.
	Folded []IgnoredTree
	// Session makes the id that of an agent's session, as in LogSession. The diff is then the net change of its runs.
	Session bool
}

// Diff writes a run's changes as a patch that `git apply` takes.
func (h *History) Diff(ctx context.Context, id string, patch io.Writer) error {
	return h.DiffWith(ctx, id, patch, ReviewOptions{})
}

// DiffWith is Diff for a part of the changes.
func (h *History) DiffWith(ctx context.Context, id string, patch io.Writer, options ReviewOptions) error {
	_, err := h.review(ctx, id, worker.Task{Op: worker.Diff}, options, patch)
	return err
}

// FileStat sums up one change.
type FileStat struct {
	Path      string       `json:"path"`
	Kind      receipt.Kind `json:"kind"`
	Protected bool         `json:"protected"`
	Applied   bool         `json:"applied"`
	Binary    bool         `json:"binary"`
	// Added and Removed count lines.
	Added   int `json:"added"`
	Removed int `json:"removed"`
}

// Stat lists all of a run's changes.
func (h *History) Stat(ctx context.Context, id string) ([]FileStat, error) {
	return h.StatWith(ctx, id, ReviewOptions{})
}

// StatWith is Stat for a part of the changes.
func (h *History) StatWith(ctx context.Context, id string, options ReviewOptions) ([]FileStat, error) {
	result, err := h.review(ctx, id, worker.Task{Op: worker.Stat}, options, nil)
	files := make([]FileStat, len(result.Files))
	for i, f := range result.Files {
		files[i] = FileStat{f.Path, f.Kind, f.Protected, f.Applied, f.Binary, f.Added, f.Removed}
	}
	return files, err
}

// Export copies a run's added and modified files into dir, and returns how
// many. It replaces no file.
func (h *History) Export(ctx context.Context, id, dir string) (int, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return 0, err
	}
	result, err := h.review(ctx, id, worker.Task{Op: worker.Export, Dir: dir}, ReviewOptions{}, nil)
	return result.Count, err
}

// reviewed is the result of a review, with the workspace and the chosen paths in it.
type reviewed struct {
	*worker.Result
	workspace string
	paths     []string
	// isOwn is true if the workspace is not the host's.
	isOwn bool
}

// review runs a task that reads a run's or a named box's changes. The result is never nil.
func (h *History) review(ctx context.Context, id string, task worker.Task, options ReviewOptions, output io.Writer) (result reviewed, err error) {
	result.Result = &worker.Result{}
	switch {
	case options.Session && options.Since == "":
		if result.workspace, err = h.planSessionReview(ctx, id, &task); err != nil {
			return result, err
		}
	case h.isBox(id) && !options.Session:
		if err := h.planReview(ctx, id, options.Since, &task); err != nil {
			return result, err
		}
		result.workspace, result.isOwn = task.Plan.WorkspaceInside(), task.Plan.Inside != ""
	case options.Since != "":
		return result, errors.New("only a named box has snapshots; the form is `box diff NAME --since TAG`")
	default:
		record, err := h.find(ctx, id, history.Changed)
		if err != nil {
			return result, err
		}
		task.ID, result.workspace, result.isOwn = record.ID, record.Workspace, record.WorkspaceSource != ""
	}
	relative := history.RelativePaths
	if result.isOwn {
		relative = history.PathsInside
	}
	if result.paths, err = relative(result.workspace, options.Paths); err != nil {
		return result, err
	}
	task.Choice.Paths = result.paths
	for _, folded := range options.Folded {
		task.Choice.Except = append(task.Choice.Except, folded.Path)
	}
	if task.Box != nil {
		// A diff does not pause the box, because its reader may be a pager that waits for the user.
		how := supervisor.Pause
		if task.Op == worker.Diff {
			how = supervisor.Record
		}
		_, hangUp := control(task.Box, how, "")
		defer hangUp()
	}
	result.Result, err = h.perform(ctx, task, output, nil)
	return result, err
}

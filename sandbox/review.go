package sandbox

import (
	"context"
	"io"
	"path/filepath"

	"box/receipt"
	"box/sandbox/internal/clerk"
)

// Diff writes a run's changes as a patch that `git apply` takes.
func (h *History) Diff(ctx context.Context, id string, patch io.Writer) error {
	_, err := h.review(ctx, id, clerk.Task{Op: clerk.Diff}, patch)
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
	result, err := h.review(ctx, id, clerk.Task{Op: clerk.Stat}, nil)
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
	result, err := h.review(ctx, id, clerk.Task{Op: clerk.Export, Dir: dir}, nil)
	return result.Count, err
}

func (h *History) review(ctx context.Context, id string, task clerk.Task, output io.Writer) (result *clerk.Result, err error) {
	result = &clerk.Result{}
	review := func(id string) (err error) {
		task.ID = id
		result, err = h.perform(ctx, task, output, nil)
		return err
	}
	if h.isBox(id) {
		err = h.reviewBox(ctx, id, review)
		return result, err
	}
	record, err := h.find(ctx, id, withChanges)
	if err == nil {
		err = review(record.ID)
	}
	return result, err
}

package sandbox

import (
	"context"
	"fmt"

	"box/policy"
	"box/sandbox/internal/state/store"
	"box/sandbox/internal/workspace/worker"
)

const mergeFile = "git merge-file -q -p " // guard: lines that overlap

// mergeScript merges the three versions of a file in each subfolder. It leaves no result where lines overlap.
const mergeScript = `for folder in *; do
	[ -e "$folder/` + worker.MergeResult + `" ] || (
		cd "$folder"
		if ` + mergeFile + worker.MergeHost + " " + worker.MergeBase + " " + worker.MergeRun + ` >part; then mv part ` + worker.MergeResult + `; fi
	)
done`

// merge has git merge the files that both the host and the run have changed. dir is an empty folder to work in.
func (h *History) merge(ctx context.Context, request *store.Request, move worker.Task, dir string) ([]worker.Merge, error) {
	move.Op, move.Dir = worker.PrepareMerges, dir
	result, err := h.perform(ctx, move, nil, nil)
	if err == nil && len(result.Prepared) > 0 {
		_, _, err = runGit(ctx, &request.Policy, gitJob{script: mergeScript, workspace: dir, changes: policy.Direct})
	}
	if err != nil {
		return nil, fmt.Errorf("cannot merge: %w; nothing was written", err)
	}
	return result.Prepared, nil
}

package sandbox

import (
	"context"
	"fmt"

	"box/policy"
	"box/sandbox/internal/state/store"
	"box/sandbox/internal/workspace/worker"
)

const mergeFile = "git merge-file -q -p " // guard: lines that overlap

// mergeScript leaves a result in each folder whose two sides' lines do not overlap.
const mergeScript = `for folder in *; do
	[ -e "$folder/` + worker.MergeResult + `" ] || (
		cd "$folder"
		if ` + mergeFile + worker.MergeHost + " " + worker.MergeBase + " " + worker.MergeRun + ` >part; then mv part ` + worker.MergeResult + `; fi
	)
done`

// merge has git merge, in an empty folder, the files of a move that both sides have changed.
func (h *History) merge(ctx context.Context, request *store.Request, move worker.Task, dir string) ([]worker.Merge, error) {
	move.Op, move.Dir = worker.PrepareMerges, dir
	result, err := h.perform(ctx, move, nil, nil)
	if err == nil && len(result.Prepared) > 0 {
		_, _, err = h.runGit(ctx, request, gitJob{script: mergeScript, workspace: dir, changes: policy.Direct})
	}
	if err != nil {
		return nil, fmt.Errorf("cannot merge: %w; nothing was written", err)
	}
	return result.Prepared, nil
}

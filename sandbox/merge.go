package sandbox

import (
	"context"
	"fmt"

	"box/policy"
	"box/sandbox/internal/clerk"
	"box/sandbox/internal/store"
)

// mergeScript leaves a result in each folder whose two sides' lines do not overlap.
const mergeScript = `for folder in *; do
	[ -e "$folder/` + clerk.MergeResult + `" ] || (
		cd "$folder"
		if git merge-file -q -p ` + clerk.MergeHost + " " + clerk.MergeBase + " " + clerk.MergeRun + ` >part; then mv part ` + clerk.MergeResult + `; fi
	)
done`

// merge has git merge, in an empty folder, the files of a move that both sides have changed.
func (h *History) merge(ctx context.Context, request *store.Request, move clerk.Task, dir string) ([]clerk.Merge, error) {
	move.Op, move.Dir = clerk.PrepareMerges, dir
	result, err := h.perform(ctx, move, nil, nil)
	if err == nil && len(result.Prepared) > 0 {
		_, _, err = h.runGit(ctx, request, gitJob{script: mergeScript, workspace: dir, changes: policy.Direct})
	}
	if err != nil {
		return nil, fmt.Errorf("cannot merge: %w; nothing was written", err)
	}
	return result.Prepared, nil
}

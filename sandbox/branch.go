package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"box/policy"
	"box/receipt"
	"box/sandbox/internal/plan"
	"box/sandbox/internal/state/store"
	"box/sandbox/internal/workspace/apply"
	"box/sandbox/internal/workspace/git"
	"box/sandbox/internal/workspace/worker"
)

// branchFile, in a run's folder, has the id of the run that last made a branch of it.
const branchFile = "branch"

// unsigned is what branchScript prints if it made a commit that the user would have signed.
const unsigned = "unsigned"

// branchScript uses an index and a work tree of its own, so that it changes only git's objects and the new ref.
const branchScript = `from=$1 name=$2 began=$3 commit=${4:-$3} message=$5
case $name in -* | HEAD) false ;; *) git check-ref-format "refs/heads/$name" ;; esac || { echo "git takes no such name for a branch" >&2; exit 1; }
! git show-ref -q --verify "refs/heads/$name" || { echo "it already exists; choose another name" >&2; exit 1; }
cp -R "$from/` + worker.BranchObjects + `/." "$(git rev-parse --git-path objects)"
if [ -d "$from/` + worker.BranchLFS + `" ]; then
	large=$(git rev-parse --git-common-dir)/lfs/objects
	mkdir -p "$large"
	cp -R "$from/` + worker.BranchLFS + `/." "$large"
fi
GIT_DIR=$(git rev-parse --absolute-git-dir)
export GIT_DIR GIT_INDEX_FILE=/tmp/box-index GIT_WORK_TREE="$from/` + worker.BranchTree + `"
git var GIT_COMMITTER_IDENT >/dev/null 2>&1 || export GIT_AUTHOR_NAME=box GIT_COMMITTER_NAME=box EMAIL=box@localhost
cd "$GIT_WORK_TREE"
git read-tree "${commit:---empty}"
[ ! -s ../` + worker.BranchLeftAlone + ` ] || git merge-base --is-ancestor "$began" "$commit" || git update-index -z --index-info <../` + worker.BranchLeftAlone + `
git update-index -z --force-remove --stdin <../` + worker.BranchRemoved + `
[ -z "$(ls -A)" ] || git add --ignore-removal --pathspec-file-nul --pathspec-from-file=../` + worker.BranchAdded + `
tree=$(git write-tree)
if [ -z "$commit" ] || [ "$tree" != "$(git rev-parse "$commit^{tree}")" ]; then
	commit=$(git commit-tree ${commit:+-p "$commit"} -m "$message" "$tree")
	[ "$(command git config --bool commit.gpgSign)" != true ] || echo ` + unsigned + `
fi
git rev-list --objects --quiet --missing=allow-promisor "$commit" --not --all
git update-ref -m "$message" "refs/heads/$name" "$commit" ""`

// branch makes the branch in a jail, as a new run, and applies that run. So `box undo` can remove the branch.
func (h *History) branch(ctx context.Context, record *store.Record, options MoveOptions) (*Moved, error) {
	request, task, err := h.prepareMove(ctx, record, apply.Choice{}, options)
	if err != nil {
		return nil, err
	}
	made, held, err := h.makeBranch(ctx, record, request, task, options.Branch)
	var moved *Moved
	if err == nil {
		moved, err = h.move(ctx, &store.Record{Receipt: *made}, apply.Choice{Fresh: true}, MoveOptions{})
	}
	if err != nil {
		if made != nil {
			h.forget(ctx, made.ID)
		}
		return nil, fmt.Errorf("cannot make the branch %s: %w", options.Branch, err)
	}
	_ = os.WriteFile(filepath.Join(h.store.Run(record.ID), branchFile), []byte(made.ID), 0o600) // on failure, it can still be undone by its own id
	moved.Branch, moved.Count, moved.Protected = options.Branch, record.Changes.Held, append([]string{}, held...)
	return moved, nil
}

// makeBranch also returns the protected paths that it left out.
func (h *History) makeBranch(ctx context.Context, record *store.Record, request *store.Request, task worker.Task, name string) (*receipt.Receipt, []string, error) {
	project, _ := policy.Discover(request.Workspace) // only the repository is needed
	if task.Repository, task.Workspace = git.Open(project.Repository), request.Workspace; task.Repository == nil {
		return nil, nil, errors.New("the workspace is in no git repository")
	}
	if _, err := os.Lstat(task.Repository.Common + "/" + git.Tables); err == nil {
		return nil, nil, errors.New("the repository keeps its refs in reftable, where box cannot read the run's commits")
	}
	dir, err := os.MkdirTemp("", "box-branch-")
	if err != nil {
		return nil, nil, err
	}
	defer os.RemoveAll(dir)
	task.Op, task.Dir = worker.PrepareBranch, plan.Destination(dir)
	result, err := h.perform(ctx, task, nil, nil)
	if err != nil {
		return nil, nil, err
	}
	message := fmt.Sprintf("What run %s left uncommitted\n\n%.500s", record.ID, strings.ToValidUTF8(strings.Join(record.Command, " "), "?"))
	said, made, err := runGit(ctx, &request.Policy, gitJob{
		script: branchScript, args: []string{task.Dir, name, *cmp.Or(record.GitCommit, new("")), result.Commit, message},
		purpose: []string{"apply", record.ID, "--branch", name}, workspace: request.Workspace, changes: policy.Hold, write: task.Dir,
	})
	if err == nil && strings.Contains(string(said), unsigned) {
		h.notify("the last commit of " + name + " is not signed, since your keys stay outside the jail; check it out and run `git commit --amend --no-edit`")
	}
	return made, result.Protected, err
}

// branchOf returns the id to undo. For a run that was made into a branch and not applied, it is that of the run that made the branch.
func (h *History) branchOf(prefix string) string {
	id, err := h.store.Resolve(prefix)
	if prefix == "" || err != nil {
		return prefix
	}
	branch, err := os.ReadFile(filepath.Join(h.store.Run(id), branchFile))
	if record, loadErr := h.store.Load(id); err != nil || loadErr != nil || record.Changes.Applied > 0 {
		return prefix
	}
	return string(branch)
}

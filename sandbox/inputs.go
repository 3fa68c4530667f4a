package sandbox

import (
	"context"
	"maps"
	"slices"

	"box/policy"
	"box/receipt"
	"box/sandbox/internal/plan"
	"box/sandbox/internal/verdict"
	"box/sandbox/internal/workspace/git"
)

// statusScript prints something if the workspace differs from a commit. With an index of its own, git reads
// every file, whatever the repository's index marks as unchanged. The flags override settings that would hide a change.
const statusScript = `export GIT_INDEX_FILE=/tmp/box-index GIT_WORK_TREE="$1" GIT_NO_REPLACE_OBJECTS=1
git read-tree "$2"
changed=$(git -c core.ignoreStat=false -c core.untrackedCache=false status --porcelain --untracked-files=normal --ignore-submodules=none -- .)
printf %.1s "$changed"`

// treeState is what git said of the workspace before a signed run. It is zero if git was not asked, or failed.
type treeState struct {
	commit  string
	isClean bool
}

// inspectTree asks git, in a jail, and so is only for a signed run.
func (r *run) inspectTree(ctx context.Context) error {
	if r.policy.Sign == "" || !r.command.Signed || r.server != nil || !r.policy.Filesystem.OnHost() {
		return nil
	}
	project, _ := policy.Discover(plan.Destination(r.command.Workspace)) // only the repository is needed
	repository := git.Open(project.Repository)
	commit := repository.Commit()
	if commit == "" {
		return nil
	}
	changed, asked, err := runGit(ctx, r.policy, gitJob{
		script: statusScript, args: []string{repository.Top, commit}, workspace: r.command.Workspace, changes: policy.Discard,
		isBounded: true, signals: r.command.Signals,
	})
	switch {
	case asked.Status == receipt.Canceled:
		return verdict.Interrupted(asked.ExitCode - receipt.ExitSignalBase)
	case err != nil:
		r.warn("git could not tell whether the workspace was clean: " + err.Error())
	default:
		r.tree = treeState{commit, len(changed) == 0}
	}
	return nil
}

// recordInputs completes the receipt of a signed run.
func (r *run) recordInputs() {
	if !r.command.Signed || r.policy == nil || r.policy.Sign == "" {
		return
	}
	inputs := &receipt.Inputs{Policy: map[string]any{}}
	for _, s := range r.policy.Settings() {
		inputs.Policy[s.Key] = s.Value
	}
	inputs.Policy["env.set"] = append([]string{}, slices.Sorted(maps.Keys(r.policy.Env.Set))...) // guard: no variable's value in a signed receipt
	if r.boxPolicy != nil && r.outcome != nil && r.outcome.PolicySHA256 != "" {
		// The supervisor's hash is of the policy in force, without the keys that it leaves to each command.
		expected := *r.policy
		expected.Sign, expected.User = r.boxPolicy.Sign, r.boxPolicy.User
		if expected.SHA256() != r.outcome.PolicySHA256 { // guard: a signed policy is the one in force
			inputs.Policy = nil
		}
	}
	if commit := r.receipt.GitCommit; commit != nil && *commit == r.tree.commit {
		inputs.GitClean = &r.tree.isClean
	}
	r.receipt.Inputs = inputs
}

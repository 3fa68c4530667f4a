package sandbox

import (
	"context"
	"maps"
	"path"
	"slices"
	"strings"

	"box/policy"
	"box/receipt"
	"box/sandbox/internal/workspace/tree"
	"box/sandbox/internal/workspace/worker"
)

// IgnoredTree counts the changes in a folder that git ignores, except those to protected paths.
type IgnoredTree struct {
	Path                     string
	Added, Modified, Deleted int
}

// IgnoredTrees lists the changed folders that git ignores, by the host's rules and not the command's
// own. It leaves out those that options.Paths name or are in. Without git or a host workspace, it finds none.
func (h *History) IgnoredTrees(ctx context.Context, id string, options ReviewOptions) ([]IgnoredTree, error) {
	result, err := h.review(ctx, id, worker.Task{Op: worker.Paths}, options, nil)
	if err != nil || result.isOwn {
		return nil, err
	}
	ignored := ignoredFolders(ctx, result)
	trees := map[string]IgnoredTree{}
	for _, file := range result.Files {
		top := ""
		for dir := path.Dir(file.Path); dir != "."; dir = path.Dir(dir) {
			if ignored[dir] {
				top = dir
			}
		}
		if top == "" || file.Protected || slices.ContainsFunc(result.paths, func(at string) bool { return tree.Below(at, top) }) {
			continue
		}
		t := trees[top]
		t.Path = top
		*map[receipt.Kind]*int{receipt.Added: &t.Added, receipt.Modified: &t.Modified, receipt.Deleted: &t.Deleted}[file.Kind]++
		trees[top] = t
	}
	return slices.SortedFunc(maps.Values(trees), func(a, b IgnoredTree) int { return strings.Compare(a.Path, b.Path) }), nil
}

// ignoredFolders asks git which of the changed folders it ignores. One that has a tracked file does not count.
func ignoredFolders(ctx context.Context, changes reviewed) map[string]bool {
	asked := map[string]bool{}
	for _, file := range changes.Files {
		// Git searches its index for each folder, so the thousands inside node_modules are not asked about.
		dir := path.Dir(file.Path)
		if before, _, found := strings.Cut(dir, "node_modules/"); found {
			dir = before + "node_modules"
		}
		for ; dir != "." && !strings.HasPrefix(dir, "..") && !strings.Contains("/"+dir+"/", "/.git/"); dir = path.Dir(dir) {
			asked["./"+dir+"/\x00"] = true
		}
	}
	project, _ := policy.Discover(changes.workspace) // only the repository is needed
	if len(asked) == 0 || project.Repository == "" {
		return nil
	}
	// If git fails, the folders that it has not answered for are shown in full.
	answers, _, _ := runGit(ctx, policy.Default(), gitJob{
		script: "git check-ignore -z --stdin", workspace: changes.workspace, changes: policy.Discard,
		input: []byte(strings.Join(slices.Sorted(maps.Keys(asked)), "")),
	})
	ignored := map[string]bool{}
	for answer := range strings.SplitSeq(string(answers), "\x00") {
		ignored[path.Clean(answer)] = true
	}
	return ignored
}

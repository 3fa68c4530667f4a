package sandbox

import (
	"os"
	"path/filepath"
	"slices"

	"box/policy"
	"box/sandbox/internal/plan"
	"box/sandbox/internal/workspace/changes"
	"box/sandbox/internal/workspace/git"
)

// ProtectEnvFiles adds a rule for the files named .env, which an agent may load into its own environment on the host.
func ProtectEnvFiles(p *policy.Policy) {
	p.Filesystem.Protect = append(p.Filesystem.Protect, changes.EnvFilesRule)
}

// IsProtected reports whether a command in a workspace could change a path only by `box apply --protected`,
// or not at all because filesystem.protect names it in a grant. Both paths are absolute, with no links.
func IsProtected(p *policy.Policy, workspace, path string) bool {
	project, _ := policy.Discover(workspace) // only the repository is needed
	home := os.Getenv("HOME")
	files, _, _ := p.Filesystem.ExpandGrants() // a run reports a bad one
	pl := &plan.Plan{
		Workspace: workspace, Rules: plan.ResolveRules(files, workspace, home),
		Repository: git.Open(project.Repository), Git: git.UserOf(home, os.Getenv),
	}
	if at, _ := filepath.Rel(workspace, path); filepath.IsLocal(at) {
		protection := changes.NewProtection(pl)
		protection.Learn(at)
		return protection.Covers(at)
	}
	// Git's hooks and settings can be outside the workspace, and still run code on the host.
	triggers := pl.Git.Triggers(workspace)
	places := slices.Concat(triggers.Hooks, triggers.Settings)
	for _, rule := range p.Filesystem.Protect {
		places = append(places, pl.Rules.Outside[rule]...)
	}
	return slices.ContainsFunc(places, func(place string) bool { return plan.Within(path, plan.Destination(place)) })
}

package changes

import (
	"encoding/json"
	"os"
	"path"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"box/policy"
	"box/sandbox/internal/plan"
	"box/sandbox/internal/workspace/git"
	"box/sandbox/internal/workspace/layers"
	"box/sandbox/internal/workspace/tree"
)

const maxGitFile = 1 << 20

// gitTriggers are the entries of a git folder that decide what git runs.
var gitTriggers = []string{"config", "config.worktree", "commondir", "hooks"}

// Protection decides which paths of a workspace are protected. It adds to the policy's names
// what only the files can tell: where the host's links and git settings lead,
// which folders git would use as a git folder, and which changes are harmless.
type Protection struct {
	// Triggers reads git's settings for a work tree.
	Triggers func(top string) git.Triggers

	rules policy.Filesystem
	plan  *plan.Plan
	// aliases maps a path to the protected one that it acts as, such as a link's target to .git/hooks.
	aliases map[string]string
	// envFiles is true under EnvFilesRule. envTargets then has the paths that the host's links of that name lead to.
	envFiles   bool
	envTargets map[string]bool
	// gitFolders holds the folders that git would use as a git folder, whatever their name.
	gitFolders map[string]bool
	// packageKeys has the keys that a hook manager obeys, by the path of a package.json.
	packageKeys map[string][]string
	// hasGitFile reports whether the command's layers have a .git file in a folder. It follows no link.
	hasGitFile func(folder string) bool
}

// NewProtection applies a plan's rules to its workspace.
func NewProtection(pl *plan.Plan) *Protection {
	rules, envFiles := withoutEnvFilesRule(pl.Rules.Filesystem)
	return &Protection{
		Triggers: pl.Git.Triggers, rules: rules, plan: pl, envFiles: envFiles,
		aliases: map[string]string{}, envTargets: map[string]bool{}, gitFolders: map[string]bool{}, packageKeys: map[string][]string{},
	}
}

// Learn reads the host's links and git settings in each folder above a path. Call it before Covers.
func (p *Protection) Learn(at string) {
	for at != "." {
		at = path.Dir(at)
		p.followLinksIn(at)
	}
}

// Covers reports whether a path is protected, whatever is written there.
func (p *Protection) Covers(at string) bool {
	if p.isEnvFile(at) {
		if info, err := os.Stat(filepath.Join(p.plan.Workspace, at)); err != nil || !info.IsDir() {
			return true
		}
	}
	return p.coversAnyType(at)
}

func (p *Protection) coversAnyType(at string) bool {
	if p.rules.Protects(at) || plan.IsHomeDotEntry(p.plan.Homes, at) || p.plan.Hides(at) { // guard: hiding is never applied
		return true
	}
	for place, role := range p.aliases {
		if plan.Within(at, place) && p.rules.Protects(role+strings.TrimPrefix(at, place)) {
			return true
		}
	}
	return false
}

// coversChange is Covers for one change, whose content may make it harmless or dangerous. Either side may be nil.
func (p *Protection) coversChange(at string, old, current *tree.Entry) bool {
	name := strings.ToLower(path.Base(at))
	switch {
	case p.rules.Unprotects(at):
		return false
	// Without its .git file, the workspace would become part of any repository around it, with that one's hooks.
	case p.rules.AddsProtection(at), at == ".git" && old != nil && !old.IsDir(): // guard: a worktree's .git file
		return true
	case p.isEnvFile(at) && (old != nil && !old.IsDir() || current != nil && !current.IsDir()): // guard: an agent's .env
		return true
	case name == ".git" && current != nil && !current.IsDir():
		return !p.linksInside(at, current) // guard: a .git file that leads elsewhere
	case name == "head" && old == nil && p.gitFolders[path.Dir(at)]:
		return p.activatesHostsHooks(path.Dir(at)) // guard: a git folder made in two runs
	case name == "git-rebase-todo" && current != nil:
		todo, err := current.Read(maxGitFile)
		return err != nil || current.Type() != unix.S_IFREG || git.TodoRunsCommands(todo) // guard: a rebase's exec lines
	case !p.coversAnyType(at):
		return changesKeys(p.packageKeys[at], old, current) // guard: a hook manager's keys in package.json
	}
	return p.plan.Hides(at) || !p.harmlessInGit(at, old, current)
}

// changesKeys reports whether a JSON file has new values for some keys.
func changesKeys(keys []string, old, current *tree.Entry) bool {
	if len(keys) == 0 || current == nil {
		return false
	}
	var before, after map[string]any
	_ = json.Unmarshal(git.ReadEntry(old), &before) // what cannot be read sets nothing
	unread := json.Unmarshal(git.ReadEntry(current), &after)
	return unread != nil || slices.ContainsFunc(keys, func(key string) bool { return !reflect.DeepEqual(before[key], after[key]) })
}

// harmlessInGit reports a change of the kind that `git init`, `clone`, `checkout` and `worktree add` make.
func (p *Protection) harmlessInGit(at string, old, current *tree.Entry) bool {
	folder, name, gitFolders := path.Dir(at), path.Base(at), p.gitFolders
	switch {
	case current == nil:
		return false
	case current.IsDir():
		return name == "hooks" && gitFolders[folder] && (old == nil || old.Mode == current.Mode)
	case current.Type() != unix.S_IFREG:
		return false
	case path.Base(folder) == "hooks":
		return gitFolders[path.Dir(folder)] && strings.HasSuffix(name, ".sample")
	}
	after, err := current.Read(maxGitFile)
	if err != nil || !gitFolders[folder] || old != nil && old.Type() != unix.S_IFREG {
		return false
	}
	if name == "commondir" {
		return string(after) == "../..\n" && path.Base(path.Dir(folder)) == "worktrees" && gitFolders[path.Dir(path.Dir(folder))]
	}
	var before []byte
	if old != nil {
		before, err = old.Read(maxGitFile)
	}
	// A new config.worktree joins an existing repository, so it may not have the settings that a new repository may.
	if name == "config.worktree" && before == nil {
		before = []byte{}
	}
	return (name == "config" || name == "config.worktree") && err == nil && git.HarmlessConfig(before, after, p.submoduleTree(folder, after)) // guard: git's settings
}

// submoduleTree returns a submodule's core.worktree, if a checkout there could not reach a protected path; or "".
func (p *Protection) submoduleTree(folder string, config []byte) string {
	top, _, isSubmodule := strings.Cut("/"+folder, "/.git/modules/")
	values := git.ValuesIn(config, "core.worktree")
	if !isSubmodule || len(values) != 1 || filepath.IsAbs(values[0]) || path.Clean(values[0]) != values[0] { // guard: a submodule's work tree
		return ""
	}
	at := path.Join(folder, values[0])
	if !strings.HasPrefix("/"+at, top+"/") || !filepath.IsLocal(at) || at == "." || p.Covers(at) || strings.Contains(strings.ToLower("/"+at+"/"), "/.git/") {
		return ""
	}
	// A link, the host's or the command's, could lead a checkout out of the workspace.
	if spelled := filepath.Join(p.plan.Workspace, at); plan.Destination(spelled) != spelled || !p.hasGitFile(at) {
		return ""
	}
	return values[0]
}

// linksInside reports whether a .git file names a git folder inside the workspace, where its hooks and settings are protected.
func (p *Protection) linksInside(at string, link *tree.Entry) bool {
	content, err := link.Read(maxGitFile)
	target := git.LinkTarget(content)
	if !filepath.IsAbs(target) {
		target = filepath.Join(p.plan.Workspace, path.Dir(at), target)
	}
	relative, _ := filepath.Rel(p.plan.Workspace, target) // both are absolute
	return err == nil && link.Type() == unix.S_IFREG && path.Dir(at) != "." && p.gitFolders[relative]
}

// activatesHostsHooks reports whether a folder that is about to become a git folder
// already holds hooks or settings. One run could plant them, and the next add HEAD.
func (p *Protection) activatesHostsHooks(folder string) bool {
	for _, name := range gitTriggers {
		if _, err := os.Lstat(filepath.Join(p.plan.Workspace, folder, name)); err == nil && path.Base(folder) != ".git" {
			return true
		}
	}
	// The user's core.hooksPath may name a folder in the new work tree. In the workspace's top, that is protected anyway.
	top := filepath.Join(p.plan.Workspace, path.Dir(folder))
	return path.Base(folder) == ".git" && folder != ".git" && slices.ContainsFunc(p.Triggers(top).Hooks, func(hooks string) bool {
		_, err := os.Lstat(hooks)
		return err == nil && plan.Within(hooks, top)
	})
}

// enter finds the git folders and aliases in a folder, before its entries are judged. Either side may be nil.
func (p *Protection) enter(folder string, before *tree.Dir, now layers.Stack) {
	hasHead := before.Get("HEAD") != nil || now.Get("HEAD").Top != nil
	// Git also needs objects and refs to use a folder, but a later run could add those.
	if path.Base(folder) == ".git" || hasHead && !strings.Contains(folder, ".git/logs") && !strings.Contains(folder, ".git/refs") {
		p.gitFolders[folder] = true
		if path.Base(folder) != ".git" && !strings.Contains("/"+folder, "/.git/") {
			for _, name := range gitTriggers {
				p.aliases[tree.Join(folder, name)] = ".git/" + name // guard: a git folder under another name
			}
		}
	}
	if before != nil {
		p.followLinksIn(folder)
	}
	if now.Get(".git").Exists() && folder != "." {
		p.followGitIn(filepath.Join(p.plan.Workspace, folder))
	}
}

// followLinksIn adds aliases for where the protected entries of a host folder lead, by links or by git's settings.
func (p *Protection) followLinksIn(folder string) {
	for _, entry := range policy.ProtectedEntries() {
		at := path.Join(folder, entry)
		spelled := filepath.Join(p.plan.Workspace, at)
		if _, err := os.Lstat(spelled); err == nil && plan.Destination(spelled) != spelled {
			p.alias(spelled, at) // guard: where a protected link leads
		}
	}
	top := filepath.Join(p.plan.Workspace, folder)
	if p.envFiles && !p.rules.Unprotects(path.Join(folder, EnvFile)) {
		if target, inside := strings.CutPrefix(plan.Destination(top+"/"+EnvFile), p.plan.Workspace+"/"); inside {
			p.envTargets[target] = true // guard: where a .env leads
		}
	}
	if _, err := os.Lstat(top + "/.git"); err == nil || folder == "." {
		p.followGitIn(top)
	}
	if r := p.plan.Repository; r != nil && folder == "." && r.Top != top {
		p.followGitIn(r.Top)
	}
}

// followGitIn adds aliases for the hook folders and settings files that git uses in a work tree.
func (p *Protection) followGitIn(top string) {
	triggers := p.Triggers(top)
	for _, hooks := range triggers.Hooks {
		if p.alias(hooks, ".git/hooks"); plan.Destination(hooks) == p.plan.Workspace {
			for _, name := range git.HookNames {
				p.aliases[name] = ".git/hooks"
			}
		}
	}
	for _, file := range triggers.Settings {
		p.alias(file, ".git/config")
	}
	if at, inside := strings.CutPrefix(top+"/package.json", p.plan.Workspace+"/"); inside {
		p.packageKeys[at] = triggers.PackageKeys
	}
}

func (p *Protection) alias(place, role string) {
	if inside, ok := strings.CutPrefix(plan.Destination(place), p.plan.Workspace+"/"); ok {
		p.aliases[inside] = role
	}
}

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

// Protection judges the paths of one workspace. It adds to the policy's names
// what only the files can tell: where the host's links and git settings lead,
// which folders git would take for its own, and which changes are harmless.
type Protection struct {
	rules policy.Filesystem
	plan  *plan.Plan
	// aliases maps a place to the protected path whose part it plays.
	aliases map[string]string
	// gitFolders holds the folders that git would take for its own, whatever their name.
	gitFolders map[string]bool
	// packageKeys has the keys that a hook manager obeys, by the path of a package.json.
	packageKeys map[string][]string
	// hasGitFile reports whether the command's layers have a .git file in a folder, by way of no link.
	hasGitFile func(folder string) bool
}

// NewProtection applies a plan's rules to its workspace.
func NewProtection(pl *plan.Plan) *Protection {
	return &Protection{rules: pl.Rules.Filesystem, plan: pl, aliases: map[string]string{}, gitFolders: map[string]bool{}, packageKeys: map[string][]string{}}
}

// Learn reads the host's links and git settings on the way to a path, for Covers.
func (p *Protection) Learn(at string) {
	for at != "." {
		at = path.Dir(at)
		p.followLinksIn(at)
	}
}

// Covers judges a path by its place alone.
func (p *Protection) Covers(at string) bool {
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

// guards judges a change, of which either side may be nil.
func (p *Protection) guards(at string, old, current *tree.Entry) bool {
	name := strings.ToLower(path.Base(at))
	switch {
	case p.rules.Unprotects(at):
		return false
	// Without its .git file, the workspace would grow into the repository around it.
	case p.rules.AddsProtection(at), at == ".git" && old != nil && !old.IsDir(): // guard: a worktree's .git file
		return true
	case name == ".git" && current != nil && !current.IsDir():
		return !p.linksInside(at, current) // guard: a .git file that leads elsewhere
	case name == "head" && old == nil && p.gitFolders[path.Dir(at)]:
		return p.wakesHostsFiles(path.Dir(at)) // guard: a git folder made in two runs
	case name == "git-rebase-todo" && current != nil:
		todo, err := current.Read(maxGitFile)
		return err != nil || current.Type() != unix.S_IFREG || git.TodoRunsCommands(todo) // guard: a rebase's exec lines
	case !p.Covers(at):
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

// harmlessInGit passes what `git init`, `clone`, `checkout` and `worktree add` write.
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
	// A new config.worktree is read beside settings that are not new.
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

// linksInside reports whether a .git file names a folder that box watches over.
func (p *Protection) linksInside(at string, link *tree.Entry) bool {
	content, err := link.Read(maxGitFile)
	target := git.LinkTarget(content)
	if !filepath.IsAbs(target) {
		target = filepath.Join(p.plan.Workspace, path.Dir(at), target)
	}
	relative, _ := filepath.Rel(p.plan.Workspace, target) // both are absolute
	return err == nil && link.Type() == unix.S_IFREG && path.Dir(at) != "." && p.gitFolders[relative]
}

// wakesHostsFiles reports whether a folder that is about to become a git folder
// already holds hooks or settings. One run could plant them, and the next add HEAD.
func (p *Protection) wakesHostsFiles(folder string) bool {
	for _, name := range []string{"config", "config.worktree", "commondir", "hooks"} {
		if _, err := os.Lstat(filepath.Join(p.plan.Workspace, folder, name)); err == nil && path.Base(folder) != ".git" {
			return true
		}
	}
	// The user's own settings may name a folder of hooks beside it. At the top, that is always protected.
	top := filepath.Join(p.plan.Workspace, path.Dir(folder))
	return path.Base(folder) == ".git" && folder != ".git" && slices.ContainsFunc(p.plan.Git.Triggers(top).Hooks, func(hooks string) bool {
		_, err := os.Lstat(hooks)
		return err == nil && plan.Within(hooks, top)
	})
}

// enter learns from a folder before its entries are judged. Either side may be nil.
func (p *Protection) enter(folder string, before *tree.Dir, now layers.Stack) {
	has := func(name string) bool {
		old, _ := before.Lookup(name) // the scan reports these errors
		current, _ := now.Lookup(name)
		return old != nil || current.Top != nil
	}
	// Git also wants objects and refs, but those could come in a later run.
	if path.Base(folder) == ".git" || has("HEAD") && !strings.Contains(folder, ".git/logs") && !strings.Contains(folder, ".git/refs") {
		p.gitFolders[folder] = true
		if path.Base(folder) != ".git" && !strings.Contains("/"+folder, "/.git/") {
			for _, name := range []string{"config", "config.worktree", "commondir", "hooks"} {
				p.aliases[tree.Join(folder, name)] = ".git/" + name // guard: a git folder under another name
			}
		}
	}
	if before != nil {
		p.followLinksIn(folder)
	}
	if made, _ := now.Lookup(".git"); made.Exists() && folder != "." {
		p.followGitIn(filepath.Join(p.plan.Workspace, folder))
	}
}

// followLinksIn looks at the protected places of one of the host's folders.
func (p *Protection) followLinksIn(folder string) {
	for _, entry := range policy.ProtectedEntries() {
		p.follow(path.Join(folder, entry))
	}
	top := filepath.Join(p.plan.Workspace, folder)
	if _, err := os.Lstat(top + "/.git"); err == nil || folder == "." {
		p.followGitIn(top)
	}
	if r := p.plan.Repository; r != nil && folder == "." && r.Top != top {
		p.followGitIn(r.Top)
	}
}

// followGitIn looks at what git runs in a work tree.
func (p *Protection) followGitIn(top string) {
	triggers := p.plan.Git.Triggers(top)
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

func (p *Protection) follow(at string) {
	spelled := filepath.Join(p.plan.Workspace, at)
	if _, err := os.Lstat(spelled); err == nil && plan.Destination(spelled) != spelled {
		p.alias(spelled, at) // guard: where a protected link leads
	}
}

func (p *Protection) alias(place, role string) {
	if inside, ok := strings.CutPrefix(plan.Destination(place), p.plan.Workspace+"/"); ok {
		p.aliases[inside] = role
	}
}

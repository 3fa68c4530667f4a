package changes

import (
	"os"
	"path"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"box/policy"
	"box/sandbox/internal/git"
	"box/sandbox/internal/tree"
	"box/sandbox/internal/view"
)

const maxGitFile = 1 << 20

// Protection judges the paths of one workspace. It adds to the policy's names
// what only the files can tell: where the host's links and git settings lead,
// which folders git would take for its own, and which changes are harmless.
type Protection struct {
	rules policy.Filesystem
	view  *view.View
	// aliases maps a place to the protected path whose part it plays.
	aliases map[string]string
	// gitFolders holds the folders that git would take for its own, whatever their name.
	gitFolders map[string]bool
}

// NewProtection applies a policy's rules to a view's workspace.
func NewProtection(rules policy.Filesystem, v *view.View) *Protection {
	return &Protection{rules: rules, view: v, aliases: map[string]string{}, gitFolders: map[string]bool{}}
}

// covers judges a path by its place alone.
func (p *Protection) covers(at string) bool {
	if p.rules.Protects(at) || view.IsHomeDotEntry(p.view.Homes, at) || p.view.Hides(at) {
		return true
	}
	for place, role := range p.aliases {
		if view.Within(at, place) && p.rules.Protects(role+strings.TrimPrefix(at, place)) {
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
	case p.rules.AddsProtection(at), at == ".git" && old != nil && !old.IsDir():
		return true
	case name == ".git" && current != nil && !current.IsDir():
		return !p.linksInside(at, current)
	case name == "head" && old == nil && p.gitFolders[path.Dir(at)]:
		return p.wakesHostsFiles(path.Dir(at))
	case name == "git-rebase-todo" && current != nil:
		todo, err := current.Read(maxGitFile)
		return err != nil || current.Type() != unix.S_IFREG || git.TodoRunsCommands(todo)
	case !p.covers(at):
		return false
	}
	return p.view.Hides(at) || !harmlessInGit(at, old, current, p.gitFolders)
}

// harmlessInGit passes what `git init`, `clone`, `checkout` and `worktree add` write.
func harmlessInGit(at string, old, current *tree.Entry, gitFolders map[string]bool) bool {
	folder, name := path.Dir(at), path.Base(at)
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
	return name == "config" && err == nil && git.HarmlessConfig(before, after)
}

// linksInside reports whether a .git file names a folder that box watches over.
func (p *Protection) linksInside(at string, link *tree.Entry) bool {
	content, err := link.Read(maxGitFile)
	target := git.LinkTarget(content)
	if !filepath.IsAbs(target) {
		target = filepath.Join(p.view.Workspace, path.Dir(at), target)
	}
	relative, _ := filepath.Rel(p.view.Workspace, target) // both are absolute
	return err == nil && link.Type() == unix.S_IFREG && path.Dir(at) != "." && p.gitFolders[relative]
}

// wakesHostsFiles reports whether a folder that is about to become a git folder
// already holds hooks or settings. One run could plant them, and the next add HEAD.
func (p *Protection) wakesHostsFiles(folder string) bool {
	for _, name := range []string{"config", "config.worktree", "commondir", "hooks"} {
		if _, err := os.Lstat(filepath.Join(p.view.Workspace, folder, name)); err == nil && path.Base(folder) != ".git" {
			return true
		}
	}
	return false
}

// enter learns from a folder before its entries are judged. Either side may be nil.
func (p *Protection) enter(folder string, before, now *tree.Dir) {
	has := func(name string) bool {
		old, _ := before.Lookup(name) // the scan reports these errors
		current, _ := now.Lookup(name)
		return old != nil || current != nil
	}
	// Git also wants objects and refs, but those could come in a later run.
	if path.Base(folder) == ".git" || has("HEAD") && !strings.Contains(folder, ".git/logs") && !strings.Contains(folder, ".git/refs") {
		p.gitFolders[folder] = true
		if path.Base(folder) != ".git" && !strings.Contains("/"+folder, "/.git/") {
			for _, name := range []string{"config", "config.worktree", "commondir", "hooks"} {
				p.aliases[Join(folder, name)] = ".git/" + name
			}
		}
	}
	if before != nil {
		p.followLinksIn(folder)
	}
}

// followLinksIn looks at the protected places of one of the host's folders.
func (p *Protection) followLinksIn(folder string) {
	for _, entry := range policy.ProtectedEntries() {
		p.follow(path.Join(folder, entry))
	}
	top := filepath.Join(p.view.Workspace, folder)
	entries, _ := os.ReadDir(top + "/.git/hooks") // most folders have none
	for _, entry := range entries {
		if !entry.Type().IsRegular() {
			p.follow(path.Join(folder, ".git/hooks", entry.Name()))
		}
	}
	// Husky and its like keep the hooks among the tracked files.
	for _, hooks := range git.Values(top+"/.git/config", "core.hookspath") {
		p.alias(top, strings.TrimSuffix(hooks, "/_"), ".git/hooks")
	}
	for _, included := range git.Values(top+"/.git/config", "include.path", "includeif.path") {
		p.alias(top+"/.git", included, ".git/config")
	}
}

func (p *Protection) follow(at string) {
	spelled := filepath.Join(p.view.Workspace, at)
	if _, err := os.Lstat(spelled); err == nil && view.Destination(spelled) != spelled {
		p.alias("/", spelled, at)
	}
}

func (p *Protection) alias(from, place, role string) {
	if !filepath.IsAbs(place) {
		place = filepath.Join(from, place)
	}
	if inside, ok := strings.CutPrefix(view.Destination(place), p.view.Workspace+"/"); ok {
		p.aliases[inside] = role
	}
}

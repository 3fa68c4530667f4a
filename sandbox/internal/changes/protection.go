package changes

import (
	"os"
	"path/filepath"
	"strings"

	"box/policy"
	"box/sandbox/internal/view"
)

// Protection judges the paths of one workspace. Where the host has a link in a
// protected place, what the link leads to is protected as well.
type Protection struct {
	rules policy.Filesystem
	view  *view.View
	// targets maps the place that a link leads to, to the link.
	targets map[string]string
}

// NewProtection applies a policy's rules to a view's workspace.
func NewProtection(rules policy.Filesystem, v *view.View) *Protection {
	return &Protection{rules: rules, view: v, targets: map[string]string{}}
}

func (p *Protection) covers(path string) bool {
	if p.rules.Protects(path) || view.IsHomeDotEntry(p.view.Homes, path) {
		return true
	}
	for target, link := range p.targets {
		if view.Within(path, target) && p.rules.Protects(link+strings.TrimPrefix(path, target)) {
			return true
		}
	}
	return false
}

// followLinksIn looks at the protected places of one of the host's folders.
func (p *Protection) followLinksIn(folder string) {
	for _, entry := range policy.ProtectedEntries() {
		p.follow(filepath.Join(folder, entry))
	}
	hooks := filepath.Join(folder, ".git/hooks")
	entries, _ := os.ReadDir(filepath.Join(p.view.Workspace, hooks)) // most folders have none
	for _, entry := range entries {
		if !entry.Type().IsRegular() {
			p.follow(filepath.Join(hooks, entry.Name()))
		}
	}
}

func (p *Protection) follow(path string) {
	spelled := filepath.Join(p.view.Workspace, path)
	if _, err := os.Lstat(spelled); err != nil {
		return
	}
	if target := view.Destination(spelled); target != spelled && view.Within(target, p.view.Workspace) {
		p.targets[strings.TrimPrefix(target, p.view.Workspace+"/")] = path
	}
}

package agent

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"box/policy"
	"box/sandbox"
)

// Place is the workspace and the policy under which an agent works.
type Place struct {
	Workspace string
	Policy    *policy.Policy
	// PolicyFile is "" for the defaults.
	PolicyFile string
}

// destination resolves the links in a path, even one whose target does not exist yet.
func destination(path string) string {
	const maxLinks = 40
	for range maxLinks {
		if resolved, err := filepath.EvalSymlinks(path); err == nil {
			return resolved
		}
		dir, name := filepath.Split(strings.TrimRight(path, "/"))
		if dir == "" {
			break
		}
		dir = destination(dir)
		target, err := os.Readlink(filepath.Join(dir, name))
		if err != nil {
			return filepath.Join(dir, name)
		}
		if path = target; !filepath.IsAbs(target) {
			path = dir + "/" + target
		}
	}
	return path
}

// below returns a path relative to dir, and whether it is dir or inside it.
func below(dir, path string) (string, bool) {
	at, err := filepath.Rel(dir, path)
	return at, err == nil && filepath.IsLocal(at)
}

// At makes the workspace the Claude Code worktree that dir is in, if there is one. Those are
// below .claude, so from the project's top every change in them would count as protected.
func (p Place) At(dir string) Place {
	p.Workspace = destination(p.Workspace)
	if at, inside := below(p.Workspace+"/.claude/worktrees", destination(dir)); inside && at != "." {
		name, _, _ := strings.Cut(at, "/")
		p.Workspace += "/.claude/worktrees/" + name
	}
	return p
}

// Has reports whether a folder is in the workspace.
func (p Place) Has(dir string) bool {
	_, inside := below(p.Workspace, destination(dir))
	return inside
}

// ProtectBox keeps commands from replacing box itself, if it is in the workspace.
func (p Place) ProtectBox() {
	self, _ := os.Executable()
	onPath, _ := ownPath()
	for _, path := range []string{self, filepath.Join(destination(filepath.Dir(onPath)), filepath.Base(onPath))} {
		if at, inside := below(p.Workspace, path); inside {
			p.Policy.Filesystem.Protect = append(p.Policy.Filesystem.Protect, "/"+policy.EscapeGlob(at))
		}
	}
}

// isNote is true for the plans and memories that agents keep beside their settings.
func isNote(path string) bool {
	return slices.ContainsFunc(agents, func(a *Agent) bool {
		at, inside := below(destination(a.userFolder()), path)
		top, _, _ := strings.Cut(at, "/")
		return inside && strings.HasSuffix(at, ".md") && slices.Contains([]string{"plans", "projects", "tmp", "memories"}, top)
	})
}

// closedToTools lists the paths that install box, hold its binary or state, or decide what it allows.
func (p Place) closedToTools() []string {
	state, cache, _ := sandbox.OwnFolders()
	self, _ := os.Executable()
	kept := []string{state, cache, self, p.PolicyFile, policy.UserFile(), filepath.Dir(policy.UserFile()), os.Getenv("HOME") + "/.claude.json", os.Getenv("HOME") + "/.env"}
	for _, a := range agents {
		kept = append(kept, a.userFolder(), a.SettingsFile(""), a.SettingsFile(p.Workspace))
	}
	entries := append(policy.ProtectedEntries(), ".claude/settings.json")
	// A .env that is a folder, or may become one, is a virtualenv.
	_, absent := os.Lstat(p.Workspace + "/.env")
	if info, err := os.Stat(p.Workspace + "/.env"); absent == nil && (err != nil || !info.IsDir()) {
		entries = append(entries, ".env")
	}
	for _, entry := range entries {
		if !p.Policy.Filesystem.Unprotects(entry) {
			kept = append(kept, filepath.Join(p.Workspace, entry))
		}
	}
	return slices.DeleteFunc(kept, func(path string) bool { return !filepath.IsAbs(path) })
}

// guard refuses a write to a protected path by one of the agent's file tools, which run outside the jail.
func (p Place) guard(spelled, dir string) error {
	all, err := targets(spelled, dir)
	for _, target := range all {
		if !isNote(target) && p.At(filepath.Dir(target)).isClosed(target) { // guard: file tools
			return fmt.Errorf("%.200s is protected, because it can run code outside the sandbox or widen it; ask the user to make this change", spelled)
		}
	}
	return err
}

// isClosed reports whether a resolved path is closed to the file tools.
func (p Place) isClosed(target string) bool {
	_, inside := below(p.Workspace, target)
	if sandbox.IsProtected(p.Policy, p.Workspace, target) || !inside && (policy.Filesystem{}).Protects(target) {
		return true
	}
	// Gemini CLI looks for a .env in every folder above its own, and in home.
	if !inside && strings.EqualFold(filepath.Base(target), ".env") { // guard: a .env outside the workspace
		return true
	}
	// A .git file would lead git to another folder's hooks.
	if strings.EqualFold(filepath.Base(target), ".git") {
		return true
	}
	info, _ := os.Stat(target)
	return slices.ContainsFunc(p.closedToTools(), func(kept string) bool {
		_, isBelow := below(destination(kept), target)
		other, _ := os.Stat(kept)
		return isBelow || os.SameFile(info, other) // guard: file tools, by a hard link
	})
}

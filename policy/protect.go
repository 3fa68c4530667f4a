package policy

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

// protectedNames are files and folders that can make the host run code, or widen the next
// jail. They are protected at any depth in the workspace.
var protectedNames = []string{
	FileName, ".mcp.json", ".envrc",
	// Coding agents.
	".claude", ".codex", ".gemini", ".cursor",
	// Editors.
	".vscode", ".idea", ".zed", ".devcontainer", ".exrc", ".nvim.lua", ".dir-locals.el",
}

// protectedInGit are the entries of a git folder that name programs to run, or
// another folder to take them from.
var protectedInGit = []string{"hooks", "config", "config.worktree", "commondir"}

// ProtectedEntries lists the built-in protected paths that one folder can hold,
// relative to it.
func ProtectedEntries() []string {
	entries := slices.Clone(protectedNames)
	for _, name := range protectedInGit {
		entries = append(entries, ".git/"+name)
	}
	return entries
}

// Protects reports whether a path, relative to the workspace, is protected:
// whether writing it could make the host run code or widen the next jail.
func (f Filesystem) Protects(path string) bool {
	if f.Unprotects(path) {
		return false
	}
	// Some filesystems ignore case, so .GIT/Config must count too.
	var room [16]string
	parts := slices.AppendSeq(room[:0], strings.SplitSeq(strings.ToLower(path), "/")) // guard: any letter case
	for i, part := range parts {
		if slices.Contains(protectedNames, part) || part == ".git" && protectedBelowGit(parts[i+1:]) { // guard: protected names; git's hooks
			return true
		}
	}
	return f.AddsProtection(path)
}

// AddsProtection reports whether filesystem.protect matches a path.
func (f Filesystem) AddsProtection(path string) bool { return matchesAny(f.Protect, path) }

// Unprotects reports whether filesystem.unprotect matches a path.
func (f Filesystem) Unprotects(path string) bool { return matchesAny(f.Unprotect, path) }

// Hides reports whether filesystem.hide matches a path.
func (f Filesystem) Hides(path string) bool { return matchesAny(f.Hide, path) }

func protectedBelowGit(parts []string) bool {
	if len(parts) == 0 {
		return false
	}
	if parts[0] != "modules" && parts[0] != "worktrees" {
		return slices.Contains(protectedInGit, parts[0])
	}
	// These hold whole git folders, under names that may have slashes.
	return slices.ContainsFunc(parts[min(2, len(parts)):], func(part string) bool { return slices.Contains(protectedInGit, part) })
}

// matchesAny follows .gitignore: a glob without a slash matches at any depth,
// and a match on a folder covers all that is in it.
func matchesAny(globs []string, path string) bool {
	return slices.ContainsFunc(globs, func(glob string) bool {
		glob = strings.TrimSuffix(glob, "/")
		if !strings.Contains(glob, "/") {
			glob = "**/" + glob
		} else {
			glob = strings.TrimPrefix(filepath.Clean(glob), "/")
		}
		return doublestar.MatchUnvalidated(glob, path) || doublestar.MatchUnvalidated(glob+"/**", path)
	})
}

package plan

import (
	"os"
	"path/filepath"
	"slices"

	"box/policy"
)

// protectUserPolicy keeps the command from writing the user's own policy, which would widen every later jail.
func (pl *planner) protectUserPolicy() {
	// The usual place counts even if the variable names another, since the next shell may lack the variable.
	for _, base := range slices.Compact([]string{pl.caller.Getenv("XDG_CONFIG_HOME"), pl.callersHome + "/.config"}) { // guard: the user's policy, from an image
		if filepath.IsAbs(base) {
			pl.protectFile(filepath.Join(base, "box", policy.FileName))
		}
	}
}

// protectFile protects a file that need not exist, its folder, and each link on the way to it.
func (pl *planner) protectFile(file string) {
	target, links, _ := resolve(file)
	paths := []string{target, Destination(filepath.Dir(file))}
	for _, link := range links {
		paths = append(paths, link.Path) // guard: a link to the user's policy
	}
	if !slices.ContainsFunc(paths, pl.mayBeWritten) {
		return
	}
	if !exists(target) {
		// Only what exists can be mounted, and an empty file would be a policy. So the folder is protected in its place.
		folder := filepath.Dir(target)
		if kind := pl.draft().cover(folder).Kind; kind == Writable || kind == Workspace && pl.policy.Filesystem.Changes != policy.Discard {
			_ = os.MkdirAll(folder, 0o700) // on failure, the nearest folder above it is protected
		}
		paths = append(paths, folder)
	}
	draft := pl.draft()
	for _, path := range slices.Compact(slices.Sorted(slices.Values(paths))) {
		switch draft.cover(path).Kind {
		case Workspace:
			pl.holdChangesTo(path) // guard: the user's policy in a workspace
		case Writable:
			// A workspace that is the policy's folder can stay writable around the file.
			if path != pl.Workspace || !exists(filepath.Join(path, policy.FileName)) {
				pl.freeze(path)
			}
		}
	}
	// Renaming a folder above would free the path for another file.
	pl.pin(slices.DeleteFunc(paths, func(path string) bool { return !exists(path) })) // guard: the folders above the user's policy
}

// mayBeWritten is a quick test that most runs fail, and so are spared the rest.
func (pl *planner) mayBeWritten(path string) bool {
	return slices.ContainsFunc(pl.wanted, func(m Mount) bool {
		return (m.Kind == Writable || m.Kind == Workspace && m.Source == "") && Within(path, m.Path)
	})
}

// freeze makes a path read-only, or else the nearest folder above it that exists.
func (pl *planner) freeze(path string) {
	for !exists(path) {
		path = filepath.Dir(path)
	}
	if slices.ContainsFunc(pl.policy.Filesystem.Write, func(grant string) bool { return Destination(grant) == path }) || path == pl.Workspace {
		if warning := path + " is read-only in the jail, to protect your own policy"; !slices.Contains(pl.Warnings, warning) {
			pl.Warnings = append(pl.Warnings, warning)
		}
	}
	pl.wanted = slices.DeleteFunc(pl.wanted, func(m Mount) bool { return m.Kind == Writable && m.Path == path })
	pl.wanted = append(pl.wanted, Mount{Kind: ReadOnly, Path: path, Callers: true, Required: true, rank: rankProtected})
}

// holdChangesTo makes a path in the workspace's overlay a protected one, whatever filesystem.unprotect says.
func (pl *planner) holdChangesTo(path string) {
	at := pl.relative(path)
	if at == "." || !filepath.IsLocal(at) {
		return
	}
	pl.Rules.Protect = append(pl.Rules.Protect, anchoredGlob(at, ""))
	pl.Rules.Unprotect = slices.DeleteFunc(pl.Rules.Unprotect, func(rule string) bool {
		matches := policy.Filesystem{Unprotect: []string{rule}}.Unprotects(at) // guard: unprotect and the user's policy
		if matches {
			pl.Warnings = append(pl.Warnings, "filesystem.unprotect's "+rule+" was left out, because it covers your own policy")
		}
		return matches
	})
}

package view

import (
	"path/filepath"
	"slices"
)

// Lacks reports whether box leaves a host path out, as against the command having deleted it.
func (v *View) Lacks(path string) bool {
	target := Destination(path)
	return !IsKernelPath(target) && !v.LeavesToImage(target) && (!v.Shows(path) || !v.Shows(target) || v.isHidden(target))
}

// HasPlace reports whether box itself puts something at a path: a mount, or a folder that leads to one.
func (v *View) HasPlace(path string) bool {
	return slices.ContainsFunc(v.Mounts, func(m Mount) bool { return m.Kind != Hidden && Within(m.Path, path) })
}

func (v *View) isHidden(path string) bool {
	at := v.relative(path)
	return filepath.IsLocal(at) && v.Hides(at)
}

// Hint says what would open a path to --read or --write, or "" if nothing can.
func (v *View) Hint(flag, path string) string {
	target := Destination(path)
	switch {
	case target == "/" || slices.ContainsFunc(v.Secret, func(secret string) bool { return Within(target, secret) }):
		return ""
	case v.isHidden(target):
		return "filesystem.hide without it"
	case Within(target, v.Workspace) && flag == "--write":
		return "filesystem.unprotect"
	case Within(path, v.Workspace):
		// A reviewer must see where the repository's own link leads.
		return flag + " " + target
	}
	return flag + " " + path
}

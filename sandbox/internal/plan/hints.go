package plan

import (
	"path/filepath"
	"slices"
)

// Lacks reports whether box leaves a host path out of the jail. It is false for one that the command deleted.
func (pl *Plan) Lacks(path string) bool {
	target := Destination(path)
	return !IsKernelPath(target) && !pl.LeavesToImage(target) && (!pl.Shows(path) || !pl.Shows(target) || pl.isHidden(target))
}

// HasPlace reports whether box itself puts something at a path: a mount, or a folder that leads to one.
func (pl *Plan) HasPlace(path string) bool {
	return slices.ContainsFunc(pl.Mounts, func(m Mount) bool { return m.Kind != Hidden && Within(m.Path, path) })
}

func (pl *Plan) isHidden(path string) bool {
	at := pl.relative(path)
	return filepath.IsLocal(at) && pl.Hides(at)
}

// Hint returns the flag or policy change that would open a path for flag, --read or --write; or "" if nothing can.
func (pl *Plan) Hint(flag, path string) string {
	target := Destination(path)
	switch {
	case target == "/" || slices.ContainsFunc(pl.Secret, func(secret string) bool { return Within(target, secret) }):
		return ""
	case pl.isHidden(target):
		return "filesystem.hide without it"
	case Within(target, pl.Workspace) && flag == "--write":
		return "filesystem.unprotect"
	case Within(path, pl.Workspace):
		// The hint names the link's target, so that whoever grants it sees where the repository's link leads.
		return flag + " " + target
	}
	return flag + " " + path
}

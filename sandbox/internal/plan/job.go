package plan

import "slices"

// IsOwn reports whether what a command writes below a mount is for its jail alone, and no cache.
func (m Mount) IsOwn() bool { return m.Kind == Workspace || m.Kind == Private || m.Kind == Image }

// MountAt returns the innermost mount at or above a path of the jail, or the zero Mount.
func (pl *Plan) MountAt(path string) Mount {
	for _, m := range slices.Backward(pl.Mounts) {
		if Within(path, m.Path) {
			return m
		}
	}
	return Mount{}
}

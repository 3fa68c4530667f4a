package plan

import "slices"

// KeptCaches lists the caches whose additions can be kept for the workspace's next runs: those that the jail
// has copy-on-write, and those that the host lacks and a tool would make in a private folder. None is inside another.
func (pl *Plan) KeptCaches() (kept []string) {
	for _, path := range slices.Sorted(slices.Values(pl.Caches)) {
		if slices.ContainsFunc(kept, func(above string) bool { return Within(path, above) }) {
			continue
		}
		holdsMount := func(m Mount) bool { return m.Path != path && Within(m.Path, path) }
		if m := pl.cover(path); m.Kind == Cache && m.Path == path || m.Kind == Private && !slices.ContainsFunc(pl.Mounts, holdsMount) {
			kept = append(kept, path)
		}
	}
	return kept
}

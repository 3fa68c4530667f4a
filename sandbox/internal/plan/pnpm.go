package plan

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// pinPnpmStore names the store that pnpm takes on the host. No hard link crosses the jail's mounts, so pnpm would pick
// another, and then refuse a node_modules that was made on the other side.
func (pl *planner) pinPnpmStore(folder string) {
	config := cmp.Or(pl.caller.Getenv("XDG_CONFIG_HOME"), pl.SpelledHome+"/.config") + "/pnpm"
	// The variable would override a store that these choose.
	settings := []string{pl.Workspace + "/pnpm-workspace.yaml", pl.Workspace + "/.npmrc", config + "/config.yaml", config + "/rc", pl.SpelledHome + "/.npmrc"}
	if slices.ContainsFunc(settings, func(file string) bool {
		text := readSmall(file)
		return strings.Contains(text, "storeDir") || strings.Contains(text, "store-dir")
	}) {
		return
	}
	store := folder + "/store"
	if chosen := pl.caller.Getenv(pnpmStoreVariable); filepath.IsAbs(chosen) {
		store = filepath.Clean(chosen)
	} else if device := deviceOf(pl.Workspace); deviceOf(folder) != device {
		// On another filesystem, pnpm takes the topmost folder that it can write.
		store = pl.Workspace + "/node_modules/.pnpm-store"
		for dir := pl.Workspace; dir != "/" && deviceOf(filepath.Dir(dir)) == device; {
			if dir = filepath.Dir(dir); unix.Access(dir, unix.W_OK) == nil {
				store = filepath.Join(dir, ".pnpm-store")
			}
		}
	}
	if !pl.inWorkspace(store) {
		pl.Caches = append(pl.Caches, pl.addToolchain(toolchain{variable: pnpmStoreVariable, cache: "."}, store))
	}
}

const pnpmStoreVariable = "pnpm_config_store_dir"

// deviceOf returns the filesystem that has a path, or would have it.
func deviceOf(path string) uint64 {
	var stat unix.Stat_t
	for unix.Stat(path, &stat) != nil && path != "/" {
		path = filepath.Dir(path)
	}
	return stat.Dev
}

package rootfs

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/plan"
	"box/sandbox/internal/workspace/tree"
)

// cache returns a writable view of a cache folder. Each overlay costs start-up time, so one
// covers all of home, and only the caches are bound from it into the jail.
func (r *Root) cache(m plan.Mount) (int, error) {
	tops := []string{m.Path}
	// Frozen and kept layers lie in home, and the kernel refuses a layer inside another.
	if !r.isStacked() && len(r.options.Kept[m.Slot()]) == 0 && plan.Within(m.Path, r.plan.Home) && sameFilesystem(m.Path, r.plan.Home) {
		tops = []string{r.plan.Home, m.Path}
	}
	for _, top := range tops {
		whole := plan.Mount{Kind: plan.Cache, Path: top, Callers: m.Callers}
		if _, tried := r.cacheOverlays[top]; !tried {
			r.cacheOverlays[top] = r.cacheOverlay(whole)
		}
		if merged := r.cacheOverlays[top]; merged != "" {
			r.cacheLayers[m.Path] = Layer{Host: top, Upper: r.newLayer(whole).Upper}
			return clone(merged+strings.TrimPrefix(m.Path, top), writable)
		}
	}
	// Read-only protects the host's cache as well as an overlay would.
	r.Warnings = append(r.Warnings, "the cache "+m.Path+" is read-only, because no overlay can be mounted on it")
	return r.hostTree(m, readOnly)
}

// cacheOverlay returns "" if the folder cannot have one.
func (r *Root) cacheOverlay(m plan.Mount) string {
	layer := r.newLayer(m)
	if r.makeUpper(m.Path, layer.Upper) != nil {
		return ""
	}
	// Kept files only fill in what the host lacks. Above it, an old index would hide what the host has fetched since.
	layer.Below = r.options.Kept[m.Slot()]
	merged, _ := r.overlay(layer, &m)
	return merged
}

func sameFilesystem(a, b string) bool {
	var first, second unix.Stat_t
	return unix.Stat(a, &first) == nil && unix.Stat(b, &second) == nil && first.Dev == second.Dev
}

// mountKeptCaches shows the kept caches that the host has no folder for.
func (r *Root) mountKeptCaches() {
	if len(r.options.Kept) == 0 {
		return
	}
	for _, path := range r.plan.KeptCaches() {
		m := plan.Mount{Kind: plan.Cache, Path: path, Create: true}
		if kept := r.options.Kept[m.Slot()]; len(kept) > 0 && !r.plan.Shows(path) {
			if err := r.mountKept(m, kept); err != nil {
				r.Warnings = append(r.Warnings, fmt.Sprintf("the cache %s starts empty: %v", path, err))
			}
		}
	}
}

func (r *Root) mountKept(m plan.Mount, kept []string) error {
	layer := r.newLayer(m)
	layer.Below = kept
	if err := r.makeOwnFolder(unix.AT_FDCWD, layer.Upper, 0o755); err != nil {
		return err
	}
	merged, err := r.overlay(layer, nil)
	if err != nil {
		return err
	}
	source, err := clone(merged, writable)
	if err == nil {
		err = r.attach(source, m)
	}
	if err == nil {
		r.cacheLayers[m.Path] = layer
	}
	return err
}

// TakeCaches moves what the command added to each cache into a new folder, once the jail has ended.
// It makes no folder if nothing was added.
func (r *Root) TakeCaches(folder string) (found bool, err error) {
	for _, path := range r.plan.KeptCaches() {
		layer, isOverlay := r.cacheLayers[path]
		for _, private := range slices.Backward(r.Private) {
			if !isOverlay && layer.Upper == "" && plan.Within(path, private.Host) {
				layer = private
			}
		}
		if layer.Upper == "" || layer.Upper == r.options.Tmp || !isOverlay && r.plan.Shows(path) {
			continue
		}
		taken, takeErr := take(layer.Upper+strings.TrimPrefix(path, layer.Host), folder, plan.Mount{Kind: plan.Cache, Path: path}.Slot())
		found, err = found || taken, errors.Join(err, takeErr)
	}
	return found, err
}

// take moves a folder into another, unless it is empty. The command may have put a link anywhere on the way to it.
func take(from, to, name string) (bool, error) {
	parent, _ := tree.NewCursor(filepath.Dir(from)) // guard: no link leads to a kept cache
	defer parent.Close()
	added := parent.Get(filepath.Base(from))
	inside, _ := added.Enter()
	defer inside.Close()
	if inside == nil || len(inside.Entries()) == 0 {
		return false, nil
	}
	if err := os.MkdirAll(to, 0o700); err != nil {
		return false, err
	}
	return true, unix.Renameat(added.Parent.Fd(), added.Name, unix.AT_FDCWD, filepath.Join(to, name))
}

package rootfs

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/view"
)

// cache cuts the caches in home out of one overlay of all of it, since each
// overlay costs start-up time. The rest of that overlay never enters the jail.
func (r *Root) cache(m view.Mount) (int, error) {
	tops := []string{m.Path}
	if view.Within(m.Path, r.view.Home) && sameFilesystem(m.Path, r.view.Home) {
		tops = []string{r.view.Home, m.Path}
	}
	for _, top := range tops {
		if _, tried := r.cacheOverlays[top]; !tried {
			r.cacheOverlays[top] = r.cacheOverlay(view.Mount{Kind: view.Cache, Path: top, Callers: m.Callers})
		}
		if merged := r.cacheOverlays[top]; merged != "" {
			return clone(merged+strings.TrimPrefix(m.Path, top), writable)
		}
	}
	// This keeps the host's copy just as safe.
	r.Warnings = append(r.Warnings, "the cache "+m.Path+" is read-only, because no overlay can be mounted on it")
	return r.hostTree(m, readOnly)
}

// cacheOverlay returns "" if the folder cannot have one.
func (r *Root) cacheOverlay(m view.Mount) string {
	upper := r.next("cache")
	if r.makeUpper(m.Path, upper) != nil {
		return ""
	}
	merged, _ := r.overlay(m, upper)
	return merged
}

func sameFilesystem(a, b string) bool {
	var first, second unix.Stat_t
	return unix.Stat(a, &first) == nil && unix.Stat(b, &second) == nil && first.Dev == second.Dev
}

// makeUpper copies a host folder's mode and times, which the overlay will show.
func (r *Root) makeUpper(lower, name string) error {
	var stat unix.Stat_t
	if err := unix.Stat(lower, &stat); err != nil {
		return err
	}
	upper := filepath.Join(r.options.Folder, name)
	if err := r.makeOwnFolder(unix.AT_FDCWD, upper, stat.Mode&0o7777); err != nil && !errors.Is(err, unix.EEXIST) {
		return fmt.Errorf("create %s: %w", upper, err)
	}
	return unix.UtimesNano(upper, []unix.Timespec{stat.Atim, stat.Mtim})
}

// overlay mounts the host's folder with upper, a name in Options.Folder, over
// it, and returns the mount's place on the stage.
func (r *Root) overlay(m view.Mount, upper string) (string, error) {
	layer, work := r.next(Stage+"/layer"), r.next("work")
	if err := errors.Join(os.Mkdir(layer, 0o755), os.Mkdir(filepath.Join(r.options.Folder, work), 0o700)); err != nil {
		return "", err
	}
	// Without these attributes the mount works, and replacing a folder fails later.
	if err := unix.Setxattr(filepath.Join(r.options.Folder, work), "user.box", nil, 0); err != nil {
		return "", fmt.Errorf("set an extended attribute: %w", err)
	}
	lower, err := r.hostTree(m, readOnly)
	if err != nil {
		return "", err
	}
	defer unix.Close(lower)
	if err := unix.MoveMount(lower, "", unix.AT_FDCWD, layer, unix.MOVE_MOUNT_F_EMPTY_PATH); err != nil {
		return "", fmt.Errorf("mount the lower layer: %w", err)
	}
	folder, err := os.Open(r.options.Folder)
	if err != nil {
		return "", err
	}
	defer folder.Close()
	// No path of the user's enters the options, where commas and colons have a
	// meaning. Without volatile, unmounting would sync the whole disk.
	options := fmt.Sprintf("lowerdir=%s,upperdir=/proc/self/fd/%d/%s,workdir=/proc/self/fd/%[2]d/%[4]s,userxattr,volatile,index=off",
		layer, folder.Fd(), upper, work)
	if err := unix.Mount("box", layer, "overlay", 0, options); err != nil {
		return "", fmt.Errorf("mount an overlay: %w", err)
	}
	return layer, nil
}

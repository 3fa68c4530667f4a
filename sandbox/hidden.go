package sandbox

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"box/sandbox/internal/plan"
)

// maxHidden bounds the files that are hidden anew for each job.
const maxHidden = 4096

// shownNames returns each path at which a plan would show one of some host files, now or once it is made.
func shownNames(pl *plan.Plan, files []string) (names []string, err error) {
	var linked []fs.FileInfo
	for _, file := range files {
		name := plan.Destination(file)
		info, err := os.Stat(file)
		if err == nil && !info.Mode().IsRegular() && info.Mode()&(fs.ModeNamedPipe|fs.ModeSocket) == 0 {
			continue
		}
		// A descriptor's file may have lost its name, and have another.
		named, _ := os.Lstat(name)
		if err == nil && (linkCount(info) > 1 || info.Mode().IsRegular() && linkCount(info) == 1 && !os.SameFile(info, named)) {
			linked = append(linked, info)
		}
		if folder, _ := os.Stat(filepath.Dir(name)); pl.Shows(name) && folder != nil && folder.IsDir() {
			names = append(names, name)
		}
	}
	names = append(names, findLinks(pl, linked)...) // guard: a hard link to a hidden file
	if names = slices.Compact(slices.Sorted(slices.Values(names))); len(names) > maxHidden {
		return nil, fmt.Errorf("jobs would see more than %d files like %s, too many to hide; keep them outside the workspace and the grants", maxHidden, names[0])
	}
	for _, name := range names {
		if pl.MountAt(name).Kind != plan.Workspace { // guard: a file to come in a grant
			err = errors.Join(err, reserve(name))
		}
	}
	return names, err
}

func linkCount(info fs.FileInfo) int { return int(info.Sys().(*syscall.Stat_t).Nlink) }

// findLinks searches the caller's files in a plan, but for caches.
func findLinks(pl *plan.Plan, files []fs.FileInfo) (names []string) {
	for _, m := range pl.Mounts {
		if len(files) == 0 || !m.Callers || m.Kind == plan.Cache || !pl.Shows(m.Path) {
			continue
		}
		_ = filepath.WalkDir(m.Path, func(path string, entry fs.DirEntry, err error) error {
			if err != nil || pl.MountAt(path).Path != m.Path || !pl.Shows(path) {
				if entry != nil && entry.IsDir() {
					return fs.SkipDir
				}
			} else if info, _ := entry.Info(); slices.ContainsFunc(files, func(file fs.FileInfo) bool { return os.SameFile(file, info) }) {
				names = append(names, path)
			}
			return nil
		})
	}
	return names
}

// reserve makes an empty file if there is none, since a mount can hide only what exists.
func reserve(name string) error {
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err == nil {
		return file.Close()
	}
	// Where this caller cannot write, it makes no such file later.
	if errors.Is(err, fs.ErrExist) || errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.EROFS) {
		return nil
	}
	return fmt.Errorf("hide a file from the jobs: %w", err)
}

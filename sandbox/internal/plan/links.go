package plan

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// maxLinks is the kernel's own bound on links in one path.
const maxLinks = 40

// resolve is filepath.EvalSymlinks that also returns the links that it passed.
// When a part is missing, the result is still where the path would lead.
func resolve(path string) (target string, links []Mount, err error) {
	// Most paths have no link, which one call can tell.
	if filepath.IsAbs(path) && filepath.Clean(path) == path {
		fd, err := unix.Openat2(unix.AT_FDCWD, path, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
		if err == nil {
			return path, nil, unix.Close(fd)
		} else if errors.Is(err, unix.ENOENT) {
			return path, nil, &fs.PathError{Op: "lstat", Path: path, Err: err}
		}
	}
	target = "/"
	for rest := path; rest != ""; {
		var part string
		part, rest, _ = strings.Cut(rest, "/")
		next := filepath.Join(target, part)
		if next == target {
			continue
		}
		info, err := os.Lstat(next)
		if err != nil {
			return filepath.Join(next, rest), links, err
		}
		if info.Mode()&fs.ModeSymlink == 0 {
			target = next
			continue
		}
		text, err := os.Readlink(next)
		if err != nil {
			return next, links, err
		}
		if len(links) == maxLinks {
			return next, nil, &fs.PathError{Op: "resolve", Path: path, Err: syscall.ELOOP}
		}
		links = append(links, Mount{Kind: Link, Path: next, Text: text, rank: rankToolchain})
		if filepath.IsAbs(text) {
			target = "/"
		}
		rest = text + "/" + rest
	}
	return target, links, nil
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func isDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

func isProgram(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0
}

// Destination returns where a path leads, even if nothing is there yet.
func Destination(path string) string {
	target, _, _ := resolve(path)
	return target
}

// walk visits a tree, parents first, and enters the folders for which visit returns true.
// A folder that cannot be listed is visited a second time, with the error.
func walk(root string, visit func(path string, err error) (enter bool)) {
	_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if !visit(path, err) && entry != nil && entry.IsDir() {
			return fs.SkipDir
		}
		return nil
	})
}

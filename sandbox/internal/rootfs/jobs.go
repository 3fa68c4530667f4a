package rootfs

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/view"
)

// FillReady mounts what all jobs share, and makes the places for the rest.
func (r *Root) FillReady() error {
	shared, tops, _ := r.view.Split()
	if err := r.mountAll(shared); err != nil {
		return err
	}
	for _, m := range tops {
		fd, err := r.makeFolders(m.Path)
		if err != nil {
			return fmt.Errorf("make a place for %s: %w", m.Path, err)
		}
		_ = unix.Close(fd)
	}
	return r.hideRootOnlyFiles(shared)
}

// FillJob mounts what one job has of its own. then may add to that. It returns
// detached mounts, each named for its place in the ready root.
func (r *Root) FillJob(then func() error) (trees []*os.File, err error) {
	_, tops, below := r.view.Split()
	for _, m := range tops {
		m.Create = true
		if err := r.mountAll([]view.Mount{m}); err != nil {
			return nil, err
		}
	}
	if err := errors.Join(r.mountAll(below), then()); err != nil {
		return nil, err
	}
	for _, m := range tops {
		fd, err := clone(r.Path+m.Path, 0)
		if err != nil {
			return trees, err
		}
		trees = append(trees, os.NewFile(uintptr(fd), m.Path))
	}
	return trees, nil
}

// give makes a layer of the given files that belong in an overlay. Lying below
// the upper one, they are no change of the command's.
func (r *Root) give(layer *Layer) error {
	folder := ""
	for path, text := range r.options.Given {
		at, _ := filepath.Rel(layer.Host, path) // both are absolute
		if !filepath.IsLocal(at) {
			continue
		}
		if folder == "" {
			folder = r.next(r.scratch + "/given")
		}
		mode := os.FileMode(0o644)
		if len(text) > 1 && text[:2] == "#!" {
			mode = 0o755
		}
		file := filepath.Join(folder, at)
		if err := errors.Join(r.makeLike(*layer, folder, filepath.Dir(at)), os.WriteFile(file, []byte(text), mode), r.handOver(unix.AT_FDCWD, file)); err != nil {
			return fmt.Errorf("write the job's file %s: %w", at, err)
		}
	}
	if folder != "" {
		layer.Frozen = slices.Insert(layer.Frozen, 0, folder)
	}
	return nil
}

// makeLike makes a folder, and those above it, with the mode that it has below.
func (r *Root) makeLike(layer Layer, top, at string) error {
	if at != "." {
		if err := r.makeLike(layer, top, filepath.Dir(at)); err != nil {
			return err
		}
	}
	for _, below := range append(slices.Clone(layer.Frozen), layer.Host) {
		if info, err := os.Lstat(filepath.Join(below, at)); err == nil && info.IsDir() {
			return r.makeUpper(filepath.Join(below, at), filepath.Join(top, at))
		}
	}
	if err := r.makeOwnFolder(unix.AT_FDCWD, filepath.Join(top, at), 0o755); !errors.Is(err, unix.EEXIST) {
		return err
	}
	return nil
}

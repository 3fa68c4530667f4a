package rootfs

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/jail/pid1"
	"box/sandbox/internal/plan"
)

// FillTemplate mounts what all clones share, and makes the mount points for the rest.
func (r *Root) FillTemplate() error {
	if r.plan.Outer != nil {
		return r.fillOuter()
	}
	shared, tops, _ := r.plan.Split()
	err := r.mountAll(shared)
	for _, m := range tops {
		err = cmp.Or(err, r.makeFolder(m.Path))
	}
	if err != nil {
		return err
	}
	return r.hideRootOnlyFiles(shared)
}

// FillClone mounts what one clone has of its own. then may add more mounts. It returns
// them detached, each file named for its mount point in the template's root.
func (r *Root) FillClone(then func() error) (trees []*os.File, err error) {
	tops, err := r.mountCloneOwn()
	if err := errors.Join(err, then()); err != nil {
		return nil, err
	}
	for _, m := range tops {
		fd, err := clone(r.Top+m.Path, 0)
		if err != nil {
			return trees, err
		}
		trees = append(trees, os.NewFile(uintptr(fd), m.Path))
	}
	return trees, nil
}

func (r *Root) mountCloneOwn() ([]plan.Mount, error) {
	if r.plan.Outer != nil {
		if err := errors.Join(os.Mkdir(r.Top+pid1.PrivateDir, 0o755), r.makeInner()); err != nil {
			return nil, err
		}
		return []plan.Mount{{Path: pid1.PrivateDir}}, r.fillMounts()
	}
	_, tops, below := r.plan.Split()
	for i := range tops {
		tops[i].Create = true
	}
	return tops, r.mountAll(slices.Concat(tops, below))
}

// addGivenLayer writes a job's input files into a lower layer, so that they are not listed as the command's changes.
func (r *Root) addGivenLayer(layer *Layer) error {
	folder := ""
	for path, text := range r.options.Given {
		at, _ := filepath.Rel(layer.Host, path) // both are absolute
		if !filepath.IsLocal(at) {
			continue
		}
		if folder == "" {
			folder = r.uniqueName(r.scratch + "/given")
		}
		mode := os.FileMode(0o644)
		if len(text) > 1 && text[:2] == "#!" {
			mode = 0o755
		}
		file := filepath.Join(folder, at)
		if err := errors.Join(r.mkdirLikeLower(*layer, folder, filepath.Dir(at)), os.WriteFile(file, []byte(text), mode), r.chownToOwner(unix.AT_FDCWD, file)); err != nil {
			return fmt.Errorf("write the job's file %s: %w", at, err)
		}
	}
	if folder != "" {
		layer.Frozen = slices.Insert(layer.Frozen, 0, folder)
	}
	return nil
}

// mkdirLikeLower makes a folder, and its parents, with the modes that they have in the lower layers.
func (r *Root) mkdirLikeLower(layer Layer, top, at string) error {
	if at != "." {
		if err := r.mkdirLikeLower(layer, top, filepath.Dir(at)); err != nil {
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

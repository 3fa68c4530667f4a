package rootfs

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// addGivenLayer writes a job's input files into a layer over some lower ones, so that they are not listed as the command's changes.
func (r *Root) addGivenLayer(layer *Layer, lower []string) error {
	folder := ""
	for path, content := range r.options.Given {
		if r.plan.MountAt(path).Path != layer.Path {
			continue
		}
		if folder == "" {
			folder = r.uniqueName(r.scratch + "/given")
		}
		mode := os.FileMode(0o644)
		if strings.HasPrefix(content, "#!") || strings.HasPrefix(content, "\x7fELF") {
			mode = 0o755
		}
		at, _ := filepath.Rel(layer.Path, path) // both are absolute
		file := filepath.Join(folder, at)
		if err := errors.Join(r.mkdirLikeLower(lower, folder, filepath.Dir(at)), os.WriteFile(file, []byte(content), mode), r.giveToUser(file)); err != nil {
			return fmt.Errorf("write the job's file %s: %w", at, err)
		}
	}
	if folder != "" {
		layer.Frozen = slices.Insert(layer.Frozen, 0, folder)
	}
	return nil
}

func (r *Root) giveToUser(path string) error {
	return r.chown(unix.AT_FDCWD, path, r.Owner.OnHost(r.options.User))
}

// mkdirLikeLower makes a folder, and its parents, with the modes that they have in the lower layers.
func (r *Root) mkdirLikeLower(lower []string, top, at string) error {
	folder := filepath.Join(top, at)
	if unix.Access(folder, unix.F_OK) == nil {
		return nil
	}
	if at != "." {
		if err := r.mkdirLikeLower(lower, top, filepath.Dir(at)); err != nil {
			return err
		}
	}
	for _, below := range lower {
		if info, err := os.Lstat(filepath.Join(below, at)); err == nil && info.IsDir() {
			return r.makeUpper(filepath.Join(below, at), folder)
		} else if err == nil && info.Mode()&fs.ModeSymlink != 0 {
			r.Warnings = append(r.Warnings, "a folder of the job's files stands in place of the link "+at)
			break
		}
	}
	return errors.Join(os.Mkdir(folder, 0o755), r.giveToUser(folder))
}

// ShowInput copies a job's stdin beside its files, where it counts towards no limit, and returns a read-only mount of it.
func (r *Root) ShowInput(content io.Reader) (int, error) {
	file, err := os.OpenFile(r.scratch+"/stdin", os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o444)
	if err != nil {
		return -1, err
	}
	_, err = io.Copy(file, content)
	if err := errors.Join(err, file.Chmod(0o444), file.Close()); err != nil {
		return -1, err
	}
	return clone(file.Name(), readOnly|unix.MOUNT_ATTR_NOEXEC)
}

// ShowAt mounts a folder of the jail, read-only and with all that covers parts of it, at a new place outside the root.
func (r *Root) ShowAt(path, place string) error {
	tree, err := clone(r.Path+path, readOnly)
	if err != nil {
		return err
	}
	defer unix.Close(tree)
	if err := os.MkdirAll(place, 0o700); err != nil {
		return err
	}
	return unix.MoveMount(tree, "", unix.AT_FDCWD, place, unix.MOVE_MOUNT_F_EMPTY_PATH)
}

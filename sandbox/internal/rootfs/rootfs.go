// Package rootfs turns a view into a tree of mounts, ready to be a jail's root.
// It must run in a mount namespace of its own.
package rootfs

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/view"
)

const (
	// Stage is a tmpfs for box's own use. It lies over a folder that every
	// host has, every user can enter, and nothing in a view comes from.
	Stage = "/dev/pts"
	// Path is the assembled root.
	Path = Stage + "/root"

	emptyFile   = Stage + "/empty-file"
	emptyFolder = Stage + "/empty-folder"
)

const (
	writable = unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV
	readOnly = writable | unix.MOUNT_ATTR_RDONLY
	// A device can be written on a read-only mount, but its mode cannot be changed.
	device = unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_RDONLY
)

// Options says where a root keeps what is written to it.
type Options struct {
	// Folder is an empty folder on disk.
	Folder string
	// MemoryBytes caps /dev/shm, unless it is zero.
	MemoryBytes int64
	// Console is the host path of the command's terminal, or "".
	Console string
	// Replace gives files in the workspace's overlays another content, by host path.
	Replace map[string][]byte
}

// Root is an assembled tree.
type Root struct {
	// Owner is who the jail's processes are on the host.
	Owner Owner
	// Memory is the path of the tmpfs behind /dev/shm, or "".
	Memory   string
	Layers   []Layer
	Warnings []string

	view    *view.View
	options Options
	fd      int
	serial  int
	idmaps  idmaps
	// cacheOverlays maps a host folder to its overlay, or to "" if it can have none.
	cacheOverlays map[string]string
}

// Prepare makes an empty root at Path. What Fill mounts there also appears in
// mount namespaces that were copied from this one meanwhile.
func Prepare(v *view.View, options Options) (*Root, error) {
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return nil, fmt.Errorf("make a private mount namespace: %w", err)
	}
	r := &Root{view: v, options: options, idmaps: idmaps{}, cacheOverlays: map[string]string{}, fd: -1}
	r.Owner = r.chooseOwner()
	return r, r.prepareStage()
}

// Fill mounts the view.
func (r *Root) Fill() error {
	defer r.idmaps.close()
	for _, m := range r.view.Mounts {
		if err := r.mount(m); err != nil {
			return fmt.Errorf("show %s in the jail: %w", m.Path, err)
		}
	}
	return r.hideRootOnlyFiles()
}

// Close unmounts everything, so that Options.Folder can be removed.
func (r *Root) Close() {
	if r.fd >= 0 {
		_ = unix.Close(r.fd)
		_ = unix.Unmount(Stage, unix.MNT_DETACH) // else they end with the namespace
	}
}

func (r *Root) prepareStage() error {
	console := -1
	if r.options.Console != "" {
		var err error
		// Before the stage covers it.
		if console, err = clone(r.options.Console, device); err != nil {
			return err
		}
	}
	if err := unix.Mount("box", Stage, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "mode=755"); err != nil {
		return fmt.Errorf("mount a tmpfs on %s: %w", Stage, err)
	}
	err := errors.Join(
		unix.Mount("", Stage, "", unix.MS_SHARED, ""),
		os.Mkdir(Path, 0o755), os.Mkdir(Path+"/proc", 0o755), os.MkdirAll(Path+"/dev/pts", 0o755),
		os.Mkdir(emptyFolder, 0o555), os.WriteFile(emptyFile, nil, 0o444),
	)
	if err != nil {
		return err
	}
	if r.fd, err = unix.Open(Path, unix.O_PATH|unix.O_CLOEXEC, 0); err != nil || console < 0 {
		return err
	}
	// There, ttyname(3) finds it.
	return r.attach(console, view.Mount{Path: "/dev/console", Create: true})
}

func (r *Root) mount(m view.Mount) error {
	switch {
	case m.Kind == view.Link:
		return r.makeLink(m)
	case m.Kind == view.File && m.Create:
		return r.makeFile(m.Path, m.Text)
	case (m.Kind == view.File || m.Kind == view.Hidden) && !r.has(m.Path):
		return nil
	}
	source, err := r.source(m)
	if err != nil {
		return err
	}
	return r.attach(source, m)
}

// source returns a detached mount that holds what m shows.
func (r *Root) source(m view.Mount) (int, error) {
	switch m.Kind {
	case view.ReadOnly:
		return r.hostTree(m, readOnly)
	case view.Writable:
		return r.hostTree(m, writable)
	case view.Device:
		return clone(m.Path, device)
	case view.Workspace:
		return r.workspace(m)
	case view.Cache:
		return r.cache(m)
	case view.Private:
		return r.private(m)
	case view.Memory:
		return r.memory()
	case view.File:
		file := r.next(Stage + "/file")
		if err := os.WriteFile(file, []byte(m.Text), 0o644); err != nil {
			return -1, err
		}
		return clone(file, readOnly)
	case view.Hidden:
		if info, err := os.Lstat(Path + m.Path); err == nil && info.IsDir() {
			return clone(emptyFolder, readOnly)
		}
		return clone(emptyFile, readOnly)
	}
	return -1, fmt.Errorf("unknown kind of mount %d", m.Kind)
}

// next returns a name that this root has not used.
func (r *Root) next(prefix string) string {
	r.serial++
	return prefix + strconv.Itoa(r.serial)
}

func (r *Root) private(m view.Mount) (int, error) {
	mode := uint32(0o700)
	if filepath.Base(m.Path) == "tmp" {
		mode = 0o1777
	}
	folder := r.next(r.options.Folder + "/private")
	if err := r.makeOwnFolder(unix.AT_FDCWD, folder, mode); err != nil {
		return -1, fmt.Errorf("create %s: %w", folder, err)
	}
	return clone(folder, writable)
}

func (r *Root) memory() (int, error) {
	r.Memory = Stage + "/memory"
	if err := os.Mkdir(r.Memory, 0o755); err != nil {
		return -1, err
	}
	options := "mode=1777"
	if r.options.MemoryBytes > 0 {
		options += ",size=" + strconv.FormatInt(r.options.MemoryBytes, 10)
	}
	if err := unix.Mount("shm", r.Memory, "tmpfs", 0, options); err != nil {
		return -1, fmt.Errorf("mount a tmpfs: %w", err)
	}
	return clone(r.Memory, writable)
}

// Pin makes a path in the jail a mount point, which cannot be renamed or
// removed, and with frozen also read-only. It shows nothing that was not shown.
func (r *Root) Pin(path string, frozen bool) error {
	attributes := uint64(writable)
	if frozen {
		attributes = readOnly
	}
	source, err := clone(Path+path, attributes)
	if err == nil {
		err = r.attach(source, view.Mount{Path: path})
	}
	if err != nil {
		return fmt.Errorf("protect %s: %w", path, err)
	}
	return nil
}

// Package rootfs turns a plan into a tree of mounts, ready to be a jail's root.
// It must run in a mount namespace of its own.
package rootfs

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/jail/idmap"
	"box/sandbox/internal/plan"
)

const (
	writable = unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV // guard: nosuid and nodev
	readOnly = writable | unix.MOUNT_ATTR_RDONLY
	// A device can be written on a read-only mount, but its mode cannot be changed.
	device = unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_RDONLY
)

// Options says where a root keeps what is written to it.
type Options struct {
	// Folder is an empty folder on disk.
	Folder string
	// Top is a named box's live layer, which takes the writes instead of Folder.
	Top string
	// Tmp is a session's shared folder, to be mounted as /tmp.
	Tmp string
	// Frozen lists the layers between the writes and the host, the newest first.
	Frozen []string
	// Kept has the layers of the workspace's kept caches, the newest first, by plan.Mount.Slot.
	Kept map[string][]string
	// Given holds files that the workspace or the image has from the start, by their paths in the jail.
	Given map[string]string
	// User is who the jail's first command is. An empty workspace is theirs.
	User idmap.IDs
	// MemoryBytes caps /dev/shm, unless it is zero.
	MemoryBytes int64
	// Replace gives files in the workspace's overlays another content, by host path.
	Replace map[string][]byte
}

// Root is an assembled tree.
type Root struct {
	*Stage
	// Top is where PID 1 starts, and Path the command's root. They differ if the plan has an outer root.
	Top, Path string
	// Memory is the path of the tmpfs behind /dev/shm, or "".
	Memory string
	// Layers lists the workspace's overlays, whose changes are reported. Others lists those of an image, /tmp and home.
	Layers, Others []Layer
	// Private lists the folders, other than caches, whose writes never reach the host.
	Private  []Layer
	Warnings []string

	plan    *plan.Plan
	options Options
	// scratch is a tmpfs that holds Path, and all that is mounted for it.
	scratch string
	fd      int
	serial  int
	// cacheOverlays maps a host folder to its overlay, or to "" if it can have none.
	cacheOverlays map[string]string
	// cacheLayers maps a cache to the overlay that takes its writes.
	cacheLayers map[string]Layer
	covers      covers
}

// NewRoot makes an empty root.
func (s *Stage) NewRoot() (*Root, error) {
	r := &Root{Stage: s, cacheOverlays: map[string]string{}, cacheLayers: map[string]Layer{}, fd: -1}
	r.scratch = StagePath + "/" + strconv.FormatInt(s.roots.Add(1), 10)
	r.Top = r.scratch + "/root"
	r.Path = r.Top
	err := os.Mkdir(r.scratch, 0o755)
	if err == nil {
		err = mountMemory(r.scratch)
	}
	if err == nil {
		err = os.Mkdir(r.Path, 0o755)
	}
	if err == nil {
		err = r.resolvePathsIn(r.Top)
	}
	return r, err
}

// SetPlan says what the root is to be filled with.
func (r *Root) SetPlan(pl *plan.Plan, options Options) { r.plan, r.options = pl, options }

// resolvePathsIn makes a folder the one in which the jail's paths are looked up.
func (r *Root) resolvePathsIn(folder string) error {
	fd, err := unix.Open(folder, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err == nil {
		_, r.fd, r.Path, r.covers.list = unix.Close(r.fd), fd, folder, nil
	}
	return err
}

// Share readies the root for libcontainer. What is mounted there later also
// appears in mount namespaces that were copied from this one meanwhile.
func (r *Root) Share() error {
	return errors.Join(unix.Mount("", r.scratch, "", unix.MS_SHARED, ""), r.makeKernelMountPoints())
}

func (r *Root) makeKernelMountPoints() error {
	return errors.Join(os.Mkdir(r.Path+"/proc", 0o755), os.MkdirAll(r.Path+"/dev/pts", 0o755))
}

// Fill mounts the whole plan.
func (r *Root) Fill() error {
	if r.plan.Outer != nil {
		if err := errors.Join(r.fillOuter(), r.makeInner()); err != nil {
			return err
		}
	}
	return r.fillMounts()
}

func (r *Root) fillMounts() error {
	if err := r.mountAll(r.plan.Mounts); err != nil {
		return err
	}
	if r.plan.Image != nil && r.plan.Inside != "" && !r.has(r.plan.Dir) {
		_ = r.makeFolder(r.plan.Dir) // as for any image's WORKDIR; if it cannot be made, the launch says so
	}
	r.mountKeptCaches()
	if err := r.renewSettings(); err != nil {
		return err
	}
	if r.console >= 0 {
		if err := r.attach(r.console, plan.Mount{Path: consolePath, Create: true}); err != nil {
			return fmt.Errorf("show the terminal in the jail: %w", err)
		}
	}
	return r.hideRootOnlyFiles(r.plan.Mounts)
}

func (r *Root) mountAll(mounts []plan.Mount) error {
	for _, m := range mounts {
		if err := r.mount(m); err != nil {
			return fmt.Errorf("show %s in the jail: %w", m.Path, err)
		}
		r.noteCover(m)
	}
	return nil
}

// Close unmounts everything, so that Options.Folder can be removed.
func (r *Root) Close() {
	r.covers.Lock()
	defer r.covers.Unlock()
	if r.fd < 0 {
		return
	}
	_, r.fd = unix.Close(r.fd), -1
	_ = unix.Unmount(r.scratch, unix.MNT_DETACH) // else they end with the namespace
	_ = unix.Rmdir(r.scratch)
}

func (r *Root) mount(m plan.Mount) error {
	if m.Replaces && m.Create {
		r.clearPlace(m.Path)
	}
	switch {
	case m.Kind == plan.Image:
		return nil // makeInner has mounted it
	case m.Kind == plan.Link:
		return ignoreExisting(r.makeLink(m))
	case m.Kind == plan.File && m.Create:
		return ignoreExisting(r.makeFile(m.Path, m.Text))
	case (m.Kind == plan.File || m.Kind == plan.Hidden) && !r.has(m.Path):
		return nil
	}
	source, err := r.source(m)
	if err != nil {
		return err
	}
	return r.attach(source, m)
}

// source returns a detached mount that holds what m shows.
func (r *Root) source(m plan.Mount) (int, error) {
	switch m.Kind {
	case plan.ReadOnly:
		return r.hostTree(m, readOnly) // guard: read-only grants
	case plan.Writable:
		return r.hostTree(m, writable)
	case plan.Device:
		return clone(m.Path, device)
	case plan.Workspace:
		return r.workspace(m) // guard: the workspace's overlay
	case plan.Cache:
		return r.cache(m) // guard: a cache's overlay
	case plan.Private:
		return r.private(m)
	case plan.Memory:
		return r.memory()
	case plan.File:
		file := r.uniqueName(r.scratch + "/file")
		if err := os.WriteFile(file, []byte(m.Text), 0o644); err != nil {
			return -1, err
		}
		return clone(file, readOnly)
	case plan.Hidden:
		if info, err := os.Lstat(r.Path + m.Path); err == nil && info.IsDir() {
			return clone(emptyFolder, readOnly)
		}
		return clone(emptyFile, readOnly)
	}
	return -1, fmt.Errorf("unknown kind of mount %d", m.Kind)
}

// uniqueName returns a name that this root has not used.
func (r *Root) uniqueName(prefix string) string {
	r.serial++
	return prefix + strconv.Itoa(r.serial)
}

func (r *Root) private(m plan.Mount) (int, error) {
	mode := uint32(0o700)
	if filepath.Base(m.Path) == "tmp" {
		mode = 0o1777
	}
	layer := r.newLayer(m)
	if m.Path == "/tmp" {
		layer.Upper = cmp.Or(r.options.Tmp, layer.Upper)
	}
	if len(m.Files) > 0 {
		lowest, err := r.layerOf(m.Files)
		if err != nil {
			return -1, err
		}
		layer.Frozen = append(layer.Frozen, lowest)
	}
	if r.Private = append(r.Private, layer); len(layer.Frozen) > 0 {
		if err := r.makeUpper(layer.Frozen[0], layer.Upper); err != nil {
			return -1, err
		}
		merged, err := r.overlay(layer, nil)
		if err != nil {
			return -1, err
		}
		r.Others = append(r.Others, layer)
		return clone(merged, writable)
	}
	if err := r.makeOwnFolder(unix.AT_FDCWD, layer.Upper, mode); err != nil && !errors.Is(err, unix.EEXIST) {
		return -1, fmt.Errorf("create %s: %w", layer.Upper, err)
	}
	return clone(layer.Upper, writable)
}

// layerOf makes a folder in memory that holds some files.
func (r *Root) layerOf(files map[string]string) (string, error) {
	folder := r.uniqueName(r.scratch + "/files")
	err := r.makeOwnFolder(unix.AT_FDCWD, folder, 0o700)
	for name, text := range files {
		file := filepath.Join(folder, filepath.Base(name))
		err = errors.Join(err, os.WriteFile(file, []byte(text), 0o600), r.chownToOwner(unix.AT_FDCWD, file))
	}
	return folder, err
}

func (r *Root) memory() (int, error) {
	r.Memory = r.scratch + "/memory"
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

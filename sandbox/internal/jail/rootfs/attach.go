package rootfs

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/jail/idmap"
	"box/sandbox/internal/plan"
)

// clone returns a detached copy of the mounts at path, with the attributes set
// on all of them. A plain read-only bind would leave those below it writable.
func clone(path string, attributes uint64) (int, error) {
	return cloneAs(path, unix.MountAttr{Attr_set: attributes, Propagation: unix.MS_PRIVATE})
}

func cloneAs(path string, attributes unix.MountAttr) (int, error) {
	// The plan has resolved its paths, so a symlink here was put there since, and is refused.
	place, err := openWithoutLinks(unix.AT_FDCWD, path, 0)
	if err != nil {
		return -1, fmt.Errorf("open %s: %w", path, err)
	}
	defer unix.Close(place)
	fd, err := unix.OpenTree(place, "", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE|unix.AT_EMPTY_PATH)
	if err != nil {
		return -1, fmt.Errorf("bind %s: %w", path, err)
	}
	if err := setAttributes(fd, attributes); err != nil {
		_ = unix.Close(fd)
		return -1, fmt.Errorf("restrict the mount of %s: %w", path, err)
	}
	return fd, nil
}

func setAttributes(mount int, attributes unix.MountAttr) error {
	return unix.MountSetattr(mount, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, &attributes) // guard: read-only all the way down
}

// openWithoutLinks follows no symlink. If the path ends in one, it opens the link itself.
func openWithoutLinks(dir int, path string, resolve uint64) (int, error) {
	return unix.Openat2(dir, path, &unix.OpenHow{
		Flags:   unix.O_PATH | unix.O_NOFOLLOW | unix.O_CLOEXEC,
		Resolve: unix.RESOLVE_NO_SYMLINKS | resolve,
	})
}

// open opens a path of the jail.
func (r *Root) open(path string) (int, error) {
	return openWithoutLinks(r.fd, path, unix.RESOLVE_IN_ROOT)
}

func (r *Root) has(path string) bool {
	fd, err := r.open(path)
	if err == nil {
		_ = unix.Close(fd)
	}
	// A path that box cannot reach needs no cover, since the command cannot reach it either.
	return !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.EACCES)
}

// attach moves a detached mount to m.Path, and closes its descriptor.
func (r *Root) attach(source int, m plan.Mount) error {
	defer unix.Close(source)
	target, err := r.open(m.Path)
	if errors.Is(err, unix.ENOENT) && m.Create {
		target, err = r.makeMountPoint(source, m.Path)
	}
	if err != nil {
		return fmt.Errorf("open the mount point: %w", err)
	}
	defer unix.Close(target)
	if err := unix.MoveMount(source, "", target, "", unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH); err != nil {
		return fmt.Errorf("mount: %w", err)
	}
	return nil
}

func (r *Root) makeMountPoint(source int, path string) (int, error) {
	var stat unix.Stat_t
	if err := unix.Fstat(source, &stat); err != nil {
		return -1, err
	}
	if stat.Mode&unix.S_IFMT == unix.S_IFDIR {
		return r.makeFolders(path)
	}
	if err := r.makeFile(path, ""); err != nil {
		return -1, err
	}
	return r.open(path)
}

// makeFolders opens a folder of the jail, making it and its parents if need be.
func (r *Root) makeFolders(path string) (int, error) {
	if fd, err := r.open(path); !errors.Is(err, unix.ENOENT) {
		return fd, err
	}
	if err := r.inParent(path, func(parent int, name string) error { return r.makeOwnFolder(parent, name, 0o755) }); err != nil && !errors.Is(err, unix.EEXIST) {
		return -1, err
	}
	return r.open(path)
}

func (r *Root) inParent(path string, create func(parent int, name string) error) error {
	parent, err := r.makeFolders(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer unix.Close(parent)
	return create(parent, filepath.Base(path))
}

func (r *Root) makeOwnFolder(parent int, name string, mode uint32) error {
	if err := unix.Mkdirat(parent, name, mode); err != nil {
		return err
	}
	return r.chownToOwner(parent, name)
}

// makeFile makes a script executable.
func (r *Root) makeFile(path, text string) error {
	mode := uint32(0o644)
	if strings.HasPrefix(text, "#!") {
		mode = 0o755
	}
	return r.inParent(path, func(parent int, name string) error {
		fd, err := unix.Openat(parent, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, mode)
		if err != nil {
			return err
		}
		file := os.NewFile(uintptr(fd), path)
		_, err = file.WriteString(text)
		return errors.Join(err, file.Close(), r.chownToOwner(parent, name))
	})
}

// clearPlace removes a link or an empty folder. Anything else is the command's, and stays.
func (r *Root) clearPlace(path string) {
	_ = r.inParent(path, func(parent int, name string) error {
		if _, err := unix.Readlinkat(parent, name, make([]byte, 1)); err == nil {
			return unix.Unlinkat(parent, name, 0)
		}
		return unix.Unlinkat(parent, name, unix.AT_REMOVEDIR)
	})
}

// ignoreExisting is for a named box or a session, where an earlier command may have put something at the path.
func ignoreExisting(err error) error {
	if errors.Is(err, unix.EEXIST) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) {
		return nil
	}
	return err
}

func (r *Root) makeLink(m plan.Mount) error {
	return r.inParent(m.Path, func(parent int, name string) error { return unix.Symlinkat(m.Text, parent, name) })
}

// chownToOwner matters only for root, whose jail runs as the stand-in id.
func (r *Root) chownToOwner(parent int, name string) error {
	if !r.Owner.StandIn {
		return nil
	}
	return r.chown(parent, name, r.Owner.IDs)
}

// chown does nothing where the caller is the jail's only user.
func (r *Root) chown(parent int, name string, onHost idmap.IDs) error {
	if !r.Owner.StandIn && !r.Owner.Image.Many() {
		return nil
	}
	return unix.Fchownat(parent, name, onHost.UID, onHost.GID, unix.AT_SYMLINK_NOFOLLOW)
}

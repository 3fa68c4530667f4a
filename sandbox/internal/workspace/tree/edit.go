package tree

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Permissions are the bits of a mode that chmod sets.
const Permissions = 0o7777

// Each calls do for every entry of a folder, and stops at an error.
func (e *Entry) Each(do func(*Entry) error) error {
	dir, err := e.Enter()
	if err != nil {
		return err
	}
	defer dir.Close()
	names, err := dir.Names()
	if err != nil {
		return err
	}
	for _, name := range names {
		child, err := dir.Lookup(name)
		if child != nil {
			err = do(child)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Remove deletes the entry and all below it. A nil Entry is gone already.
func (e *Entry) Remove() error {
	if e == nil {
		return nil
	}
	if err := e.Each((*Entry).Remove); err != nil {
		return err
	}
	return e.Unlink()
}

// Unlink deletes a file, or a folder that is empty.
func (e *Entry) Unlink() error {
	flags := 0
	if e.IsDir() {
		flags = unix.AT_REMOVEDIR
	}
	return e.fail("remove", unix.Unlinkat(e.Parent.Fd(), e.Name, flags))
}

// Move renames the entry, and never replaces another.
func (e *Entry) Move(to *Dir, name string) error {
	err := unix.Renameat2(e.Parent.Fd(), e.Name, to.Fd(), name, unix.RENAME_NOREPLACE)
	if errors.Is(err, unix.EINVAL) && to.Get(name) == nil { // NFS lacks the flag
		err = unix.Renameat(e.Parent.Fd(), e.Name, to.Fd(), name)
	}
	return e.fail("move", err)
}

// Publish is Move to a name that another program may take at the same moment, such as a lock file's. Without
// RENAME_NOREPLACE, Move's look before its rename would race, so this links and unlinks. It can be repeated after a kill.
func (e *Entry) Publish(to *Dir, name string) error {
	err := unix.Renameat2(e.Parent.Fd(), e.Name, to.Fd(), name, unix.RENAME_NOREPLACE)
	if errors.Is(err, unix.EINVAL) {
		if err = unix.Linkat(e.Parent.Fd(), e.Name, to.Fd(), name, 0); err == nil {
			return e.Unlink()
		} else if !errors.Is(err, unix.EEXIST) {
			return e.Move(to, name) // it is a folder, or the filesystem has no links
		}
	}
	if errors.Is(err, unix.EEXIST) && e.IsLinkTo(to.Get(name)) {
		return e.Unlink()
	}
	return e.fail("move", err)
}

// IsLinkTo reports whether two entries are hard links to one file.
func (e *Entry) IsLinkTo(other *Entry) bool {
	return e != nil && other != nil && e.Dev == other.Dev && e.Ino == other.Ino
}

// Exchange swaps the entry with another, in one step. It fails with EINVAL where a filesystem cannot.
func (e *Entry) Exchange(to *Dir, name string) error {
	return e.fail("move", unix.Renameat2(e.Parent.Fd(), e.Name, to.Fd(), name, unix.RENAME_EXCHANGE))
}

// Replace renames the entry over another.
func (e *Entry) Replace(to *Dir, name string) error {
	return e.fail("move", unix.Renameat(e.Parent.Fd(), e.Name, to.Fd(), name))
}

// Mkdir makes a folder that is closed to other users, under a name that is not taken.
func (d *Dir) Mkdir(name string) (*Entry, error) {
	if err := unix.Mkdirat(d.Fd(), name, 0o700); err != nil {
		return nil, &fs.PathError{Op: "mkdir", Path: path.Join(d.path, name), Err: err}
	}
	return d.Lookup(name)
}

// CreateFile opens a new file for writing, under a name that is not taken. Its error is a bare errno.
func (d *Dir) CreateFile(name string, mode uint32) (*os.File, error) {
	fd, err := unix.Openat(d.Fd(), name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, mode&Permissions)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), name), nil
}

// Create is CreateFile that writes the content too.
func (d *Dir) Create(name string, mode uint32, data []byte) (*Entry, error) {
	made := &Entry{Parent: d, Name: name, Path: path.Join(d.path, name)}
	file, err := d.CreateFile(name, mode)
	if err != nil {
		return nil, made.fail("create", err)
	}
	_, err = file.Write(data)
	if err = errors.Join(err, unix.Fstat(int(file.Fd()), &made.Stat_t), file.Close()); err != nil {
		return nil, errors.Join(err, made.Unlink())
	}
	return made, nil
}

// Link returns a path to the entry through /proc, for system calls that take no descriptor. They must not follow links.
func (e *Entry) Link() string {
	return "/proc/self/fd/" + strconv.Itoa(e.Parent.Fd()) + "/" + e.Name
}

// Chmod changes a mode without following a link that was swapped in.
func (e *Entry) Chmod(mode uint32) error {
	fd, err := unix.Openat(e.Parent.Fd(), e.Name, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return e.fail("chmod", err)
	}
	defer unix.Close(fd)
	return e.fail("chmod", unix.Chmod("/proc/self/fd/"+strconv.Itoa(fd), mode&Permissions))
}

// Chown gives the entry an owner, where this process may.
func (e *Entry) Chown(uid, gid uint32) {
	if uid != e.Uid || gid != e.Gid {
		_ = unix.Fchownat(e.Parent.Fd(), e.Name, int(uid), int(gid), unix.AT_SYMLINK_NOFOLLOW)
	}
}

// SetMtime sets the modification time, in nanoseconds.
func (e *Entry) SetMtime(mtime int64) error {
	times := []unix.Timespec{{Nsec: unix.UTIME_OMIT}, unix.NsecToTimespec(mtime)}
	return e.fail("set the time of", unix.UtimesNanoAt(e.Parent.Fd(), e.Name, times, unix.AT_SYMLINK_NOFOLLOW))
}

// Xattrs lists the names of the entry's extended attributes.
func (e *Entry) Xattrs() []string {
	list := make([]byte, 4096)
	n, _ := unix.Llistxattr(e.Link(), list) // a filesystem may have none
	return strings.FieldsFunc(string(list[:max(n, 0)]), func(r rune) bool { return r == 0 })
}

// CopyAttributesOf gives the entry another's owner, extended attributes, mode and time.
func (e *Entry) CopyAttributesOf(model *Entry) error { return e.copyAttributes(model, false) }

// DefaultACL is the extended attribute from which a folder's new entries get their ACL.
const DefaultACL = "system.posix_acl_default"

// CopyXattrs gives the entry another's extended attributes, as cp -a does: where the filesystem allows.
func (e *Entry) CopyXattrs(model *Entry) { e.copyXattrs(model, false) }

func (e *Entry) copyXattrs(model *Entry, withoutACLs bool) {
	for _, name := range model.Xattrs() {
		value := make([]byte, 64<<10)
		if n, err := unix.Lgetxattr(model.Link(), name, value); err == nil && (!withoutACLs || !strings.HasPrefix(name, "system.posix_acl_")) {
			_ = unix.Lsetxattr(e.Link(), name, value[:n], 0)
		}
	}
}

// copyAttributes is CopyAttributesOf. With inherit, it leaves the owner and the ACLs that the entry got from its folder.
func (e *Entry) copyAttributes(model *Entry, inherit bool) error {
	if !inherit {
		e.Chown(model.Uid, model.Gid)
	}
	e.copyXattrs(model, inherit)
	if e.Type() != unix.S_IFLNK {
		if err := e.Chmod(model.Mode); err != nil {
			return err
		}
	}
	return e.SetMtime(model.Mtim.Nano())
}

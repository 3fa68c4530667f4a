package tree

import (
	"slices"

	"golang.org/x/sys/unix"
)

// Volume identifies the mount, and the subvolume, within which a rename works.
type Volume struct{ mount, device uint64 }

// Volume returns the folder's volume.
func (d *Dir) Volume() Volume { return volumeOf(d.Fd(), "") }

// Volume returns the entry's volume, which for a mount point is not its parent's.
func (e *Entry) Volume() Volume { return volumeOf(e.Parent.Fd(), e.Name) }

func volumeOf(dir int, name string) Volume {
	var stat unix.Statx_t
	_ = unix.Statx(dir, name, unix.AT_EMPTY_PATH|unix.AT_SYMLINK_NOFOLLOW, unix.STATX_MNT_ID, &stat) // zero matches no other
	return Volume{stat.Mnt_id, unix.Mkdev(stat.Dev_major, stat.Dev_minor)}
}

// SameMount compares only the mounts. An overlay reports another device for its files than for its folders.
func (v Volume) SameMount(other Volume) bool { return v.mount == other.mount }

func filesystemOf(fd int) uint32 {
	var fs unix.Statfs_t
	_ = unix.Fstatfs(fd, &fs) // zero is no known filesystem
	return uint32(fs.Type)
}

const zfsMagic = 0x2fc12fc1

var localFilesystems = []uint32{
	unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.F2FS_SUPER_MAGIC, unix.BCACHEFS_SUPER_MAGIC, zfsMagic,
	unix.TMPFS_MAGIC, unix.OVERLAYFS_SUPER_MAGIC,
}

// IsLocal reports whether this kernel alone writes the folder, and stamps it with its own clock.
func (d *Dir) IsLocal() bool { return slices.Contains(localFilesystems, filesystemOf(d.Fd())) }

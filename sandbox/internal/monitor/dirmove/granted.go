package dirmove

import (
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/monitor/peek"
)

// SaveOverGrant does a rename onto a granted file, and reports whether it did. Programs save so, but the file is a
// mount point, which the kernel would not replace. So the new content is written into it, and the source is removed.
func (m *Mover) SaveOverGrant(pid int, from, to peek.Operand) (done bool) {
	m.busy.Lock()
	defer m.busy.Unlock()
	if m.stopping.Load() || !m.HasFileGrants {
		return false
	}
	folder, name := m.locate(pid, to)
	defer folder.Close()
	target := folder.Get(name)
	if !target.IsFile() || target.Volume().SameMount(folder.Volume()) {
		return false
	}
	parent, sourceName := m.locate(pid, from)
	defer parent.Close()
	source, own := parent.Get(sourceName), parent.Get(".")
	// Box has more rights than the command, so it takes only a file that the command could have renamed: its own, on the target folder's mount.
	if !source.IsFile() || source.Size > maxSaved || own == nil || source.Uid != own.Uid || !source.Volume().SameMount(folder.Volume()) || unix.Faccessat(parent.Fd(), ".", unix.W_OK, 0) != nil {
		return false
	}
	content, err := source.Open()
	if err != nil {
		return false
	}
	defer content.Close()
	// On a read-only mount this fails, whatever box's rights.
	fd, err := unix.Openat(folder.Fd(), name, unix.O_WRONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	granted := os.NewFile(uintptr(fd), name)
	defer granted.Close()
	// Space comes first, so that a full disk leaves the old content.
	if err := unix.Fallocate(fd, unix.FALLOC_FL_KEEP_SIZE, 0, max(source.Size, 1)); errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) {
		return false
	}
	written, err := io.Copy(granted, io.LimitReader(content, maxSaved))
	return err == nil && granted.Truncate(written) == nil && source.Unlink() == nil
}

// maxSaved bounds a copy, during which the command's other renames wait.
const maxSaved = 64 << 20

package notify

import (
	"errors"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/monitor/peek"
)

// answerChown serves a call that names another owner; see seccomp.RefuseOtherIDs. It cannot succeed, so only
// its error is chosen here: one with a bad path goes on, and gets the kernel's.
func answerChown(pid int, name string, args []uint64) unix.Errno {
	path, rest := operand(name == "fchownat", args)
	flags := 0
	if name == "lchown" || name == "fchownat" && rest[2]&unix.AT_SYMLINK_NOFOLLOW != 0 {
		flags = unix.O_NOFOLLOW
	}
	fd, err := peek.Open(pid, path.Path(pid), flags)
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) {
		return 0
	} else if err == nil {
		_ = unix.Close(fd)
	}
	return unix.EPERM
}

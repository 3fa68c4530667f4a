package sandbox

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/plan"
)

// Inside reports whether this process is in one of box's jails. It goes by a read-only mount and by PID 1, and by no variable,
// name or file that can be written. Only a program that already runs as it likes could arrange both, in namespaces of its own.
func Inside() bool {
	isMarked := isReadOnly(plan.Marker) || isReadOnly(plan.GuestMarker)
	first, _ := os.ReadFile("/proc/1/comm")
	return isMarked && string(first) == "box-init\n" // guard: a jail has its marker; a jail has its PID 1
}

// isReadOnly tries to open a file for writing, since a guest kernel does not report its mount as read-only.
func isReadOnly(path string) bool {
	file, err := os.OpenFile(path, os.O_WRONLY|unix.O_NONBLOCK|unix.O_NOFOLLOW, 0)
	if err == nil {
		_ = file.Close()
	}
	return errors.Is(err, unix.EROFS)
}

package cgroup

import (
	"errors"
	"fmt"

	"github.com/opencontainers/cgroups/fs2"
	"golang.org/x/sys/unix"
)

// WithReadOnlyCgroups runs start with the cgroup filesystems read-only in this mount namespace, to stop
// libcontainer from making a cgroup. It has no option for that, but goes on without one if it cannot write.
// Otherwise it would move PID 1 into a new cgroup in every hierarchy, and on v2 out of the caller's.
func (g *Group) WithReadOnlyCgroups(start func() error) error {
	readOnly := &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}
	if err := unix.MountSetattr(unix.AT_FDCWD, fs2.UnifiedMountpoint, unix.AT_RECURSIVE, readOnly); err != nil {
		return fmt.Errorf("libcontainer needs a cgroup filesystem at %s, even a read-only one: %w", fs2.UnifiedMountpoint, err)
	}
	errs := []error{start()}
	for _, mount := range g.mounts {
		errs = append(errs, unix.MountSetattr(unix.AT_FDCWD, mount, 0, &unix.MountAttr{Attr_clr: unix.MOUNT_ATTR_RDONLY}))
	}
	return errors.Join(errs...)
}

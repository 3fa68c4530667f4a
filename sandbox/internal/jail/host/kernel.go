// Package host tells what the machine offers, and why it refused a jail.
package host

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// Kernel returns the running kernel's release.
func Kernel() string {
	var name unix.Utsname
	_ = unix.Uname(&name) // it fails only on a bad pointer
	return unix.ByteSliceToString(name.Release[:])
}

// KernelAtLeast compares the running kernel's version.
func KernelAtLeast(major, minor int) bool {
	var haveMajor, haveMinor int
	_, _ = fmt.Sscanf(Kernel(), "%d.%d", &haveMajor, &haveMinor)
	return haveMajor > major || haveMajor == major && haveMinor >= minor
}

// CheckKernel refuses a kernel that counts RLIMIT_NPROC across the host, or
// lacks rootless overlays or mount_setattr.
func CheckKernel() error {
	if !KernelAtLeast(5, 14) {
		return fmt.Errorf("box needs Linux 5.14 or later, and this is %s; upgrade the kernel", Kernel())
	}
	return nil
}

// CanMount reports whether this process may mount without a new user namespace.
func CanMount() bool {
	var sets [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	return err == nil && unix.Geteuid() == 0 && sets[0].Effective&(1<<unix.CAP_SYS_ADMIN) != 0
}

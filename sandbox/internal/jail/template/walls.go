package template

import (
	"io/fs"
	"os"
	"slices"

	"box/policy"
	"box/sandbox/internal/jail/pid1"
	"box/sandbox/internal/jail/rootfs"
	"box/sandbox/internal/jail/seccomp"
)

// maskedProc lists the files that tell of the host's keys, memory, timers and hardware.
var maskedProc = []string{
	"/proc/acpi", "/proc/asound", "/proc/scsi", "/proc/cmdline", "/proc/interrupts", "/proc/kallsyms", "/proc/kcore",
	"/proc/keys", "/proc/key-users", "/proc/latency_stats", "/proc/sched_debug", "/proc/timer_list",
}

// readOnlyProc lists those that set things for the whole host.
var readOnlyProc = []string{"/proc/sys", "/proc/sysrq-trigger", "/proc/bus", "/proc/fs", "/proc/irq"}

// Walls returns what a jail has beyond its template. The template cannot have
// them itself: under a masked /proc, the kernel would let a clone mount no other.
func Walls(syscalls policy.Syscalls, owner rootfs.Owner) pid1.Walls {
	walls := pid1.Walls{
		Masked:   slices.Clip(maskedProc),   // guard: masks in /proc; masks in a job's /proc
		ReadOnly: slices.Clip(readOnlyProc), // guard: a read-only /proc/sys; a job's read-only /proc/sys
		// A keyring for each run would soon use up the user's quota of keys.
		OwnKeyring: seccomp.Allows(syscalls, "keyctl", "add_key", "request_key"),
	}
	if !seccomp.Allows(syscalls, "clone", "clone3", "unshare") { // guard: the cap on user namespaces
		// A second wall behind the filter. The one allowed is the command's own.
		walls.SetToOne = []string{"/proc/sys/user/max_user_namespaces"}
	}
	if owner.IsRoot() { // guard: /proc, without a stand-in
		closeProcToRoot(&walls)
	}
	return walls
}

// closeProcToRoot serves a jail that runs as uid 0. That owns the shared entries
// of /proc, and could read the private ones and change the mode of all.
func closeProcToRoot(walls *pid1.Walls) {
	entries, _ := os.ReadDir("/proc") // without /proc, no jail starts at all
	for _, entry := range entries {
		info, err := entry.Info()
		switch name := entry.Name(); {
		case err != nil || name[0] <= '9' || entry.Type() == fs.ModeSymlink:
		case info.Mode()&0o004 == 0:
			walls.Masked = append(walls.Masked, "/proc/"+name)
		default:
			walls.ReadOnly = append(walls.ReadOnly, "/proc/"+name)
		}
	}
}

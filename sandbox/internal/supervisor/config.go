package supervisor

import (
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/opencontainers/cgroups"
	"github.com/opencontainers/runc/libcontainer/configs"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"box/policy"
	"box/sandbox/internal/jail/pid1"
	"box/sandbox/internal/jail/rootfs"
	"box/sandbox/internal/jail/seccomp"
	"box/sandbox/internal/plan"
)

// maskedProc tells of the host's keys, memory, timers and hardware.
var maskedProc = []string{
	"/proc/acpi", "/proc/asound", "/proc/scsi", "/proc/cmdline", "/proc/interrupts", "/proc/kallsyms", "/proc/kcore",
	"/proc/keys", "/proc/key-users", "/proc/latency_stats", "/proc/sched_debug", "/proc/timer_list",
}

// readOnlyProc sets things for the whole host.
var readOnlyProc = []string{"/proc/sys", "/proc/sysrq-trigger", "/proc/bus", "/proc/fs", "/proc/irq"}

// containerConfig describes the jail to libcontainer. The seccomp filter and the
// cgroup are not in it: PID 1 puts those on the command alone.
func containerConfig(id, root string, owner rootfs.Owner, syscalls policy.Syscalls, awaitRoot func() error) *configs.Config {
	// PID 1 needs the first to map uid 0 for the command, and the second to drop both.
	forLaunch := []string{"CAP_SETFCAP", "CAP_SETPCAP"}
	config := &configs.Config{
		Rootfs: root, Readonlyfs: true, // guard: a read-only root
		// The supervisor's mounts come through, and the supervisor gets none from the host.
		RootPropagation: unix.MS_REC | unix.MS_SLAVE,
		// It runs before the pivot into the root.
		Hooks:    configs.Hooks{configs.CreateRuntime: {configs.NewFunctionHook(func(*specs.State) error { return awaitRoot() })}},
		Hostname: plan.Hostname,
		Namespaces: configs.Namespaces{
			{Type: configs.NEWUSER}, {Type: configs.NEWNS}, {Type: configs.NEWPID}, {Type: configs.NEWNET}, // guard: the network namespace
			{Type: configs.NEWIPC}, {Type: configs.NEWUTS}, {Type: configs.NEWCGROUP}, // guard: the ipc namespace
		},
		UIDMappings:     []configs.IDMap{{HostID: int64(owner.UID), Size: 1}},
		GIDMappings:     []configs.IDMap{{HostID: int64(owner.GID), Size: 1}},
		RootlessEUID:    !owner.StandIn,
		RootlessCgroups: true,
		Cgroups:         &cgroups.Cgroup{Name: "box-" + id + "-unused", Rootless: true, Resources: &cgroups.Resources{}},
		Capabilities:    &configs.Capabilities{Bounding: forLaunch, Effective: forLaunch, Permitted: forLaunch},
		NoNewPrivileges: true,                                   // guard: no new privileges
		Networks:        []*configs.Network{{Type: "loopback"}}, // guard: the network namespace (2)
		Mounts:          kernelMounts(root),
		MaskPaths:       maskedProc,   // guard: masks in /proc
		ReadonlyPaths:   readOnlyProc, // guard: a read-only /proc/sys
		// A keyring for each run would soon use up the user's quota of keys.
		NoNewKeyring: !seccomp.Allows(syscalls, "keyctl", "add_key", "request_key"),
	}
	if !seccomp.Allows(syscalls, "clone", "clone3", "unshare") { // guard: the cap on user namespaces
		// A second wall behind the filter. The one allowed is the command's own.
		config.Sysctl = map[string]string{"user.max_user_namespaces": "1"}
	}
	if owner.IsRoot() { // guard: /proc, without a stand-in
		closeProcToRoot(config)
	}
	return config
}

func kernelMounts(root string) []*configs.Mount {
	const inert = unix.MS_NOSUID | unix.MS_NOEXEC
	return []*configs.Mount{
		{Device: "proc", Source: "proc", Destination: "/proc", Flags: inert | unix.MS_NODEV},
		// Binding /dev tells libcontainer to leave it as the plan has it.
		{Device: "bind", Source: root + "/dev", Destination: "/dev", Flags: unix.MS_BIND | unix.MS_REC | unix.MS_RDONLY | unix.MS_NOSUID | unix.MS_NODEV},
		{Device: "devpts", Source: "devpts", Destination: "/dev/pts", Flags: inert, Data: pid1.PtsOptions},
	}
}

// closeProcToRoot serves a jail that runs as uid 0. That owns the shared entries
// of /proc, and could read the private ones and change the mode of all.
func closeProcToRoot(config *configs.Config) {
	config.MaskPaths = append([]string{}, config.MaskPaths...)
	config.ReadonlyPaths = append([]string{}, config.ReadonlyPaths...)
	entries, _ := os.ReadDir("/proc") // without /proc, no jail starts at all
	for _, entry := range entries {
		info, err := entry.Info()
		switch name := entry.Name(); {
		case err != nil || name[0] <= '9' || entry.Type() == fs.ModeSymlink:
		case info.Mode()&0o004 == 0:
			config.MaskPaths = append(config.MaskPaths, "/proc/"+name)
		default:
			config.ReadonlyPaths = append(config.ReadonlyPaths, "/proc/"+name)
		}
	}
}

// letEnterImage gives PID 1 the right to pivot. Like the others, it drops that as the command starts.
func letEnterImage(config *configs.Config) {
	more := append(slices.Clip(config.Capabilities.Bounding), "CAP_SYS_ADMIN") // guard: masks in an image's /proc
	config.Capabilities = &configs.Capabilities{Bounding: more, Effective: more, Permitted: more}
}

// leaveInnerWalls takes from a jail that runs no command itself the walls that each job, or a
// guest kernel, builds inside it. Under a masked /proc, the kernel would mount no other.
func leaveInnerWalls(config *configs.Config) {
	config.MaskPaths, config.ReadonlyPaths, config.Sysctl, config.NoNewKeyring = nil, nil, nil, true
}

// jobWalls returns those walls.
func jobWalls(config *configs.Config) pid1.Spawn {
	walls := pid1.Spawn{Masked: config.MaskPaths, ReadOnly: config.ReadonlyPaths, OwnNetwork: true, OwnKeyring: !config.NoNewKeyring} // guard: a job's network namespace; masks in a job's /proc; a job's read-only /proc/sys
	for name := range config.Sysctl {
		walls.SetToOne = append(walls.SetToOne, "/proc/sys/"+strings.ReplaceAll(name, ".", "/"))
	}
	return walls
}

package template

import (
	"github.com/opencontainers/cgroups"
	"github.com/opencontainers/runc/libcontainer/configs"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"box/sandbox/internal/jail/idmap"
	"box/sandbox/internal/jail/pid1"
	"box/sandbox/internal/jail/rootfs"
	"box/sandbox/internal/plan"
)

// config describes the template to libcontainer. The seccomp filter and the
// cgroup are not in it: PID 1 puts those on the command alone.
func config(id, root string, owner rootfs.Owner, awaitRoot func() error) *configs.Config {
	// PID 1 needs these to build the walls, to map uid 0 for the command, and to drop them all before the command starts.
	forLaunch := []string{"CAP_SYS_ADMIN", "CAP_SYS_RESOURCE", "CAP_SETFCAP", "CAP_SETPCAP"}
	if owner.Image.Many() {
		forLaunch = append(forLaunch, "CAP_SETUID", "CAP_SETGID")
	}
	ids := owner.Image.Beside(idmap.IDs{}, owner.IDs, idmap.IDs{UID: 1, GID: 1})
	return &configs.Config{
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
		UIDMappings:     convert(ids.UIDs),
		GIDMappings:     convert(ids.GIDs),
		RootlessEUID:    !owner.StandIn && !owner.Image.Many(),
		RootlessCgroups: true,
		Cgroups:         &cgroups.Cgroup{Name: "box-" + id + "-unused", Rootless: true, Resources: &cgroups.Resources{}},
		Capabilities:    &configs.Capabilities{Bounding: forLaunch, Effective: forLaunch, Permitted: forLaunch},
		NoNewPrivileges: true,                                   // guard: no new privileges
		Networks:        []*configs.Network{{Type: "loopback"}}, // guard: the network namespace (2)
		Mounts:          kernelMounts(root),
		NoNewKeyring:    true, // Walls decides
	}
}

func convert(ranges idmap.Ranges) (converted []configs.IDMap) {
	for _, r := range ranges {
		converted = append(converted, configs.IDMap{ContainerID: int64(r.ContainerID), HostID: int64(r.HostID), Size: int64(r.Size)})
	}
	return converted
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

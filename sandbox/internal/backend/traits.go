package backend

import (
	"cmp"
	"fmt"

	"box/policy"
)

// Feature is a set of things that a policy or a caller can ask for, and that not every backend has.
type Feature uint

// The features.
const (
	Audit Feature = 1 << iota
	CommandRules
	// PidsByCgroup is limits.pids under limits.strict.
	PidsByCgroup
	// CPUsByPausing is limits.cpus on a host with no cgroup for it.
	CPUsByPausing
	DirectChanges
	NamedBoxes
	MultiUser
	// FilteredRoot is syscalls.deny in a multi-user image.
	FilteredRoot
	Images
	// Network is all that lets a command reach something, or be reached.
	Network
	SyscallRules
	Seed
)

// OfLinux is what every backend has whose commands are Linux programs.
const OfLinux = Images | Network | SyscallRules

// Traits is what a backend declares about itself. Whatever is not in Features is refused.
type Traits struct {
	Features Feature
	// Why holds the reason for each feature that is missing.
	Why map[Feature]string
	// Guest is true if commands run on a kernel of their own. The host then sees only that kernel's processes.
	Guest bool
	// Modules is true if commands are WebAssembly modules. The Kernel is then a Runtime.
	Modules bool
	// Machine is true if that guest is a virtual machine. Its own kernel then holds the commands to limits.memory and limits.pids.
	Machine bool
}

// Has reports whether the backend has a feature.
func (t Traits) Has(feature Feature) bool { return t.Features&feature != 0 }

// Use is what a policy does not say about a jail.
type Use struct {
	Named bool
	// LacksCPUCgroup is true once it is known that the host has none to give. NoCgroup then says why.
	LacksCPUCgroup bool
	NoCgroup       string
}

// Refuse names the first thing that is asked for and that the backend cannot enforce.
func (t Traits) Refuse(p *policy.Policy, use Use) error {
	for _, option := range []struct {
		set          bool
		needs        Feature
		name, detail string
	}{
		{p.Audit, Audit, "audit", ""},
		{len(p.Commands.Deny) > 0, CommandRules, "commands.deny", ""},
		{len(p.Commands.Ask) > 0, CommandRules, "commands.ask", ""},
		{p.Limits.Strict && p.Limits.Pids != policy.None, PidsByCgroup, "limits.strict", ""},
		{p.Limits.CPUs != policy.None && use.LacksCPUCgroup, CPUsByPausing, "limits.cpus", "that takes a cgroup, and " + use.NoCgroup},
		{p.Filesystem.Changes == policy.Direct, DirectChanges, "filesystem.changes", ""},
		{p.MultiUser || p.User != "", MultiUser, "multi_user, which a user or a built image implies", ""},
		{p.Image != "", Images, "image", ""},
		{len(p.Secrets) > 0, Network, "secrets", ""},
		{len(p.Network.HTTP) > 0, Network, "network.http", ""},
		{len(p.Network.Allow) > 0, Network, "network.allow", ""},
		{p.Network.Ask, Network, "network.ask", ""},
		{len(p.Network.Publish) > 0, Network, "network.publish", ""},
		{len(p.Syscalls.Allow) > 0, SyscallRules, "syscalls.allow", ""},
		{len(p.Syscalls.Deny) > 0, SyscallRules, "syscalls.deny", ""},
		{(p.MultiUser || p.User != "") && len(p.Syscalls.Deny) > 0, FilteredRoot, "syscalls.deny in a multi-user image", ""},
		{p.Seed != "", Seed, "seed", "only a module's clocks and randomness can be fixed, under isolation wasm"},
		{use.Named, NamedBoxes, "a named box", ""},
	} {
		if option.set && !t.Has(option.needs) { // guard: a backend refuses what it cannot enforce
			reason := cmp.Or(option.detail, t.Why[option.needs], "it has no such feature")
			return fmt.Errorf("isolation %s cannot enforce %s: %s; leave one of the two out", p.Isolation, option.name, reason)
		}
	}
	return nil
}

// CgroupLimits returns the limits for the jail's cgroup. A guest kernel needs
// host tasks of its own, and some for each of the command's.
func (t Traits) CgroupLimits(set policy.Limits) policy.Limits {
	const kernelTasks, perGuestTask = 1024, 16
	if t.Machine && set.Memory != policy.None {
		const forMonitor = 256 << 20
		set.Memory = MachineMemory(set.Memory) + forMonitor
	}
	if t.Guest && set.Pids != policy.None {
		set.Pids = min(kernelTasks+perGuestTask*min(set.Pids, MostTasks), MostTasks)
	}
	return set
}

// MostTasks is the most that a kernel can have.
const MostTasks = 4 << 20

// MachineMemory returns the memory of a virtual machine whose commands have a limit. The rest is for its kernel and its initramfs.
func MachineMemory(limit int64) int64 {
	const forKernel, largest = 160 << 20, 1 << 50
	limit = min(limit, largest)
	return limit + limit/32 + forKernel
}

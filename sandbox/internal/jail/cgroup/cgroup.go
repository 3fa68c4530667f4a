// Package cgroup gives the command a cgroup of its own, where the host allows.
// Box's own processes stay outside it, so they count towards no limit.
package cgroup

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/opencontainers/cgroups"
	"github.com/opencontainers/cgroups/fs"
	"github.com/opencontainers/cgroups/fs2"
	"golang.org/x/sys/unix"

	"box/policy"
)

// The controllers that box uses.
const (
	Memory = "memory"
	Pids   = "pids"
	CPU    = "cpu"
	// CPUTime is a controller on v1, and part of every cgroup on v2.
	CPUTime = "cpuacct"
)

const cpuPeriodMicroseconds = 100_000

// Request describes the cgroup to make.
type Request struct {
	Name   string
	Limits policy.Limits
	// RuntimeDir is the caller's XDG_RUNTIME_DIR, where their systemd listens.
	RuntimeDir string
	// Note records the folders before they are made, so that a later run can remove them if this one is killed.
	Note func(dirs []string) error
}

// Group is the command's cgroup. It may have any of the controllers, or none.
type Group struct {
	// Missing says why a controller could not be had.
	Missing  string
	Warnings []string

	unified bool
	limits  policy.Limits
	// taskRoom is how many tasks the caller's own pids limit leaves for the command, or 0 without such a limit.
	taskRoom int64
	// dirs maps each controller in force to its folder.
	dirs map[string]string
	// mounts holds the mount points of those folders.
	mounts []string
	// pin is an empty cgroup that keeps systemd from disabling the controllers, or "". See placeBelow.
	pin string
	// moveBack undoes box's move out of its own cgroup, if there was one.
	moveBack func()
}

// Create makes the group and sets its limits. A host that offers no cgroup is
// no error: the group then has no controllers.
func Create(request Request) (*Group, error) {
	g := &Group{unified: cgroups.IsCgroup2UnifiedMode(), limits: request.Limits, dirs: map[string]string{}}
	place := g.placeV1
	if g.unified {
		place = g.placeV2
	}
	if err := place(request); err != nil {
		g.Missing = err.Error()
	}
	if len(g.dirs) == 0 {
		return g, nil
	}
	if g.Has(Pids) {
		g.taskRoom = taskRoom(g.dirs[Pids])
	}
	if err := g.setLimits(); err != nil {
		return nil, errors.Join(fmt.Errorf("set the cgroup's limits: %w", err), g.Remove())
	}
	return g, nil
}

// Has reports whether a controller is in force.
func (g *Group) Has(controller string) bool { return g.dirs[controller] != "" }

func (g *Group) folders() []string {
	return slices.Compact(slices.Sorted(maps.Values(g.dirs)))
}

func (g *Group) setLimits() error {
	resources := &cgroups.Resources{SkipDevices: true}
	if g.Has(Memory) && g.limits.Memory != policy.None {
		resources.Memory = g.limits.Memory
		g.limitSwap(resources)
	}
	if tasks := g.maxTasks(); g.Has(Pids) && tasks != policy.None {
		resources.PidsLimit = &tasks
	}
	if g.Has(CPU) && g.limits.CPUs != policy.None {
		resources.CpuPeriod, resources.CpuQuota = cpuPeriodMicroseconds, int64(g.limits.CPUs*cpuPeriodMicroseconds)
	}
	var manager cgroups.Manager
	var err error
	if config := (&cgroups.Cgroup{Resources: resources}); g.unified {
		manager, err = fs2.NewManager(config, g.dirs[CPUTime])
	} else {
		manager, err = fs.NewManager(config, maps.Clone(g.dirs))
	}
	if err != nil {
		return err
	}
	return manager.Set(resources)
}

// limitSwap allows no swap, or the command could outgrow its limit there.
func (g *Group) limitSwap(resources *cgroups.Resources) {
	if _, err := os.Stat(filepath.Join(g.dirs[Memory], g.pick("memory.memsw.limit_in_bytes", "memory.swap.max"))); err == nil {
		resources.MemorySwap = resources.Memory // the sum of both
	} else if info := new(unix.Sysinfo_t); unix.Sysinfo(info) != nil || info.Totalswap > 0 {
		g.Warnings = append(g.Warnings, "the memory limit does not cover swap, which this kernel does not count; boot it with swapaccount=1")
	}
}

// pick chooses between the names that cgroup v1 and v2 have for one thing.
func (g *Group) pick(v1, v2 string) string {
	if g.unified {
		return v2
	}
	return v1
}

// JoinFiles opens the files in which writing 0 moves the writer into the group.
func (g *Group) JoinFiles() ([]*os.File, error) {
	var files []*os.File
	for _, dir := range g.folders() {
		// On v1, moving one thread skips a machine-wide lock that takes milliseconds.
		file, err := cgroups.OpenFile(dir, g.pick("tasks", "cgroup.procs"), os.O_WRONLY)
		if err != nil {
			return files, err
		}
		files = append(files, file)
	}
	return files, nil
}

// Remove deletes the group, which must be empty.
func (g *Group) Remove() error {
	var errs []error
	for _, dir := range g.folders() {
		errs = append(errs, cgroups.RemovePath(dir))
	}
	if g.pin != "" {
		errs = append(errs, cgroups.RemovePath(g.pin))
	}
	if g.moveBack != nil {
		g.moveBack()
	}
	return errors.Join(errs...)
}

// Sibling makes another group next to this one, which saves a job the search for a place.
// It has those of this one's controllers that its limits need.
func (g *Group) Sibling(request Request) (*Group, error) {
	sibling := &Group{Missing: g.Missing, unified: g.unified, limits: request.Limits, taskRoom: g.taskRoom, dirs: map[string]string{}}
	dirs := map[string]string{}
	for controller, dir := range g.dirs {
		if controller != CPU || request.Limits.CPUs != policy.None {
			dirs[controller] = filepath.Join(filepath.Dir(dir), request.Name)
		}
	}
	err := sibling.make(request, dirs)
	if err == nil && len(dirs) > 0 {
		err = sibling.setLimits()
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("make the job's cgroup: %w", err), sibling.Remove())
	}
	return sibling, nil
}

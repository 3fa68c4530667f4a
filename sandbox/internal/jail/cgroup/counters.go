package cgroup

import (
	"time"

	"github.com/opencontainers/cgroups/fscommon"

	"box/policy"
)

// read returns a controller's counter: a file's one number, or the one after key.
func (g *Group) read(controller, file, key string) (int64, bool) {
	if !g.Has(controller) {
		return 0, false
	}
	if key == "" {
		n, err := fscommon.GetCgroupParamInt(g.dirs[controller], file)
		return n, err == nil
	}
	n, err := fscommon.GetValueByKey(g.dirs[controller], file, key)
	return int64(n), err == nil
}

// CPUUsed returns the group's CPU time, if it is counted.
func (g *Group) CPUUsed() (time.Duration, bool) {
	if g.unified {
		microseconds, ok := g.read(CPUTime, "cpu.stat", "usage_usec")
		return time.Duration(microseconds) * time.Microsecond, ok
	}
	nanoseconds, ok := g.read(CPUTime, "cpuacct.usage", "")
	return time.Duration(nanoseconds), ok
}

// PeakMemory returns the group's highest use, if the kernel keeps it.
func (g *Group) PeakMemory() (int64, bool) {
	return g.read(Memory, g.pick("memory.max_usage_in_bytes", "memory.peak"), "")
}

// PeakPids returns the group's highest count, if the kernel keeps it.
func (g *Group) PeakPids() (int64, bool) { return g.read(Pids, "pids.peak", "") }

// MemoryHit reports whether this group's own limit killed a process. The count of kills
// is not enough, since it includes those at the caller's limit and when the host ran out.
func (g *Group) MemoryHit() bool {
	if kills := g.MemoryKills(); kills == 0 || g.limits.Memory == policy.None {
		return false
	}
	if g.unified {
		atLimit, _ := g.read(Memory, "memory.events", "oom")
		return atLimit > 0
	}
	const largestCharge = 2 << 20 // a huge page
	peak, _ := g.PeakMemory()
	withSwap, _ := g.read(Memory, "memory.memsw.max_usage_in_bytes", "")
	return max(peak, withSwap) >= g.limits.Memory-largestCharge
}

// PidsHit reports whether this group's own limit refused a process or thread. The count
// of refusals is not enough, since it can include those at the caller's limit.
func (g *Group) PidsHit() bool {
	peak, known := g.PeakPids()
	return g.RefusedForks() > 0 && g.limits.Pids != policy.None && !g.crowded() && (!known || peak >= g.limits.Pids)
}

// MemoryKills counts the group's processes that were killed for memory, at its own limit or an outer one.
func (g *Group) MemoryKills() int64 {
	kills, _ := g.read(Memory, g.pick("memory.oom_control", "memory.events"), "oom_kill")
	return kills
}

// RefusedForks counts the processes and threads that were refused, at its own limit or an outer one.
func (g *Group) RefusedForks() int64 {
	refusals, _ := g.read(Pids, "pids.events", "max")
	return refusals
}

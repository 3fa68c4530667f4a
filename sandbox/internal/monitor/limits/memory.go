package limits

import (
	"maps"
	"time"

	"golang.org/x/sys/unix"

	"box/policy"
	"box/sandbox/internal/jail/cgroup"
)

// memoryMeter enforces the memory limit where there is no cgroup. As the kernel would,
// it kills the largest process when all of them together are over the limit.
type memoryMeter struct {
	watch *Watch
	Jail
	peak int64
	// boundAtPeak is the quick upper bound when the peak was last measured.
	boundAtPeak int64
	// hostShared is the host's shared memory at its lowest during the run.
	hostShared int64
	victims    map[int]bool
}

func hostSharedMemory() int64 {
	var info unix.Sysinfo_t
	_ = unix.Sysinfo(&info) // it fails only on a bad pointer
	return int64(info.Sharedram) * int64(info.Unit)
}

// check enforces the limit, and returns the soonest that the command could reach it.
func (m *memoryMeter) check(procs []process, previous map[int]process) time.Duration {
	if m.Group.Has(cgroup.Memory) {
		return longestPause
	}
	// Forget the victims that are gone, since a named box lives long enough to reuse their pids.
	maps.DeleteFunc(m.victims, func(pid int, _ bool) bool { return previous[pid].pid == 0 })
	var counted []process
	for _, p := range procs {
		// A new child may be a vfork, which shows its parent's memory as its own.
		if _, seen := previous[p.pid]; (seen || !p.forked) && !m.victims[p.pid] {
			counted = append(counted, p)
		}
	}
	used := m.upperBound(counted)
	overLimit := func() bool { return m.Limits.Memory != policy.None && used > m.Limits.Memory }
	if overLimit() || used > m.boundAtPeak+m.boundAtPeak/8 {
		m.boundAtPeak = max(m.boundAtPeak, used)
		var largest int
		used, largest = m.measure(counted)
		m.peak = max(m.peak, used)
		if overLimit() && m.Guest {
			m.watch.exceed(Memory) // these are the guest kernel's own processes, and it cannot lose one
		} else if overLimit() && largest != 0 { // guard: memory, by sampling
			m.watch.hit(Memory)
			m.victims[largest] = true
			m.Procs.signal(largest, unix.SIGKILL)
		}
	}
	if m.Limits.Memory == policy.None {
		return longestPause
	}
	return timeToFill(float64(m.Limits.Memory-used), fastestFill)
}

// upperBound is quick. It counts a shared page once for each process, and all
// of the host's new shared memory, since a memfd shows in no process.
func (m *memoryMeter) upperBound(procs []process) int64 {
	shared := hostSharedMemory()
	m.hostShared = min(m.hostShared, shared)
	bound := max(shared-m.hostShared, usedBytes(m.SharedMemory))
	for _, p := range procs {
		bound += kilobytes(m.Procs.read(m.Procs.liveTask(p), "status"), "RssAnon", "RssShmem", "VmSwap")
	}
	return bound
}

// measure is slow, and counts each page once. Cached files are left out, since
// the kernel takes those back.
func (m *memoryMeter) measure(procs []process) (used int64, largest int) {
	var mappedShared int64
	most := int64(-1)
	for _, p := range procs {
		rollup := m.Procs.read(m.Procs.liveTask(p), "smaps_rollup")
		private, shared := kilobytes(rollup, "Pss_Anon", "SwapPss"), kilobytes(rollup, "Pss_Shmem")
		used, mappedShared = used+private, mappedShared+shared
		if p.alive() && private+shared > most {
			most, largest = private+shared, p.pid
		}
	}
	// The mapped pages may be those of the files, so the two are not added.
	return used + max(mappedShared, usedBytes(m.SharedMemory)+m.Procs.unnamedBytes(isMemfd)), largest
}

// usedBytes returns how much of the filesystem at path is taken, or 0 if there is none.
func usedBytes(path string) int64 {
	var fs unix.Statfs_t
	if unix.Statfs(path, &fs) != nil {
		return 0
	}
	return int64(fs.Blocks-fs.Bfree) * fs.Bsize
}

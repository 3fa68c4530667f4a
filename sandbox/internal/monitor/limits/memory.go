package limits

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"box/policy"
	"box/sandbox/internal/jail/cgroup"
)

// crowd is the number of running processes from which they starve the sampler of CPU time.
const crowd = 8

// peakPrecision is the part of the peak by which it may be too low: an eighth.
const peakPrecision = 8

// memoryMeter enforces the memory limit where there is no cgroup. As the kernel would,
// it kills the largest processes when all of them together are over the limit.
type memoryMeter struct {
	watch *Watch
	Jail
	peak int64
	// boundAtPeak is the quick upper bound when the peak was last measured.
	boundAtPeak int64
	// used and free are the command's memory, or a bound on it, and the host's free memory, at the last sample.
	used, free int64
	shared     sharedMeter
	victims    map[int]bool
	// held lists the processes that holdCrowd has stopped.
	held []int
	// seenUsed and seenFree are used and free at the last sample that read everything, and seenAt is when that was.
	seenUsed, seenFree int64
	seenAt             time.Time
}

func newMemoryMeter(w *Watch) *memoryMeter {
	free, shared := hostMemory()
	return &memoryMeter{watch: w, Jail: w.jail, free: free, seenFree: free, seenAt: time.Now(), shared: sharedMeter{host: shared, lowest: shared}, victims: map[int]bool{}}
}

func hostMemory() (free, shared int64) {
	var info unix.Sysinfo_t
	_ = unix.Sysinfo(&info) // it fails only on a bad pointer
	return int64(info.Freeram) * int64(info.Unit), int64(info.Sharedram) * int64(info.Unit)
}

// check enforces the limit, and returns the soonest that the command could reach it.
func (m *memoryMeter) check(first process, procs []process, previous map[int]process) time.Duration {
	if m.Group.Has(cgroup.Memory) {
		return longestPause
	}
	free, shared := hostMemory()
	m.shared.note(shared, append([]process{first}, procs...))
	// Forget the victims that are gone, since a named box lives long enough to reuse their pids.
	maps.DeleteFunc(m.victims, func(pid int, _ bool) bool { return previous[pid].pid == 0 })
	var counted []process
	var grown int64
	for _, p := range procs {
		// A new child may be a vfork, which shows its parent's memory as its own.
		if before, seen := previous[p.pid]; (seen || !p.forked) && !m.victims[p.pid] {
			counted, grown = append(counted, p), grown+p.resident-before.resident
		}
	}
	// Resident pages include shared ones, so the host must have lost as much.
	if m.isOver(m.used + min(grown, m.free-free)) {
		m.holdCrowd(procs)
	}
	defer m.release()
	own, others := m.upperBound(counted)
	switch m.used, m.free = own+others, free; {
	case !m.isOver(m.used) && len(counted) <= 1 && others <= own/peakPrecision:
		// A lone process shares no page with another, so the slow count would say the same.
		m.peak = max(m.peak, own)
	case m.isOver(m.used) || m.used > m.boundAtPeak+m.boundAtPeak/peakPrecision:
		m.boundAtPeak = max(m.boundAtPeak, m.used)
		m.enforce(m.measure(counted))
	}
	if m.Limits.Memory == policy.None {
		return longestPause
	}
	return timeToFill(float64(m.Limits.Memory-m.used), fastestFill)
}

// hostSurged takes one system call. It reports whether the host has lost enough memory since the last sample for the command
// to be over its limit. A command that stays just below that would trip it all the time, so a small loss never does.
func (m *memoryMeter) hostSurged() bool {
	if m.Group.Has(cgroup.Memory) {
		return false
	}
	free, _ := hostMemory()
	return m.isOver(m.used+m.free-free) && m.free-free > m.Limits.Memory/8
}

func (m *memoryMeter) isOver(used int64) bool {
	return m.Limits.Memory != policy.None && used > m.Limits.Memory
}

// holdCrowd stops the running processes if they are many, since they would go on allocating during a slow count.
// It spares the leaders of process groups, whose shell would take the job for suspended.
func (m *memoryMeter) holdCrowd(procs []process) {
	running := slices.DeleteFunc(slices.Clone(procs), func(p process) bool { return !p.running || p.pid == p.group })
	if len(running) < crowd || m.Guest {
		return
	}
	for _, p := range running {
		m.Procs.signal(p.pid, unix.SIGSTOP)
		m.held = append(m.held, p.pid)
	}
}

func (m *memoryMeter) release() {
	m.held = slices.DeleteFunc(m.held, func(pid int) bool { return !m.Procs.signal(pid, unix.SIGCONT) })
}

// noteSight ends the run if box has lacked the descriptors to count for a while, and the limit may have been passed meanwhile.
func (m *memoryMeter) noteSight(complete bool) {
	switch {
	case complete || m.Group.Has(cgroup.Memory):
		m.seenUsed, m.seenFree, m.seenAt = m.used, m.free, time.Now()
	case time.Since(m.seenAt) > blindTime && m.isOver(m.seenUsed+m.seenFree-m.free): // guard: memory that cannot be counted
		m.watch.giveUp(Memory, unix.EMFILE)
	}
}

// share is the memory that one live process accounts for.
type share struct {
	pid   int
	bytes int64
}

// enforce kills the largest process, and then as many more as it takes for the rest to fit.
func (m *memoryMeter) enforce(used int64, shares []share) {
	if m.used, m.peak = used, max(m.peak, used); !m.isOver(used) { // guard: memory, by sampling
		return
	}
	if m.Guest {
		m.watch.exceed(Memory) // these are the guest kernel's own processes, and it cannot lose one
		return
	}
	// What no process accounts for, such as a memfd, may go with the first victim, so it costs no second one.
	var rest int64
	for _, s := range shares {
		rest += s.bytes
	}
	slices.SortStableFunc(shares, func(a, b share) int { return cmp.Compare(b.bytes, a.bytes) })
	for _, s := range shares {
		m.watch.hit(Memory)
		m.victims[s.pid] = !m.Procs.signal(s.pid, unix.SIGKILL)
		if rest -= s.bytes; !m.isOver(rest) { // guard: one count ends a whole crowd
			return
		}
	}
}

// upperBound is quick. own counts a shared page once for each process. others is all
// of the host's new shared memory, since a memfd shows in no process.
func (m *memoryMeter) upperBound(procs []process) (own, others int64) {
	for _, p := range procs {
		own += kilobytes(m.Procs.read(m.Procs.liveTask(p), "status"), "RssAnon", "RssShmem", "VmSwap")
	}
	return own, max(m.shared.hostGrowth(), usedBytes(m.SharedMemory))
}

// measure is slow, and counts each page once. Cached files are left out, since
// the kernel takes those back.
func (m *memoryMeter) measure(procs []process) (used int64, shares []share) {
	var mapped int64
	for _, p := range procs {
		rollup := m.Procs.read(m.Procs.liveTask(p), "smaps_rollup")
		private, shared := kilobytes(rollup, "Pss_Anon", "SwapPss"), kilobytes(rollup, "Pss_Shmem")
		if used, mapped = used+private, mapped+shared; p.alive() {
			shares = append(shares, share{p.pid, private + shared})
		}
	}
	// The mapped pages may be those of the files, so the two are not added.
	files := usedBytes(m.SharedMemory) + m.Procs.unnamedBytes(isMemfd)
	shared := max(mapped, files)
	if m.shared.filled <= shared { // guard: shared anonymous memory
		return used + shared, shares
	}
	size, holders := m.Procs.sharedRegions(procs)
	unmapped := max(0, min(m.shared.filled, files+size)-shared)
	for i, s := range shares {
		if holders[s.pid] {
			shares[i].bytes += unmapped / int64(len(holders))
		}
	}
	return used + shared + unmapped, shares
}

// usedBytes returns how much of the filesystem at path is taken, or 0 if there is none.
func usedBytes(path string) int64 {
	var fs unix.Statfs_t
	if unix.Statfs(path, &fs) != nil {
		return 0
	}
	return int64(fs.Blocks-fs.Bfree) * fs.Bsize
}

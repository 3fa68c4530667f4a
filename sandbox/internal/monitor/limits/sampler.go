package limits

import (
	"runtime"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"box/policy"
	"box/receipt"
	"box/sandbox/internal/jail/cgroup"
	"box/sandbox/internal/jail/pid1"
)

const (
	// fastestFork is more tasks a second than a command can start.
	fastestFork = 100_000
	// A box is quiet if its processes use at most one part in quietShare of a CPU.
	quietShare = 20
	// throttlePause and throttleBurst are the period and the largest burst of throttle.
	throttlePause = 10 * time.Millisecond
	throttleBurst = 50 * time.Millisecond
)

// sampler follows the processes: their CPU time, their number and their memory.
type sampler struct {
	watch *Watch
	Jail
	memory *memoryMeter

	started, last time.Time
	// restUntil holds back the next sample, to bound the cost.
	restUntil time.Time
	cpuCounter
	// cpu never falls.
	cpu time.Duration
	// boot is the CPU time that a guest's kernel took to start.
	boot time.Duration
	// credit is the CPU time that the rate still allows.
	credit    time.Duration
	paused    bool
	peakTasks int64
}

func (s *sampler) excludeBoot() {
	var counted bool
	if s.boot, counted = s.Group.CPUUsed(); !counted {
		s.boot = s.sum(s.Procs.list())
	}
}

// sample returns the pause until the next one.
func (s *sampler) sample() time.Duration {
	now := time.Now()
	if now.Before(s.restUntil) && !s.memory.hostSurged() {
		return shortestPause
	}
	cost := ownCPUTime()
	// Samples are frequent at first, so that a short run's peaks are seen.
	pause := min(longestPause, shortestPause+now.Sub(s.started)/4)
	cpu, counted := s.Group.CPUUsed()
	isQuiet := s.Named && len(s.watch.openCommands()) == 0
	if !counted || !s.Group.Has(cgroup.Memory) || !s.Group.Has(cgroup.Pids) {
		starved := s.Procs.starved.Load()
		first, procs := s.Procs.list()
		// A new process may be counted only from its second sample.
		isQuiet = isQuiet && !slices.ContainsFunc(procs, func(p process) bool { return p.running || s.previous[p.pid].pid == 0 })
		// With no command, there is no receipt to name a hit in, and the rlimit holds anyway.
		if forTasks := s.checkTasks(countTasks(procs)); !isQuiet || s.ExemptFromRlimit {
			pause = min(pause, forTasks)
		}
		pause = min(pause, s.memory.check(first, procs, s.previous))
		s.memory.noteSight(s.Procs.starved.Load() == starved)
		if sampled := s.sum(first, procs); !counted {
			cpu = sampled
		}
	}
	cpu -= s.boot
	spent := max(0, cpu-s.cpu)
	pause = min(pause, s.checkCPUTime(cpu), s.throttle(spent, now.Sub(s.last)))
	s.watch.isQuiet.Store(isQuiet && spent <= now.Sub(s.last)/quietShare)
	s.last = now
	// Sampling takes at most a quarter of one CPU, however large the tree, unless memory is going fast.
	// Time spent waiting for a CPU is no cost, or the busier the command, the less it would be watched.
	s.restUntil = time.Now().Add(3 * min(time.Since(now), ownCPUTime()-cost))
	return pause
}

func ownCPUTime() time.Duration {
	var used unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &used) // it fails only on a bad pointer
	return time.Duration(used.Nano())
}

func countTasks(procs []process) int64 {
	var tasks int64
	for _, p := range procs {
		tasks += max(1, p.threads)
	}
	return tasks
}

// cpuCounter sums the CPU time of a tree of processes, from sample to sample.
type cpuCounter struct {
	previous map[int]process
	// dropped is the time of dead processes whose parents ignore SIGCHLD, which the kernel adds to no parent.
	dropped time.Duration
}

func (s *cpuCounter) sum(first process, procs []process) time.Duration {
	sum := first.reapedCPU
	current := make(map[int]process, len(procs))
	for _, p := range procs {
		current[p.pid] = p
		sum += p.cpu + p.reapedCPU
	}
	for pid, p := range s.previous {
		if _, alive := current[pid]; !alive && current[p.parent].ignoresChildren {
			s.dropped += p.cpu + p.reapedCPU
		}
	}
	s.previous = current
	return sum + s.dropped
}

func (s *sampler) checkCPUTime(cpu time.Duration) time.Duration {
	s.cpu = max(s.cpu, cpu)
	if s.Limits.CPUTime == policy.None {
		return longestPause
	}
	if s.cpu > s.Limits.CPUTime { // guard: cpu_time
		s.watch.exceed(CPUTime)
	}
	return timeToFill((s.Limits.CPUTime - s.cpu).Seconds(), float64(runtime.NumCPU()))
}

func (s *sampler) checkTasks(tasks int64) time.Duration {
	if s.Guest {
		return longestPause
	}
	s.peakTasks = max(s.peakTasks, tasks)
	switch allowed := s.MaxTasks(); {
	case allowed == 0:
		return longestPause
	case tasks > allowed && s.ExemptFromRlimit:
		s.watch.exceed(Pids)
	case tasks >= allowed:
		s.watch.hit(Pids)
	}
	return timeToFill(float64(s.Limits.Pids-tasks), fastestFork)
}

// throttle enforces limits.cpus without a cgroup: it stops every process while they have used more than the rate allows.
func (s *sampler) throttle(spent, elapsed time.Duration) time.Duration {
	if s.Limits.CPUs == policy.None || s.Group.Has(cgroup.CPU) {
		return longestPause
	}
	allowance := func(d time.Duration) time.Duration { return time.Duration(float64(d) * s.Limits.CPUs) }
	s.credit = min(s.credit+allowance(elapsed)-spent, allowance(throttleBurst))
	// A signal that is lost is sent again at the next sample.
	if s.credit < 0 {
		s.paused = s.SignalAll(unix.SIGSTOP) == nil || s.paused
	} else if s.paused && !s.watch.Frozen.Load() {
		s.paused = s.SignalAll(unix.SIGCONT) != nil
	}
	return throttlePause
}

func (s *sampler) finish(reaped pid1.Finished) receipt.Usage {
	cpu, counted := s.Group.CPUUsed()
	if cpu -= s.boot; !counted {
		cpu = reaped.CPU + s.dropped
	}
	s.checkCPUTime(cpu)
	usage := receipt.Usage{CPUMS: new(s.cpu.Milliseconds())}

	if peak, ok := s.Group.PeakMemory(); ok {
		usage.PeakMemoryBytes = &peak
	} else if !s.Group.Has(cgroup.Memory) && max(s.memory.peak, reaped.LargestProcess) > 0 {
		usage.PeakMemoryBytes = new(max(s.memory.peak, reaped.LargestProcess))
	}
	if peak, ok := s.Group.PeakPids(); ok && !s.Guest {
		// The kernel's peak can include the fork that it then refused.
		if s.Limits.Pids != policy.None {
			peak = min(peak, s.Limits.Pids)
		}
		usage.PeakPids = &peak
	} else if !s.countsInCgroup() {
		usage.PeakPids = &s.peakTasks
	}
	return usage
}

package limits

import (
	"runtime"
	"slices"
	"time"

	"box/policy"
	"box/receipt"
	"box/sandbox/internal/jail/pid1"
)

// CommandWatch watches one command in a named box. If the box hits a limit while the command
// runs, that is reported for the command, whichever process caused it.
type CommandWatch struct {
	// Exceeded delivers the first limit for which the command must be stopped.
	Exceeded chan string

	watch   *Watch
	reaper  int
	cpuTime time.Duration
	hits    []string
	before  cgroupEvents
	ended   chan struct{}
}

// Begin starts to watch the command that runs below a reaper.
func (w *Watch) Begin(reaper int, cpuTime time.Duration) *CommandWatch {
	w.disk.tolerateExcess()
	t := &CommandWatch{Exceeded: make(chan string, 1), watch: w, reaper: reaper, cpuTime: cpuTime, before: w.cgroupEvents(), ended: make(chan struct{})}
	w.mu.Lock()
	w.commands = append(slices.Clip(w.commands), t)
	w.isQuiet.Store(false)
	close(w.begun)
	w.begun = make(chan struct{})
	w.mu.Unlock()
	if cpuTime != policy.None {
		go t.enforceCPUTime()
	}
	return t
}

func (w *Watch) openCommands() []*CommandWatch {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.commands
}

func (t *CommandWatch) enforceCPUTime() {
	var counter cpuCounter
	for {
		used := counter.sum(t.watch.jail.Procs.below(t.reaper))
		if used > t.cpuTime {
			trySend(t.Exceeded, CPUTime)
		}
		select {
		case <-t.ended:
			return
		case <-time.After(min(usualPause, timeToFill((t.cpuTime-used).Seconds(), float64(runtime.NumCPU())))):
		}
	}
}

// End takes the last measurements. The box's peaks include other commands, so CPU and memory are the reaper's figures.
func (t *CommandWatch) End(reaped *pid1.Finished) Verdict {
	close(t.ended)
	w, usage := t.watch, receipt.Usage{DiskBytes: t.watch.disk.measureIfCheap()}
	var warnings []string
	w.judgeCgroup(t.before, &t.hits, &warnings)
	if w.jail.Machine != nil {
		w.judgeMachine(reaped, &t.hits)
	}
	if reaped != nil {
		usage.CPUMS, usage.PeakMemoryBytes = new(reaped.CPU.Milliseconds()), &reaped.LargestProcess
		if t.cpuTime != policy.None && reaped.CPU > t.cpuTime {
			trySend(t.Exceeded, CPUTime)
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.commands = slices.DeleteFunc(slices.Clone(w.commands), func(other *CommandWatch) bool { return other == t })
	return Verdict{Usage: usage, Hits: t.hits, Warnings: append(warnings, w.warnings...)} // guard: a named box tells of the caller's task limit
}

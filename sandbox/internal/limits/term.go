package limits

import (
	"runtime"
	"slices"
	"time"

	"box/policy"
	"box/receipt"
	"box/sandbox/internal/pid1"
)

// Term is one command's time in a named box. A hit of one of the box's limits
// meanwhile is the command's too, whichever process caused it.
type Term struct {
	// Exceeded delivers the first limit for which the command must be stopped.
	Exceeded chan string

	watch           *Watch
	shepherd        int
	cpuTime         time.Duration
	hits            []string
	kills, refusals int64
	ended           chan struct{}
}

// Begin opens the term of the command below a shepherd.
func (w *Watch) Begin(shepherd int, cpuTime time.Duration) *Term {
	group := w.jail.Group
	t := &Term{Exceeded: make(chan string, 1), watch: w, shepherd: shepherd, cpuTime: cpuTime, kills: group.MemoryKills(), refusals: group.RefusedForks(), ended: make(chan struct{})}
	w.mu.Lock()
	w.terms = append(slices.Clip(w.terms), t)
	w.mu.Unlock()
	if cpuTime != policy.None {
		go t.holdCPUTime()
	}
	return t
}

func (w *Watch) openTerms() []*Term {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.terms
}

func (t *Term) holdCPUTime() {
	var counter cpuCounter
	for {
		used := counter.sum(t.watch.jail.Procs.below(t.shepherd))
		if used > t.cpuTime {
			offer(t.Exceeded, CPUTime)
		}
		select {
		case <-t.ended:
			return
		case <-time.After(timeToFill((t.cpuTime - used).Seconds(), float64(runtime.NumCPU()))):
		}
	}
}

// End takes the last measure. The box's peaks are not the command's, so it gives only what the shepherd saw.
func (t *Term) End(reaped *pid1.Finished) Verdict {
	close(t.ended)
	w, usage := t.watch, receipt.Usage{DiskBytes: t.watch.disk.glance()}
	if w.jail.Group.MemoryKills() > t.kills && w.jail.Group.MemoryHit() {
		w.addOnce(&t.hits, Memory)
	}
	var warnings []string
	if w.jail.Group.RefusedForks() > t.refusals {
		if w.jail.Group.PidsHit() {
			w.addOnce(&t.hits, Pids)
		} else if warning := w.jail.Group.CrowdingWarning(); warning != "" {
			warnings = append(warnings, warning)
		}
	}
	if reaped != nil {
		usage.CPUMS, usage.PeakMemoryBytes = new(reaped.CPU.Milliseconds()), &reaped.LargestProcess
		if t.cpuTime != policy.None && reaped.CPU > t.cpuTime {
			offer(t.Exceeded, CPUTime)
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.terms = slices.DeleteFunc(slices.Clone(w.terms), func(other *Term) bool { return other == t })
	return Verdict{Usage: usage, Hits: t.hits, Warnings: append(warnings, w.warnings...)}
}

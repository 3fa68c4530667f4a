// Package limits enforces the limits that no cgroup enforces, by sampling, and
// measures what a command used.
package limits

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"box/policy"
	"box/receipt"
	"box/sandbox/internal/jail/cgroup"
	"box/sandbox/internal/jail/pid1"
)

// The names of the limits, as the receipt has them.
const (
	Timeout = "timeout"
	CPUTime = "cpu_time"
	CPUs    = "cpus"
	Memory  = "memory"
	Pids    = "pids"
	Disk    = "disk"
	Output  = "output"
)

const (
	shortestPause = 2 * time.Millisecond
	// usualPause bounds the pauses, except in a named box that is quiet. Each sampler still comes back before its limit can be reached.
	usualPause   = 100 * time.Millisecond
	longestPause = time.Second
	// blindTime is how long counts may fail while a limit may have been passed.
	blindTime = 250 * time.Millisecond
	// fastestFill is more bytes a second than a command can allocate or write.
	fastestFill = 8 << 30
)

// Jail is what a Watch watches.
type Jail struct {
	Limits policy.Limits
	Group  *cgroup.Group
	Procs  *Procs
	// Folder holds all that the run writes, except what goes to the tmpfs at SharedMemory
	// and to the host paths in Direct.
	Folder, SharedMemory string
	Direct               []string
	// Named is true for a named box, whose Folder already has files. FrozenBytes is the size of its lower layers.
	Named       bool
	FrozenBytes int64
	// Guest is true if the command runs on a kernel of its own. Procs then lists that kernel's host processes.
	Guest bool
	// Machine is nil unless that kernel is a virtual machine's. It then has the host's limits for the whole machine.
	Machine *policy.Limits
	// ExemptFromRlimit is true for a jail that runs as root.
	ExemptFromRlimit bool
	SignalAll        func(syscall.Signal) error
}

// Watch samples a jail: the closer to a limit, the more often.
type Watch struct {
	// Exceeded delivers the first limit for which the run must be stopped.
	Exceeded chan string
	// Frozen is true while a named box's processes are to stay stopped, whoever else stops and continues them.
	Frozen atomic.Bool

	jail     Jail
	disk     *diskMeter
	sampler  *sampler
	stop     context.CancelFunc
	sampling sync.WaitGroup
	// isQuiet is true while a named box runs no command, and what earlier ones left is asleep.
	isQuiet atomic.Bool

	mu       sync.Mutex
	hits     []string
	warnings []string
	commands []*CommandWatch
	// begun is closed, and replaced, when a command begins.
	begun chan struct{}
	// fail ends the jail for a fault of box's own.
	fail func(error)
}

// NewWatch takes the first measurements. Call it before the command starts.
func NewWatch(jail Jail) (*Watch, error) {
	w := &Watch{Exceeded: make(chan string, 1), jail: jail, begun: make(chan struct{})}
	now := time.Now()
	w.sampler = &sampler{watch: w, Jail: jail, memory: newMemoryMeter(w), started: now, last: now, peakTasks: 1}
	if jail.Machine != nil {
		w.sampler.memory.Limits.Memory = jail.Machine.Memory
	}
	var err error
	w.disk, err = newDiskMeter(w)
	return w, err
}

// InForce lists the limits with what enforces each.
func (j Jail) InForce() map[string]receipt.Limit {
	inForce := map[string]receipt.Limit{}
	add := func(name string, value, unit float64, enforcer receipt.Enforcer) {
		if value != policy.None {
			inForce[name] = receipt.Limit{Value: value / unit, EnforcedBy: enforcer}
		}
	}
	cgroupOr := func(controller string, otherwise receipt.Enforcer) receipt.Enforcer {
		if j.Group.Has(controller) {
			return receipt.ByCgroup
		}
		return otherwise
	}
	forPids := receipt.ByRlimit
	if j.ExemptFromRlimit && !j.Guest {
		forPids = receipt.BySupervisor
	}
	add(Timeout, float64(j.Limits.Timeout), float64(time.Millisecond), receipt.BySupervisor)
	add(CPUTime, float64(j.Limits.CPUTime), float64(time.Millisecond), receipt.BySupervisor)
	add(CPUs, j.Limits.CPUs, 1, cgroupOr(cgroup.CPU, receipt.BySupervisor))
	add(Memory, float64(j.Limits.Memory), 1, cgroupOr(cgroup.Memory, receipt.BySupervisor))
	if j.countsInCgroup() {
		forPids = receipt.ByCgroup
	}
	add(Pids, float64(j.Limits.Pids), 1, forPids)
	if j.Machine != nil {
		add(Memory, float64(j.Limits.Memory), 1, receipt.ByGuest)
		add(Pids, float64(j.Limits.Pids), 1, receipt.ByGuest)
	}
	add(Disk, float64(j.Limits.Disk), 1, receipt.BySupervisor)
	add(Output, float64(j.Limits.Output), 1, receipt.BySupervisor)
	return inForce
}

func (j Jail) countsInCgroup() bool { return j.Group.Has(cgroup.Pids) && !j.Guest }

// MaxTasks returns the command's RLIMIT_NPROC, or 0 for none. The kernel keeps no record of a fork that
// this rlimit refused, so it is one above limits.pids: seeing that extra task proves that the command passed the limit.
func (j Jail) MaxTasks() int64 {
	if j.countsInCgroup() || j.Machine != nil || j.Limits.Pids == policy.None {
		return 0
	}
	return j.Limits.Pids + 1
}

// Start begins sampling. The disk has a loop of its own, since a walk can be slow.
func (w *Watch) Start() {
	samples := []func() time.Duration{w.sampler.sample, w.disk.sample}
	if w.jail.Guest {
		w.sampler.excludeBoot()
	}
	if w.jail.Guest && w.jail.Machine == nil {
		samples = append(samples, w.sampleGuest)
	}
	var ctx context.Context
	ctx, w.stop = context.WithCancel(context.Background())
	for _, sample := range samples {
		w.sampling.Go(func() { w.repeat(ctx, sample) })
	}
}

// OnFailure sets what ends the jail if a limit may have been passed and box cannot tell. Call it before a command starts.
func (w *Watch) OnFailure(fail func(error)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.fail = fail
}

func unmeasured(limit string, cause error) error {
	if errors.Is(cause, syscall.EMFILE) {
		return fmt.Errorf("the %s use could not be measured: %w (raise `ulimit -n`)", limit, syscall.EMFILE)
	}
	return fmt.Errorf("the %s use could not be measured: %w", limit, cause)
}

func (w *Watch) giveUp(limit string, cause error) {
	w.mu.Lock()
	fail := w.fail
	w.mu.Unlock()
	if fail != nil {
		fail(unmeasured(limit, cause)) // guard: a run that cannot be counted ends
	}
}

// NoteWrites reads what the processes have written. Call it before they are killed, since their figures go with PID 1.
func (w *Watch) NoteWrites() {
	if len(w.jail.Direct) > 0 {
		w.disk.writes.update(w.jail.Procs)
	}
}

// Stop ends the sampling.
func (w *Watch) Stop() {
	if w.stop != nil {
		w.stop()
	}
	w.sampling.Wait()
}

// Reserve reports whether the command may take this much more disk at once.
func (w *Watch) Reserve(bytes int64) bool { return w.disk.reserve(bytes) }

// CountOrphans detects a fork loop that hit the pids limit and exited between two samples, from the children that it left.
// Call it when the command has ended, before those are killed. The adopter is PID 1, or the command's reaper.
func (w *Watch) CountOrphans(adopter int) {
	if w.jail.MaxTasks() == 0 {
		return
	}
	_, all := w.jail.Procs.commands(adopter)
	left, tasks := descendantsOf(adopter, all), countTasks(all)
	// The command's own children were alive while it was, so it counts too. Grandchildren may have started after it ended.
	allAdopted := !slices.ContainsFunc(left, func(p process) bool { return p.parent != adopter })
	if allAdopted { // guard: orphans prove a pids hit
		tasks++
	}
	if len(left) > 0 {
		w.judgeTasks(tasks)
	}
}

func (w *Watch) judgeTasks(tasks int64) {
	if allowed := w.jail.MaxTasks(); allowed > 0 && tasks >= allowed {
		w.hit(Pids)
	}
}

// Verdict is what a command used, and which limits it met.
type Verdict struct {
	Usage receipt.Usage
	// Hits lists the limits that were hit, whether or not the command survived.
	Hits     []string
	Warnings []string
}

// Finish takes the last measurements. reaped has PID 1's figures, or is nil if PID 1 was killed. A command
// that is over a limit by then still sets Exceeded, so the result does not depend on the timing of the samples.
func (w *Watch) Finish(reaped *pid1.Finished) Verdict {
	w.Stop()
	w.judgeCgroup(cgroupEvents{}, &w.hits, &w.warnings)
	usage := w.sampler.finish(*cmp.Or(reaped, &pid1.Finished{}))
	if w.jail.Machine != nil {
		usage.PeakPids = w.judgeMachine(reaped, &w.hits)
	}
	usage.DiskBytes = w.disk.finish()
	w.mu.Lock()
	defer w.mu.Unlock()
	return Verdict{Usage: usage, Hits: w.hits, Warnings: w.warnings}
}

// cgroupEvents counts a cgroup's out-of-memory kills and refused forks.
type cgroupEvents struct{ kills, refusals int64 }

func (w *Watch) cgroupEvents() cgroupEvents {
	return cgroupEvents{w.jail.Group.MemoryKills(), w.jail.Group.RefusedForks()}
}

// judgeCgroup adds the limits that the cgroup has enforced since an earlier count.
func (w *Watch) judgeCgroup(since cgroupEvents, hits, warnings *[]string) {
	group, now := w.jail.Group, w.cgroupEvents()
	if now.kills > since.kills && group.MemoryHit() {
		w.addOnce(hits, Memory)
	}
	if now.refusals == since.refusals {
		return
	}
	if group.PidsHit() {
		w.addOnce(hits, Pids)
	} else if warning := group.CrowdingWarning(); warning != "" {
		w.addOnce(warnings, warning)
	}
}

// hit records a limit that the command may survive.
func (w *Watch) hit(limit string) {
	w.addOnce(&w.hits, limit)
	for _, command := range w.openCommands() {
		w.addOnce(&command.hits, limit)
	}
}

func (w *Watch) warn(warning string) { w.addOnce(&w.warnings, warning) }

func (w *Watch) addOnce(list *[]string, item string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !slices.Contains(*list, item) {
		*list = append(*list, item)
	}
}

// exceed records a limit that ends the run.
func (w *Watch) exceed(limit string) {
	w.hit(limit)
	trySend(w.Exceeded, limit)
	if w.jail.Named {
		for _, command := range w.openCommands() {
			trySend(command.Exceeded, limit)
		}
		_ = w.jail.SignalAll(syscall.SIGKILL) // after a failure, the next sample sends it again
	}
}

func trySend(exceeded chan<- string, limit string) {
	select {
	case exceeded <- limit:
	default:
	}
}

// timeToFill returns how long headroom lasts at a rate, clamped between shortestPause and longestPause.
func timeToFill(headroom, perSecond float64) time.Duration {
	return max(shortestPause, time.Duration(min(headroom/perSecond, longestPause.Seconds())*float64(time.Second)))
}

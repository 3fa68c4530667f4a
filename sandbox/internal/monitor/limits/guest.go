package limits

import (
	"bytes"
	"fmt"
	"time"

	"box/policy"
	"box/sandbox/internal/jail/pid1"
)

// guestPause is the least time between counts of a guest's tasks.
const guestPause = 25 * time.Millisecond

// guest reaches the processes on a guest kernel, which the jail's /proc does not show.
type guest struct {
	// list returns an entry for each: the pid of its parent or its reaper, a space, its stat file and a NUL.
	// The guest is untrusted, so its pids must never be used on the host.
	list func() []byte
	kill func(pids []int) error
}

// UseGuest says that the commands run on a guest kernel. Memory, disk and the jail's CPU time are still measured on the host.
func (p *Procs) UseGuest(list func() []byte, kill func(pids []int) error) {
	p.guest.Store(&guest{list, kill})
}

// commands returns one reaper, and the processes of all commands, on whichever kernel they run.
func (p *Procs) commands(reaperPid int) (reaper process, all []process) {
	g := p.guest.Load()
	if g == nil {
		reaper, _ = parseStat(reaperPid, p.read(reaperPid, "stat"))
		_, all = p.list()
		return reaper, all
	}
	for entry := range bytes.SplitSeq(g.list(), []byte{0}) {
		var parent, pid int
		_, _ = fmt.Sscan(string(entry), &parent, &pid) // parseStat refuses what is malformed
		proc, err := parseStat(pid, entry)
		// gVisor counts a reaper against RLIMIT_NPROC. As a zombie, it is a task but not a live process.
		_, isReaper := p.reapers.Load(pid)
		if proc.parent, proc.zombie = parent, proc.zombie || isReaper; pid == reaperPid {
			reaper = proc
		}
		if err == nil {
			all = append(all, proc)
		}
	}
	return reaper, all
}

// sampleGuest counts a guest's tasks, and returns the pause until the next count.
func (w *Watch) sampleGuest() time.Duration {
	// An idle box has no command to report a hit for, and its rlimit holds anyway.
	if w.jail.Named && len(w.openCommands()) == 0 {
		return longestPause
	}
	_, procs := w.jail.Procs.commands(1)
	w.sampler.peakTasks = max(w.sampler.peakTasks, countTasks(procs))
	w.judgeTasks(countTasks(procs))
	// Each process costs the guest a few system calls, which are slow there.
	return guestPause + time.Duration(len(procs))*2*time.Millisecond
}

// judgeMachine adds the limits that a virtual machine's kernel says it has enforced, and returns its peak of tasks, if it gave one.
func (w *Watch) judgeMachine(reaped *pid1.Finished, hits *[]string) *int64 {
	if reaped == nil {
		return nil
	}
	set := w.jail.Limits
	if reaped.MemoryKills > 0 && set.Memory != policy.None {
		w.addOnce(hits, Memory)
	}
	if reaped.RefusedForks > 0 && set.Pids != policy.None {
		w.addOnce(hits, Pids)
	}
	if reaped.PeakTasks <= 0 {
		return nil
	}
	// The kernel's peak can include the fork that it then refused.
	if set.Pids != policy.None {
		return new(min(reaped.PeakTasks, set.Pids))
	}
	return &reaped.PeakTasks
}

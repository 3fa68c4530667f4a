package limits

import "strconv"

// copyUps finds the copies that an overlay is making. The kernel copies a whole file in the system call that first
// changes it, into a file with no name, which no walk finds. So it shows only as a thread that writes pages without
// a call to read or write and without a page fault. Each entry, by thread id, is when the thread was first seen so.
type copyUps map[int]copyStart

type copyStart struct {
	activity int64
	progress
}

// progress is one thread's written pages, with the filesystems' use and the last walk's result.
type progress struct{ written, filled, walked int64 }

// update looks at every thread, and returns the bytes that are in unfinished copies.
func (c *copyUps) update(p *Procs, filled, walked int64) (bytes int64) {
	next := copyUps{}
	for _, pid := range p.pids() {
		for _, tid := range p.numbers(strconv.Itoa(pid) + "/task") {
			task := "task/" + strconv.Itoa(tid)
			counts, _ := parseIO(p.read(pid, task+"/io"))
			if counts.dirtied == 0 {
				continue
			}
			thread, _ := parseStat(tid, p.read(pid, task+"/stat"))
			now := copyStart{counts.calls + thread.faults, progress{counts.dirtied - counts.canceled, filled, walked}}
			start, seen := (*c)[tid]
			if !seen || start.activity != now.activity {
				start = now
			}
			next[tid], bytes = start, bytes+now.hiddenSince(start.progress)
		}
	}
	*c = next
	return bytes
}

// hiddenSince leaves out what took no new space, and what a walk has found, such as a finished copy or one long write.
func (now progress) hiddenSince(start progress) int64 {
	return max(0, min(now.written-start.written, now.filled-start.filled)-max(0, now.walked-start.walked))
}

// Package audit checks and records the programs that a command starts, and finds the paths
// that it was refused. The mounts keep the command from those paths; this package only reports them.
package audit

import (
	"hash/maphash"
	"os"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"box/policy"
	"box/receipt"
	"box/sandbox/internal/plan"
)

// maxCounted bounds the number of distinct denials that are counted.
const maxCounted = 100_000

// Auditor serves one command.
type Auditor struct {
	Policy *policy.Policy
	Plan   *plan.Plan
	// Ask waits for the user's answer. It is no if there is nobody to ask.
	Ask func(question string) bool

	root *os.File
	// refusals counts the questions that were answered no, or are still open.
	refusals atomic.Int64

	mu     sync.Mutex
	report Report
	seed   maphash.Seed
	// places maps a denial's hash to its index in report.Denied. An index past the end is counted and not listed.
	places map[uint64]int
}

// Report is what an Auditor saw.
type Report struct {
	Processes                   []receipt.Process
	Denied                      []receipt.Denial
	ProcessesTotal, DeniedTotal int
}

// Open attaches to the jail whose PID 1 has this pid.
func (a *Auditor) Open(pid1 int) (err error) {
	a.seed, a.places = maphash.MakeSeed(), map[uint64]int{}
	a.root, err = os.OpenFile("/proc/"+strconv.Itoa(pid1)+"/root", unix.O_PATH, 0)
	return err
}

// Close closes the jail's root. Call it when the jail has no process left.
func (a *Auditor) Close() { _ = a.root.Close() }

// Report returns what was seen so far.
func (a *Auditor) Report() Report {
	a.mu.Lock()
	defer a.mu.Unlock()
	report := a.report
	report.Denied = slices.Clone(report.Denied)
	return report
}

// open resolves a path as the jail would. It opens no FIFO or device.
func (a *Auditor) open(path string) (int, error) {
	return unix.Openat2(int(a.root.Fd()), path, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT})
}

func (a *Auditor) deny(kind, target, hint string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	r, key := &a.report, maphash.String(a.seed, kind+target+"\x00"+hint)
	place, known := a.places[key]
	if !known && r.DeniedTotal < maxCounted {
		place, a.places[key], known = r.DeniedTotal, r.DeniedTotal, true
		if r.DeniedTotal++; place < receipt.MaxListed {
			r.Denied = append(r.Denied, receipt.Denial{Kind: kind, Target: target, Hint: hint})
		}
	}
	if known && place < len(r.Denied) {
		r.Denied[place].Count++
	}
}

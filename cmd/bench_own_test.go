package cmd_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"
)

// BenchmarkCapturedMemory gives what 60 MB of captured output adds to box, as a multiple of its size.
func BenchmarkCapturedMemory(b *testing.B) {
	s := newScratch(b)
	_, base := s.timeAndMemory("box", "run", "--json", "--", "true")
	s.shell(`yes '{"command": ["head", "-c", "60M", "/dev/zero"]}' | head -3 >~/jobs`)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(base, "base-MB")
	for name, line := range map[string]string{"run": "box run --json -- head -c 60M /dev/zero", "batch": "box batch -j 1 ~/jobs"} {
		_, largest := s.timeAndMemory("sh", "-ec", line)
		b.ReportMetric((largest-base)/60, name+"-ratio")
	}
}

// BenchmarkIdleBox gives the CPU time that all of a named box's processes take in five seconds without a command.
func BenchmarkIdleBox(b *testing.B) {
	s := newScratch(b)
	s.shell("box create idle; box run -q --in idle -- touch file")
	defer s.shell("box rm idle")
	supervisor := (&soak{state: s.home + "/.local/state/box"}).supervisorOf("idle").Pid
	time.Sleep(2 * time.Second)
	used := func() (sum float64) {
		for _, pid := range append(childrenOf(supervisor), supervisor) {
			threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", pid))
			for _, thread := range threads {
				var nanoseconds float64
				stat, _ := os.ReadFile(thread)
				_, _ = fmt.Sscan(string(stat), &nanoseconds)
				sum += nanoseconds
			}
		}
		return sum
	}
	before := used()
	time.Sleep(5 * time.Second)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric((used()-before)/1e6, "cpu-ms")
}

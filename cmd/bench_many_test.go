package cmd_test

import (
	"bufio"
	"fmt"
	"strings"
	"testing"
	"time"
)

func BenchmarkNamedBox(b *testing.B) {
	s := newScratch(b)
	s.shell("box create work")
	defer s.shell("box rm work")
	compare(b, s, 60, 5, strings.Fields("box run -q --in work -- /bin/true"), bubblewrap)
}

func BenchmarkBatch(b *testing.B) {
	s := newScratch(b)
	s.shell(`yes '{"command": ["/bin/true"]}' | head -1000 >~/jobs; seq 1000 >~/numbers`)
	compare(b, s, 5, 1, []string{"box", "batch", s.home + "/jobs", "-j", "2"}, append([]string{"xargs", "-a", s.home + "/numbers", "-P2", "-n1"}, bubblewrap...))
}

// BenchmarkFork forks boxes that have just been used. The peer is an empty one.
func BenchmarkFork(b *testing.B) {
	const fill = `import os
for i in range(50_000):
    os.makedirs(f"d/{i // 500}", exist_ok=True)
    open(f"d/{i // 500}/{i}", "wb").write(b"x" * 21475)`
	var times [2][]float64
	for range 5 {
		for i, program := range []string{fill, "pass"} {
			s := newScratch(b)
			s.shell("box create work")
			s.time([]string{"box", "run", "-q", "--in", "work", "--", "python3", "-c", program})
			times[i] = append(times[i], s.time([]string{"box", "fork", "work", "copy"}))
			s.shell("sync; box rm work copy; sync")
		}
	}
	report(b, median(times[0]), median(times[1]))
}

// BenchmarkLongBatch keeps stdin open, to take the memory at the end.
func BenchmarkLongBatch(b *testing.B) {
	for _, jobs := range []int{10_000, 100_000} {
		b.Run(fmt.Sprint(jobs, "-jobs"), func(b *testing.B) {
			box := newScratch(b).command("box", "batch", "-j", "2")
			stdin, err := box.StdinPipe()
			must(b, err)
			stdout, err := box.StdoutPipe()
			must(b, err)
			must(b, box.Start())
			began := time.Now()
			go fmt.Fprint(stdin, strings.Repeat(`{"command": ["/bin/true"]}`+"\n", jobs)) //nolint:errcheck // receipts would be missing
			for receipts, left := bufio.NewReader(stdout), jobs; left > 0; left-- {
				line, err := receipts.ReadString('\n')
				if err != nil || !strings.Contains(line, `"exit_code":0`) {
					b.Fatal(line, err)
				}
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(time.Since(began).Seconds()*1000/float64(jobs), "ms/job")
			b.ReportMetric(residentMB(b, box.Process.Pid), "resident-MB")
			must(b, stdin.Close())
			must(b, box.Wait())
		})
	}
}

package cmd_test

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

// Each benchmark alternates box with its peer, and reports the ratio of their
// medians. `make bench` runs them as an ordinary user.

var bubblewrap = strings.Fields(`bwrap --unshare-all --die-with-parent --ro-bind /usr /usr --symlink usr/bin /bin
	--symlink usr/lib /lib --symlink usr/lib64 /lib64 --proc /proc --dev /dev --tmpfs /tmp /bin/true`)

func boxed(args ...string) []string { return append([]string{"box", "run", "-q", "--"}, args...) }

func (s *scratch) time(args []string) float64 {
	command := s.command(slices.Clone(args)...)
	began := time.Now()
	if err := command.Run(); err != nil {
		s.t.Helper()
		s.t.Fatalf("%q: %v", args, err)
	}
	return time.Since(began).Seconds() * 1000
}

// timeAndMemory also gives the peak memory of the command's largest process. GNU time reads it,
// since a child of this process starts with this process's peak.
func (s *scratch) timeAndMemory(args ...string) (milliseconds, largestMB float64) {
	milliseconds = s.time(append([]string{"time", "-f", "%M", "-o", s.home + "/peak"}, args...))
	peak, err := os.ReadFile(s.home + "/peak")
	must(s.t, err)
	kilobytes, err := strconv.ParseFloat(strings.TrimSpace(string(peak)), 64)
	must(s.t, err)
	return milliseconds, kilobytes / 1024
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

// compare takes turns of a few runs each, so that neither pays for the other's teardown.
func compare(b *testing.B, s *scratch, turns, runs int, box, peer []string) {
	var boxTimes, peerTimes []float64
	for range turns {
		for range runs {
			peerTimes = append(peerTimes, s.time(peer))
		}
		for range runs {
			boxTimes = append(boxTimes, s.time(box))
		}
	}
	report(b, median(boxTimes), median(peerTimes))
}

func report(b *testing.B, box, peer float64) {
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(box, "box-ms")
	b.ReportMetric(peer, "peer-ms")
	b.ReportMetric(box/peer, "ratio")
}

func (s *scratch) shell(line string) { s.time([]string{"sh", "-ec", line}) }

func BenchmarkStart(b *testing.B) {
	for _, scene := range []struct{ name, setUp string }{
		{"10-files", "seq 10 | xargs touch"},
		{"200000-files", "for d in $(seq 200); do mkdir $d; seq -f $d/%g 1000 | xargs touch; done; sync"},
		{"10000-stored-runs", `box run -q -- true; cd ~/.local/state/box/runs; r=$(cat */receipt.json)
			seq 10000 | xargs mkdir; for i in $(seq 10000); do echo "$r" >$i/receipt.json; done; sync`},
		{"toolchains-in-home", "cd; mkdir -p go/pkg/mod .cache/go-build .cache/pip .npm/_cacache .npm/_npx .pyenv .local/lib"},
	} {
		b.Run(scene.name, func(b *testing.B) {
			s := newScratch(b)
			s.shell(scene.setUp)
			compare(b, s, 40, 5, boxed("/bin/true"), bubblewrap)
		})
	}
}

func BenchmarkWarm(b *testing.B) {
	s := newScratch(b)
	s.shell("seq 10 | xargs touch")
	compare(b, s.warm(), 60, 5, boxed("/bin/true"), bubblewrap)
	s.prints(`"warm": ?true`, "box", "show")
}

func BenchmarkCPUBound(b *testing.B) {
	job := []string{"python3", "-c", "sum(i * i for i in range(100_000_000))"}
	compare(b, newScratch(b), 7, 1, boxed(job...), job)
}

// BenchmarkCompile builds net/http and what it needs from an empty cache.
func BenchmarkCompile(b *testing.B) {
	job := []string{"sh", "-ec", `export GOCACHE=$(mktemp -d); go build net/http; rm -r "$GOCACHE"`}
	compare(b, newScratch(b), 3, 1, boxed(job...), job)
}

// BenchmarkApply writes small files, a hundred to a folder, and applies them.
func BenchmarkApply(b *testing.B) {
	const program = `import os, sys
for i in range(int(sys.argv[1])):
    if i % 100 == 0: os.makedirs(f"out/{i // 100}")
    with open(f"out/{i // 100}/{i}", "w") as file: file.write("small\n" * 20)`
	for _, size := range []struct{ files, turns int }{{20_000, 9}, {200_000, 3}} {
		b.Run(fmt.Sprint(size.files, "-files"), func(b *testing.B) {
			job := []string{"python3", "-c", program, strconv.Itoa(size.files)}
			var boxTimes, peerTimes []float64
			var peak float64
			// Each has a new folder: deleting files slows the making of the next ones.
			for range size.turns {
				bare, s := newScratch(b), newScratch(b)
				s.shell("sync")
				peerTimes = append(peerTimes, bare.time(job))
				s.shell("sync")
				took, largest := s.timeAndMemory(append([]string{"box", "run", "-q", "--changes", "apply", "--"}, job...)...)
				boxTimes, peak = append(boxTimes, took), max(peak, largest)
			}
			report(b, median(boxTimes), median(peerTimes))
			b.ReportMetric(peak, "largest-MB")
		})
	}
}

func BenchmarkStreamingMemory(b *testing.B) {
	box := newScratch(b).command("box", "run", "-q", "--output", "none", "--", "sh", "-c", "head -c 1G /dev/zero; cat")
	stdin, err := box.StdinPipe()
	must(b, err)
	stdout, err := box.StdoutPipe()
	must(b, err)
	must(b, box.Start())
	began := time.Now()
	for buffer, left := make([]byte, 1<<20), 1<<30; left > 0; {
		n, err := stdout.Read(buffer)
		must(b, err)
		left -= n
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(1024/time.Since(began).Seconds(), "MB/s")
	b.ReportMetric(residentMB(b, box.Process.Pid), "resident-MB")
	must(b, stdin.Close())
	must(b, box.Wait())
}

// residentMB sums the peaks of box's own processes.
func residentMB(b *testing.B, box int) (peak float64) {
	supervisor := childOf(b, box)
	for _, pid := range append(childrenOf(supervisor), box, supervisor) {
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
		must(b, err)
		kilobytes, _ := strconv.ParseFloat(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1]), 64)
		peak += kilobytes / 1024
	}
	return peak
}

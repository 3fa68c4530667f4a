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

// BenchmarkFullBox runs a command that writes a file in a box of 50,000. The peer is an empty one.
func BenchmarkFullBox(b *testing.B) {
	s := newScratch(b)
	s.shell(`box create empty; box create full
		box run -q --in full -- sh -c 'for d in $(seq 500); do mkdir $d; seq -f $d/%g 100 | xargs touch; done'; sync`)
	defer s.shell("box rm empty full")
	compare(b, s, 40, 5, strings.Fields("box run -q --in full -- touch file"), strings.Fields("box run -q --in empty -- touch file"))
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

// BenchmarkLongBatch takes the figures of one batch twice: early, and at its end.
func BenchmarkLongBatch(b *testing.B) {
	const early, all = 10_000, 100_000
	box := newScratch(b).command("box", "batch", "-j", "2")
	stdin, err := box.StdinPipe()
	must(b, err)
	stdout, err := box.StdoutPipe()
	must(b, err)
	must(b, box.Start())
	began, receipts := time.Now(), bufio.NewReader(stdout)
	go fmt.Fprint(stdin, strings.Repeat(`{"command": ["/bin/true"]}`+"\n", all)) //nolint:errcheck // receipts would be missing
	for done := 1; done <= all; done++ {
		line, err := receipts.ReadString('\n')
		if err != nil || !strings.Contains(line, `"exit_code":0`) {
			b.Fatal(line, err)
		}
		if done == early || done == all {
			b.ReportMetric(time.Since(began).Seconds()*1000/float64(done), fmt.Sprint("ms/job-of-", done))
			b.ReportMetric(residentMB(b, box.Process.Pid), fmt.Sprint("MB-at-", done))
		}
	}
	b.ReportMetric(0, "ns/op")
	must(b, stdin.Close())
	must(b, box.Wait())
}

// BenchmarkPeers gives runc the same view as bubblewrap, and srt its defaults.
func BenchmarkPeers(b *testing.B) {
	if !inScene(b) {
		return
	}
	const bundle = `mkdir -p ~/bundle/rootfs; cd ~/bundle; runc spec --rootless; ln -s usr/bin usr/lib usr/lib64 rootfs
		jq '.process.terminal = false | .process.args = ["/bin/true"] | .linux.namespaces += [{type: "network"}] |
			.mounts = (.mounts | map(select(.destination | startswith("/sys") | not))) +
			[{destination: "/usr", source: "/usr", options: ["rbind", "ro"]}]' config.json >edited; mv edited config.json`
	s := newScratch(b)
	s.shell(bundle)
	for name, peer := range map[string][]string{
		"runc": {"runc", "--root", s.home + "/runc", "run", "--bundle", s.home + "/bundle", "peer"},
		"srt":  {tools + "/peers/node_modules/.bin/srt", "/bin/true"},
	} {
		// The figure named box-ms is then the peer's.
		b.Run(name, func(b *testing.B) { compare(b, s, 10, 3, peer, bubblewrap) })
		if name == "runc" {
			b.Run("box-beside-runc", func(b *testing.B) { compare(b, s, 40, 5, boxed("/bin/true"), peer) })
		}
	}
}

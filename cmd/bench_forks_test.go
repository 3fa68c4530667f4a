package cmd_test

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// BenchmarkLiveForks keeps 200 forks running, each with an edit and a process. Their project has 10,000
// files in 1,000 folders, and their parent has installed 5,000 more in it.
func BenchmarkLiveForks(b *testing.B) {
	const forks, mostMB = 200, 15
	const fill = `fill() { for d in $(seq $2); do mkdir -p $1/$d; for f in $(seq 10); do echo $d >$1/$d/$f; done; done; }; `
	for _, kind := range []string{"image", "host"} {
		b.Run(kind, func(b *testing.B) {
			s, flags := newScratch(b), ""
			if kind == "host" {
				s.shell(fill + "fill src 1000")
			} else {
				var files []string
				for i := range 10_000 {
					files = append(files, fmt.Sprintf("testbed/src/%d/%d 644 text", i/10+1, i%10+1))
				}
				image := imageOf(b, v1.Config{}, tarOfHost(b, withLibraries(b, "sh", "seq", "mkdir", "sleep")), tarOf(b, files...))
				flags = "--image-workspace /testbed --image " + writeLayout(b, image)
			}
			names := fmt.Sprintf("$(seq -f try%%g %d)", forks)
			defer s.shell("box rm prepared " + names)
			s.shell("box create prepared " + flags + "; box run -q --in prepared -- sh -c '" + fill + "fill vendor 500'; box snapshot prepared ready; box fork prepared@ready " + names)
			// The timeout bounds the load, should idle boxes ever come to fill the CPUs.
			starting := s.time([]string{"timeout", "150", "sh", "-ec", "for name in " + names + "; do box run -q --in $name -- sh -c 'echo edit >>src/1/1; sleep 3600 >/dev/null 2>&1 &'; done"})
			time.Sleep(5 * time.Second)
			before := measureOwn(b)
			time.Sleep(10 * time.Second)
			own := measureOwn(b)
			if own.supervisors != forks || own.kilobytes/forks >= mostMB<<10 {
				b.Errorf("%d boxes are running, in %.0f KB; want %d, in under %d MB each", own.supervisors, own.kilobytes, forks, mostMB)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(own.kilobytes/1024/forks, "MB/fork")
			b.ReportMetric(starting/forks, "ms/start")
			b.ReportMetric((own.ticks-before.ticks)/10/forks, "%CPU/fork")
			b.ReportMetric(own.instances, "inotify-instances")
			b.ReportMetric(own.watches, "inotify-watches")
		})
	}
}

// ownUse is the sum over all of box's own processes. kilobytes is their PSS.
type ownUse struct {
	supervisors                          int
	kilobytes, ticks, instances, watches float64
}

func measureOwn(b *testing.B) (use ownUse) {
	var add func(pid int)
	add = func(pid int) {
		read := func(name string) string {
			text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, name))
			return string(text)
		}
		number := func(text string) float64 { value, _ := strconv.ParseFloat(text, 64); return value }
		if !strings.HasPrefix(read("comm"), "box-") {
			return
		}
		pss, stat := regexp.MustCompile(`Pss:\s*(\d+)`).FindStringSubmatch(read("smaps_rollup")), strings.Fields(read("stat"))
		if pss == nil {
			b.Fatalf("cannot read the memory of %s", read("comm"))
		}
		use.kilobytes, use.ticks = use.kilobytes+number(pss[1]), use.ticks+number(stat[13])+number(stat[14])
		descriptors, _ := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
		for _, fd := range descriptors {
			if target, _ := os.Readlink(fmt.Sprintf("/proc/%d/fd/%s", pid, fd.Name())); strings.HasSuffix(target, "inotify") {
				use.instances, use.watches = use.instances+1, use.watches+float64(strings.Count(read("fdinfo/"+fd.Name()), "inotify wd"))
			}
		}
		for _, child := range childrenOf(pid) {
			add(child)
		}
	}
	for _, found := range processesWith("box-supervisor") {
		if program, _ := os.Readlink("/proc/" + found + "/exe"); program == binDir+"/box" {
			pid, _ := strconv.Atoi(found)
			use.supervisors++
			add(pid)
		}
	}
	return use
}

// BenchmarkCopy copies 10,000 small files. The peer is one tar piped to another.
func BenchmarkCopy(b *testing.B) {
	s := newScratch(b)
	s.shell(`box create work; cd; mkdir tree; for d in $(seq 100); do mkdir tree/$d; seq 40000 | split -l 400 - tree/$d/; done; box cp tree work:/tmp; sync`)
	defer s.shell("box rm work")
	peer := []string{"sh", "-ec", "cd; mkdir copy$$; tar -C tree -c . | tar -C copy$$ -x"}
	for name, line := range map[string]string{"in": "box cp ~/tree work:/tmp/copy$$", "out": "box cp work:/tmp/tree ~/copy$$"} {
		b.Run(name, func(b *testing.B) { compare(b, s, 5, 1, []string{"sh", "-ec", line}, peer) })
	}
	b.Run("1-GB", func(b *testing.B) {
		s.shell("head -c 1G /dev/zero >~/large")
		_, largest := s.timeAndMemory("sh", "-ec", "box cp ~/large work:/tmp/large; box cp work:/tmp/large ~/large.copy")
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(largest, "largest-MB")
	})
}

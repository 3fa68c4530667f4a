package cmd_test

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
)

const loadCalls = 20_000

// inParallel does so many pieces of work on so many goroutines.
func inParallel(workers, count int, work func(i int)) {
	var next atomic.Int64
	var all sync.WaitGroup
	for range workers {
		all.Go(func() {
			for i := int(next.Add(1)); i <= count; i = int(next.Add(1)) {
				work(i - 1)
			}
		})
	}
	all.Wait()
}

func (v *served) descriptors() int {
	open, _ := os.ReadDir(fmt.Sprintf("/proc/%d/fd", v.server.Process.Pid))
	return len(open)
}

// leftovers counts the scene's other processes, and what the store has of boxes and of runs in progress.
func (s *scratch) leftovers() string {
	own, _ := os.Readlink("/proc/self/ns/net")
	processes := 0
	links, _ := filepath.Glob("/proc/[0-9]*/ns/net")
	for _, link := range links {
		if name, _ := os.Readlink(link); name == own {
			processes++
		}
	}
	stored, _ := filepath.Glob(s.home + "/.local/state/box/[abl][coa]*/*")
	return fmt.Sprintf("%d processes, %d stored", processes-1, len(stored))
}

func ends(t *testing.T, v *served) {
	v.stop(syscall.SIGTERM)
	eventually(t, "nothing is left", func() bool { return v.leftovers() == "0 processes, 0 stored" })
}

func TestServeUnderLoad(t *testing.T) {
	if !isFull() || !inScene(t) {
		return
	}
	t.Run("sandboxes", func(t *testing.T) {
		v, all := newScratch(t).serve(), make([]*e2bSandbox, 200)
		before := v.descriptors()
		inParallel(8, len(all), func(i int) {
			all[i] = &e2bSandbox{served: v}
			_, answer := v.try("POST", "/v2/sandboxes", withKey, object{"timeout": 1800})
			_ = json.Unmarshal(answer, all[i])
			if said := all[i].run(nil, "sh", "-c", fmt.Sprintf("echo %d >own; sleep 1800 >/dev/null 2>&1 &", i)); said != "exit status 0" {
				t.Errorf("sandbox %d: %s %s", i, answer, said)
			}
		})
		inParallel(8, len(all), func(i int) {
			if said := all[i].run(nil, "sh", "-c", "cat own; cat /proc/[0-9]*/comm | grep -cx sleep"); said != fmt.Sprintf("%d\n1\nexit status 0", i) {
				t.Errorf("sandbox %d printed %q", i, said)
			}
		})
		inParallel(8, len(all), func(i int) {
			if status, answer := v.try("DELETE", "/sandboxes/"+all[i].ID, withKey, nil); status != 204 {
				t.Errorf("sandbox %d: %s", i, answer)
			}
		})
		v.client.CloseIdleConnections()
		eventually(t, "the server has closed its descriptors", func() bool { return v.descriptors() <= before })
		ends(t, v)
	})
	t.Run("run_code", callWhileKilled)
}

func callWhileKilled(t *testing.T) {
	s := newScratch(t)
	first := s.serve()
	v, restart, done := first, make(chan struct{}, 2), make(chan struct{})
	var retries atomic.Int64
	go func() {
		defer close(done)
		inParallel(64, loadCalls, func(i int) {
			if i == loadCalls/3 || i == loadCalls*2/3 {
				restart <- struct{}{}
			}
			request := object{"language": "bash", "code": fmt.Sprintf("read n; echo $((n + 1)) *; : >left; exit %d", i%2), "stdin": fmt.Sprintln(i), "run_timeout": 60}
			status, text := first.try("POST", "/run_code", withKey, request)
			for deadline := time.Now().Add(patience); status == 0 && time.Now().Before(deadline); status, text = first.try("POST", "/run_code", withKey, request) {
				retries.Add(1)
				time.Sleep(100 * time.Millisecond)
			}
			var answer seenReceipt
			_ = json.Unmarshal(text, &answer)
			if err := answer.check("status="+[]string{"Success", "Failed"}[i%2], fmt.Sprintf("run_result.stdout=%d box_main.sh\n", i+1)); err != nil {
				t.Errorf("call %d: %v: %s", i, err, text)
			}
		})
	}()
	for range cap(restart) {
		<-restart
		v.stop(syscall.SIGKILL)
		v = s.serve()
	}
	if <-done; retries.Load() == 0 {
		t.Error("no call met a killed server")
	}
	ends(t, v)
}

// BenchmarkServe has its client in this process, over a kept connection.
func BenchmarkServe(b *testing.B) {
	if !inScene(b) {
		return
	}
	beside := func(name string, runs int, prepare func(v *served) func()) {
		b.Run(name, func(b *testing.B) {
			v := newScratch(b).serve()
			work := prepare(v)
			var own, peer []float64
			for range 10 {
				for range runs {
					peer = append(peer, v.time(bubblewrap))
				}
				for range runs {
					began := time.Now()
					work()
					own = append(own, time.Since(began).Seconds()*1000)
				}
			}
			report(b, median(own), median(peer))
		})
	}
	runTrue := func(box *e2bSandbox) {
		if said := box.run(nil, "/bin/true"); said != "exit status 0" {
			box.t.Fatal(said)
		}
	}
	beside("command", 30, func(v *served) func() {
		box := v.create(nil)
		return func() { runTrue(box) }
	})
	beside("create-run-kill", 5, func(v *served) func() {
		return func() {
			box := v.create(nil)
			runTrue(box)
			v.call(204, "DELETE", "/sandboxes/"+box.ID, withKey, nil)
		}
	})
	// The ratio is of times, so a rate of 0.85 is 1.18.
	b.Run("run_code", func(b *testing.B) {
		const calls = 100
		v := newScratch(b).serve()
		timeOf := func(work func(int)) float64 {
			began := time.Now()
			inParallel(runtime.NumCPU(), calls, work)
			return time.Since(began).Seconds() * 1000 / calls
		}
		var own, peer []float64
		for range 5 {
			peer = append(peer, timeOf(func(int) { _ = v.command("/usr/bin/python3", "-c", "print(1)").Run() }))
			own = append(own, timeOf(func(int) { v.runCode(object{"language": "python", "code": "print(1)"}, "status=Success") }))
		}
		report(b, median(own), median(peer))
	})
	b.Run("upload", benchmarkUpload)
}

func benchmarkUpload(b *testing.B) {
	box := newScratch(b).serve().create(nil)
	zeros, err := os.Open("/dev/zero")
	must(b, err)
	defer zeros.Close()
	box.call(200, "POST", "/files?path=large", box.headers(), io.LimitReader(zeros, 1<<30))
	box.expect("stat -c %s large", "1073741824")
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", box.server.Process.Pid))
	must(b, err)
	peak, _ := strconv.ParseFloat(strings.TrimSpace(regexp.MustCompile(`VmHWM:(.*)kB`).FindStringSubmatch(string(status))[1]), 64)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(peak/1024, "peak-MB")
}

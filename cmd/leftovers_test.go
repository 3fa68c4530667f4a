package cmd_test

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// runAlone lets some stopped processes run for a moment.
func runAlone(pids ...int) {
	for _, signal := range []syscall.Signal{syscall.SIGCONT, syscall.SIGSTOP} {
		for _, pid := range pids {
			_ = syscall.Kill(pid, signal)
		}
		time.Sleep(time.Millisecond)
	}
}

// stopBeforeTheLastWord runs the supervisor and libcontainer's child in turns, until the child has
// dropped its capabilities, as it does just before it waits for the supervisor. It returns the child.
func stopBeforeTheLastWord(t *testing.T, box int) int {
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); {
		for _, supervisor := range childrenOf(box) {
			runAlone(supervisor)
			runAlone(childrenOf(supervisor)...)
			for _, child := range childrenOf(supervisor) {
				if status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", child)); strings.Contains(string(status), "CapBnd:\t00000000") {
					_ = syscall.Kill(child, syscall.SIGCONT)
					return child
				}
			}
		}
	}
	t.Fatal("box made no jail")
	return 0
}

func TestSupervisorKilledAsTheJailStartsLeavesNoProcess(t *testing.T) {
	t.Parallel()
	s := newScratch(t)
	for range 3 {
		box := s.command("box", "run", "-q", "--timeout", "20s", "--", "sleep", "20")
		must(t, box.Start())
		jail := stopBeforeTheLastWord(t, box.Process.Pid)
		handle, err := unix.PidfdOpen(jail, 0)
		killSupervisorOf(box.Process)
		_ = box.Wait()
		must(t, err)
		t.Cleanup(func() { _, _ = unix.PidfdSendSignal(handle, unix.SIGKILL, nil, 0), unix.Close(handle) })
		eventually(t, "the jail's first process is gone", func() bool {
			ended, _ := unix.Poll([]unix.PollFd{{Fd: int32(handle), Events: unix.POLLIN}}, 0)
			return ended == 1
		})
	}
	eventually(t, "a run has swept", func() bool { s.output("box", "run", "-q", "true"); return len(s.activeRuns()) == 0 })
}

func TestSweepOfCgroupsAndAStartDoNotCollide(t *testing.T) {
	t.Parallel()
	s := newScratch(t)
	r := startShellLineWith(t, s, []string{"box", "run", "--cpus", "1"}, `echo ready; exec -a "$0" sleep 100`)
	cgroups := cgroupsOf(s)
	must(t, syscall.Kill(childOf(t, r.Process.Pid), syscall.SIGKILL))
	_ = r.Wait()
	eventually(t, "every process is gone", func() bool { return len(processesWith(r.marker)) == 0 })
	// So many cgroups make the sweep last as long as a start.
	killed := s.activeRuns()[0]
	for _, dir := range cgroups {
		eventually(t, dir+" is empty", func() bool { pids, _ := os.ReadFile(dir + "/cgroup.procs"); return len(pids) == 0 })
		for i := 0; i < 1000 && strings.Contains(dir, "/pids/"); i++ {
			cgroups = append(cgroups, fmt.Sprint(dir, "-", i))
			must(t, os.Mkdir(cgroups[len(cgroups)-1], 0o755))
		}
	}
	t.Cleanup(func() {
		for _, dir := range cgroups {
			_ = unix.Rmdir(dir)
		}
	})
	listed := append([]string{killed + "/a-cgroup-that-is-gone"}, cgroups...)
	must(t, os.WriteFile(killed+"/cgroups", []byte(strings.Join(listed, "\n")), 0o600))
	s.output("box", "run", "-q", "true")
	if left := s.activeRuns(); len(left) > 0 {
		t.Errorf("one run has not swept up %v", left)
	}
	assertNothingLeft(t, s, cgroups)
}

func TestReceiptThatDoesNotFitLeavesNoDamagedRun(t *testing.T) {
	if !onSoakDisk(t) {
		return
	}
	s := newScratch(t)
	s.home = soakDisk
	if err := fillBlocks(soakDisk); !errors.Is(err, unix.ENOSPC) {
		t.Fatalf("fill the disk: %v", err)
	}
	output, _ := s.command("box", "run", "true").CombinedOutput()
	seen, err := findReceipt(string(output))
	must(t, errors.Join(err, seen.check("warnings~could not be stored")))
	if runs, _ := os.ReadDir(s.home + "/.local/state/box/runs"); len(runs) > 0 {
		t.Errorf("the store has %v", runs)
	}
}

func TestRefusedRunLeavesNoOrphan(t *testing.T) {
	t.Parallel()
	// Python is a PID 1 that reaps no orphan, as in many containers.
	newScratch(t).prints("unknown flag.*\n$", "unshare", "--map-current-user", "--pid", "--fork", "--mount-proc", "python3", "-c",
		`import os, subprocess; subprocess.run(["box", "run", "--bad"]); print(end=open("/proc/1/task/1/children").read())`)
}

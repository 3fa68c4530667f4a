package cmd_test

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

// libcontainer's child drops its capabilities just before it waits for the keeper's last word.
func TestKeeperKilledAsTheJailStartsLeavesNoProcess(t *testing.T) {
	t.Parallel()
	s := newScratch(t)
	for range 15 {
		box := s.command("box", "run", "-q", "--timeout", "20s", "--", "sleep", "20")
		must(t, box.Start())
		jail := 0
		for jail == 0 {
			for _, keeper := range childrenOf(box.Process.Pid) {
				for _, child := range childrenOf(keeper) {
					if status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", child)); strings.Contains(string(status), "CapBnd:\t00000000") {
						jail = child
					}
				}
			}
			if stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", box.Process.Pid)); jail == 0 && strings.Contains(string(stat), ") Z") {
				t.Fatal("box ended without a jail")
			}
		}
		handle, err := unix.PidfdOpen(jail, 0)
		killKeeperOf(box.Process)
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
	// Cgroups that are gone already make the sweep last as long as a start.
	gone := strings.Repeat("/sys/fs/cgroup/pids/box-"+r.marker+"\n", 50_000)
	must(t, os.WriteFile(s.activeRuns()[0]+"/cgroups", []byte(gone+strings.Join(cgroups, "\n")), 0o600))
	eventually(t, "a run has swept", func() bool { s.output("box", "run", "-q", "true"); return len(s.activeRuns()) == 0 })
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

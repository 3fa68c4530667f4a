package cmd_test

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

// crowd makes the state folder look as if the user had more jails than half of their inotify instances.
func (s *scratch) crowd() {
	text, err := os.ReadFile("/proc/sys/fs/inotify/max_user_instances")
	must(s.t, err)
	instances, _ := strconv.Atoi(strings.TrimSpace(string(text)))
	active := s.home + "/.local/state/box/active"
	for i := range instances / 2 {
		must(s.t, os.MkdirAll(fmt.Sprint(active, "/", i), 0o700))
	}
	// No sweep starts while this lock is held.
	folder, err := os.Open(active)
	must(s.t, err)
	s.t.Cleanup(func() { _ = folder.Close() })
	must(s.t, syscall.Flock(int(folder.Fd()), syscall.LOCK_SH))
}

func TestLateBoxTakesNoInotifyAndMissesNothing(t *testing.T) {
	t.Parallel()
	s := newScratch(t)
	s.crowd()
	defer s.shell("box rm work")
	s.shell("mkdir sub; echo old | tee sub/saved sub/edited sub/both; box create work")
	s.expectOf("--in work", "cat sub/saved; echo box | tee -a sub/edited >>sub/both; (until grep -q new sub/saved; do sleep 0.1; done; : >sub/seen) >/dev/null 2>&1 &",
		"changes.files.*.path=sub/both,sub/edited")
	// With no command running, the process that is left sees a save, and what it writes is found.
	s.shell(`echo new >~/saved; mv ~/saved sub; echo host >sub/both
		timeout 30 sh -c 'until box diff work --stat 2>&1 | grep -q sub/seen; do sleep 0.2; done'`)
	s.prints("conflict: the host has changed sub/both", "box", "apply", "work")
	s.prints("^old\nbox\n$", "sh", "-c", "box apply work sub/edited >/dev/null && cat sub/edited")
	workers := 0
	for _, found := range processesWith("box-worker") {
		pid, _ := strconv.Atoi(found)
		if held := descriptorsOf(pid); strings.Contains(held, s.project) {
			if workers++; strings.Contains(held, "inotify") {
				t.Error("the box has an inotify instance")
			}
		}
	}
	if workers != 1 {
		t.Errorf("the box has %d workers", workers)
	}
}

package cmd_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
)

// named finds a process below another by its name, or returns 0.
func named(above int, name string) int {
	for _, pid := range childrenOf(above) {
		if comm, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", pid)); string(comm) == name+"\n" {
			return pid
		}
		if pid = named(pid, name); pid != 0 {
			return pid
		}
	}
	return 0
}

// assertEachThread reads a process's state from /proc. wanted has a pattern for each line of a thread's status.
func assertEachThread(t *testing.T, pid int, wanted ...string) {
	t.Helper()
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/status", pid))
	if len(threads) < 2 {
		t.Fatalf("process %d has the threads %q", pid, threads)
	}
	for _, thread := range threads {
		status, err := os.ReadFile(thread)
		must(t, err)
		for _, pattern := range wanted {
			key, _, _ := strings.Cut(pattern, ":")
			if line := regexp.MustCompile("(?m)^" + key + ":.*").Find(status); !regexp.MustCompile("^" + pattern + "$").Match(line) {
				t.Errorf("a thread has %q, want %s", line, pattern)
			}
		}
	}
}

// filteredOnceMore returns the patterns for a process that has added a seccomp filter to those of the test.
func filteredOnceMore(t *testing.T) []string {
	status, err := os.ReadFile("/proc/self/status")
	must(t, err)
	var filters int
	_, err = fmt.Sscanf(string(regexp.MustCompile(`Seccomp_filters:.*`).Find(status)), "Seccomp_filters: %d", &filters)
	must(t, err)
	return []string{`NoNewPrivs:\s1`, `Seccomp:\s2`, fmt.Sprintf(`Seccomp_filters:\s%d`, filters+1)}
}

func TestGatewayHasNoPrivilegeAndNoFiles(t *testing.T) {
	t.Parallel()
	s := newScratch(t)
	must(t, os.WriteFile(s.home+"/canary", []byte("dummy"), 0o644))
	r := startShellLine(t, s, `getent hosts unlisted.test; echo ready; sleep 100`)
	gateway := named(r.Process.Pid, "box-gateway")
	assertEachThread(t, gateway, append(filteredOnceMore(t), `CapEff:\s0+`, `CapPrm:\s0+`, `CapInh:\s0+`, `CapAmb:\s0+`, `CapBnd:\s0+`)...)
	root := fmt.Sprintf("/proc/%d/root", gateway)
	if _, err := os.ReadFile(root + s.home + "/canary"); !os.IsNotExist(err) {
		t.Errorf("the gateway's view has the canary: %v", err)
	}
	if top, _ := filepath.Glob(root + "/*"); !slices.Equal(top, []string{root + "/etc"}) {
		t.Errorf("the gateway's root has %q", top)
	}
	links, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", gateway))
	for _, link := range append(links, fmt.Sprintf("/proc/%d/cwd", gateway)) {
		if target, _ := os.Readlink(link); !regexp.MustCompile(`^(socket:|pipe:|anon_inode:|/memfd:log|/dev/pts/gateway)`).MatchString(target) {
			t.Errorf("the gateway holds %q", target)
		}
	}
	must(t, r.Process.Signal(syscall.SIGTERM))
	r.finish(t, "status=canceled", "denied.0.target=unlisted.test")
}

func TestRunThatNeedsNoHelperStartsNone(t *testing.T) {
	t.Parallel()
	r := startShellLine(t, newScratch(t), `(echo >/dev/tcp/127.0.0.1/1) 2>/dev/null; echo ready; sleep 100`)
	if named(r.Process.Pid, "box-gateway") != 0 {
		t.Error("a gateway was started")
	}
	must(t, r.Process.Signal(syscall.SIGTERM))
	r.finish(t, "status=canceled")
}

func TestGatewaysDeathEndsTheCommandAndLosesNothing(t *testing.T) {
	t.Parallel()
	s := newScratch(t)
	r := startShellLine(t, s, `echo kept >file; getent hosts unlisted.test; echo ready; sleep 20; echo went on`)
	gateway := named(r.Process.Pid, "box-gateway")
	if gateway == 0 {
		t.Fatal("there is no gateway")
	}
	must(t, syscall.Kill(gateway, syscall.SIGKILL))
	if out := r.finish(t, "status=error", "exit_code=125", "message~box-gateway", "denied.0.target=unlisted.test", "changes.state=held"); out != "" {
		t.Errorf("the command %s", out)
	}
	must(t, s.command("box", "apply").Run())
	s.prints("kept\n", "cat", "file")
}

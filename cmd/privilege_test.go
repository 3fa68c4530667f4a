package cmd_test

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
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
	folder, _ := os.Readlink(fmt.Sprintf("/proc/%d/cwd", gateway))
	for target := range strings.Lines(descriptorsOf(gateway) + folder) {
		if !regexp.MustCompile(`^(socket:|pipe:|anon_inode:|/memfd:log|/dev/pts/gateway)`).MatchString(target) {
			t.Errorf("the gateway holds %q", target)
		}
	}
	must(t, r.Process.Signal(syscall.SIGTERM))
	r.finish(t, "status=canceled", "denied.0.target=unlisted.test")
}

func TestCallsToLoopbackStartNoGateway(t *testing.T) {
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

// A worker may keep CHOWN, DAC_OVERRIDE, FOWNER, FSETID, LEASE and SETFCAP.
var workersCapabilities = []string{`CapEff:\s0+9000001b`, `CapPrm:\s0+9000001b`, `CapInh:\s0+`, `CapAmb:\s0+`}

func (r *running) awaitWorker(t *testing.T) (pid int) {
	t.Helper()
	eventually(t, "the worker is watching", func() bool {
		pid = named(r.Process.Pid, "box-worker")
		return strings.Contains(descriptorsOf(pid), "inotify")
	})
	return pid
}

func descriptorsOf(pid int) (targets string) {
	links, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
	for _, link := range links {
		target, _ := os.Readlink(link)
		targets += target + "\n"
	}
	return targets
}

func TestJailsWorkerHasOnlyFileCapabilities(t *testing.T) {
	t.Parallel()
	r := startShellLine(t, newScratch(t), `echo ready; sleep 100`)
	worker := r.awaitWorker(t)
	assertEachThread(t, worker, append(filteredOnceMore(t), workersCapabilities...)...)
	if held := descriptorsOf(worker); strings.Count(held, "socket:") != 1 {
		t.Errorf("the worker has more than its parent's socket:\n%s", held)
	}
	must(t, r.Process.Signal(syscall.SIGTERM))
	r.finish(t, "status=canceled")
}

func TestTasksWorkerHasOnlyFileCapabilities(t *testing.T) {
	t.Parallel()
	s := newScratch(t)
	must(t, s.command("box", "run", "-q", "--", "sh", "-c", "seq 200000 >file").Run())
	// The diff is too long for the pipes, so its worker waits.
	diff := s.command("box", "diff")
	patch, err := diff.StdoutPipe()
	must(t, errors.Join(err, diff.Start()))
	_, err = patch.Read(make([]byte, 1))
	must(t, err)
	assertEachThread(t, named(diff.Process.Pid, "box-worker"), append(filteredOnceMore(t), workersCapabilities...)...)
	_, err = io.Copy(io.Discard, patch)
	must(t, errors.Join(err, diff.Wait()))
}

func TestWorkersDeathEndsTheCommandAndLosesNothing(t *testing.T) {
	t.Parallel()
	s := newScratch(t)
	r := startShellLine(t, s, `echo kept >file; echo ready; sleep 20; echo went on`)
	must(t, syscall.Kill(r.awaitWorker(t), syscall.SIGKILL))
	if out := r.finish(t, "status=error", "exit_code=125", "message~box-worker", "message~their files are in", "changes.state=held"); out != "" {
		t.Errorf("the command %s", out)
	}
	s.prints("kept\n", "sh", "-c", "cat ~/.local/state/box/runs/*/*/file")
	if s.command("box", "apply").Run() == nil {
		t.Error("changes that were never judged were applied")
	}
}

func TestNamedBoxOutlivesItsHelpers(t *testing.T) {
	t.Parallel()
	for helper, blamed := range map[string]string{"box-gateway": "box-gateway", "box-worker": "box-worker", "box-init": "PID 1 was killed"} {
		s := newScratch(t)
		s.shell("box create work")
		r := startShellLineWith(t, s, []string{"box", "run", "--in", "work"}, `echo kept >file; getent hosts unlisted.test; echo ready; sleep 20`)
		pid := named((&soak{state: s.home + "/.local/state/box"}).supervisorOf("work").Pid, helper)
		if pid == 0 {
			t.Fatalf("there is no %s", helper)
		}
		must(t, syscall.Kill(pid, syscall.SIGKILL))
		r.finish(t, "status=error", "exit_code=125", "message~"+blamed)
		s.prints("kept\n", "sh", "-c", "box run -q --in work -- cat file && box apply work >/dev/null && test -e file && box rm work >/dev/null")
	}
}

func TestBatchGetsANewWorker(t *testing.T) {
	t.Parallel()
	s := newScratch(t)
	box := s.command("box", "batch")
	jobs, inErr := box.StdinPipe()
	printed, outErr := box.StdoutPipe()
	must(t, errors.Join(inErr, outErr, box.Start()))
	receipts := bufio.NewReader(printed)
	run := func(line string, meanwhile func(), claims ...string) {
		_, err := fmt.Fprintf(jobs, `{"command": ["sh", "-c", %q]}`+"\n", line)
		meanwhile()
		text, readErr := receipts.ReadString('\n')
		seen, findErr := findReceipt(text)
		must(t, errors.Join(err, readErr, findErr))
		must(t, seen.check(claims...))
	}
	run("sleep 20", func() { must(t, syscall.Kill((&running{Cmd: box}).awaitWorker(t), syscall.SIGKILL)) }, "status=error", "message~box-worker")
	run("touch file", func() {}, "status=exited", "changes.files.0.path=file")
	_, _ = jobs.Close(), box.Wait()
}

// A worker that was taken over could name any folder in the manifest that it writes.
func TestApplyStaysInTheWorkspaceOfItsReceipt(t *testing.T) {
	t.Parallel()
	s := newScratch(t)
	s.shell(`mkdir ~/other; box run -q -- touch planted; cd ~/other; box run -q -- touch file
		cd ~/.local/state/box/runs; first=$(dirname $(grep -l planted */receipt.json)); last=$(ls | grep -v $first)
		sed "s/$first/$last/" $first/receipt.json >receipt; mv receipt $last/receipt.json; echo $last >~/id`)
	applied := s.command("sh", "-c", "box apply $(cat ~/id)").Run() == nil
	if _, err := os.Stat(s.home + "/other/file"); (applied || err == nil) && hasLandlock() {
		t.Error("the apply wrote outside its workspace")
	}
}

func hasLandlock() bool {
	version, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION)
	return errno == 0 && version >= 2
}

// Such a command ends before its worker would start.
func TestChangeInTheFirstMomentIsListed(t *testing.T) {
	t.Parallel()
	s := newScratch(t)
	s.shell("chmod 755 .")
	for line, path := range map[string]string{"chmod 700 .": ".", ": >file": "file"} {
		seen, err := findReceipt(s.output("sh", "-c", `box run -- sh -c "$0" 2>&1`, line))
		must(t, err)
		must(t, seen.check("changes.total=1", "changes.files.0.path="+path))
	}
}

func TestBatchOutlastsItsWorkspacesFolder(t *testing.T) {
	t.Parallel()
	s := newScratch(t)
	s.prints(`(?s)^1\n1\n$`, "sh", "-c", `mkfifo ~/turn; job='{"command": ["touch", "file"]}'
		(echo "$job"; read line <~/turn; mv "$PWD" "$PWD.old"; mkdir "$PWD"; echo "$job") | box batch 2>/dev/null |
			(read -r first; echo >~/turn; printf '%s\n' "$first"; cat) | jq 'select(.status == "exited") | .changes.total'`)
}

func TestCompactedBoxIsWholeAndSharesItsFiles(t *testing.T) {
	t.Parallel()
	s := newScratch(t)
	defer s.shell("box rm work")
	s.shell(`box create work; box run -q --in work -- sh -c 'echo kept >large'
		for i in $(seq 25); do box run -q --in work -- touch $i; box snapshot work s$i; done; box run -q --in work -- true`)
	s.prints(`^2\n2\n$`, "sh", "-c", "find ~/.local/state/box/layers -name large -printf '%n\\n'")
	s.prints("^kept\n$", "sh", "-c", "box apply work >/dev/null && cat large")
}

func TestBranchFromASubfolderObeysTheRepositorysRules(t *testing.T) {
	t.Parallel()
	s := newScratch(t)
	s.shell(`git init -q; git config user.name a; git config user.email a@b.test; mkdir part; echo top >.gitignore; echo own >part/.gitignore
		git add -A; git commit -qm first; cd part; box run -q --workspace . -- touch top own wanted; box apply --branch new`)
	s.prints("^part/wanted\n$", "git", "diff", "--name-only", "HEAD", "new")
}

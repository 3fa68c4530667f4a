package cmd_test

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

// patience bounds a wait for something that must happen; it is no speed target.
const patience = 60 * time.Second

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// running is a box whose command has printed its first line.
type running struct {
	*exec.Cmd
	// marker is an argument of every process of the command.
	marker string
	stdout *bufio.Reader
	stderr bytes.Buffer
}

func startShellLine(t *testing.T, s *scratch, script string) *running {
	t.Helper()
	return startShellLineWith(t, s, []string{"box", "run"}, script)
}

func startShellLineWith(t *testing.T, s *scratch, run []string, script string) *running {
	t.Helper()
	r := &running{marker: "marker-" + rand.Text()}
	r.Cmd = s.command(append(run, "--timeout", "100s", "--", "bash", "-c", script, r.marker)...)
	r.Stderr = &r.stderr
	stdout, err := r.StdoutPipe()
	must(t, err)
	must(t, r.Start())
	t.Cleanup(func() { _ = r.Process.Kill() })
	r.stdout = bufio.NewReader(stdout)
	if _, err := r.stdout.ReadString('\n'); err != nil {
		_ = r.Wait()
		t.Fatalf("the command did not start: %s", &r.stderr)
	}
	return r
}

func (r *running) finish(t *testing.T, claims ...string) (stdout string) {
	t.Helper()
	rest, _ := io.ReadAll(r.stdout)
	_ = r.Wait()
	seen, err := findReceipt(r.stderr.String())
	must(t, err)
	must(t, seen.check(append(claims, "exit_code="+strconv.Itoa(r.ProcessState.ExitCode()))...))
	if left := processesWith(r.marker); len(left) > 0 {
		t.Errorf("processes survived: %v", left)
	}
	return string(rest)
}

const daemon = `setsid bash -c 'exec -a "$0" sleep 100' "$0" &`

func TestBatchIsCanceledThoughItsReaderHasStalled(t *testing.T) {
	t.Parallel()
	batch := newScratch(t).command("box", "batch")
	batch.Stdin = strings.NewReader(`{"command": ["seq", "200000"]}`)
	stalled, err := batch.StdoutPipe()
	must(t, err)
	must(t, batch.Start())
	defer time.AfterFunc(patience, func() { _ = batch.Process.Kill() }).Stop()
	_, err = stalled.Read(make([]byte, 1))
	must(t, errors.Join(err, batch.Process.Signal(syscall.SIGTERM)))
	if _ = batch.Wait(); batch.ProcessState.ExitCode() != 143 {
		t.Errorf("the batch ended with %v, want 143", batch.ProcessState)
	}
}

func TestSignalsReachTheCommandWithTimeToCleanUp(t *testing.T) {
	for name, signal := range map[string]syscall.Signal{"INT": syscall.SIGINT, "TERM": syscall.SIGTERM, "HUP": syscall.SIGHUP} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := startShellLine(t, newScratch(t), daemon+`trap 'sleep 0.3; echo tidy | tee note; exit 0' `+name+`; echo ready; for i in {1..1000}; do sleep 0.1; done`)
			must(t, r.Process.Signal(signal))
			stdout := r.finish(t, "status=canceled", "exit_code="+strconv.Itoa(128+int(signal)), "limit=null", "changes.files.*.path=note")
			if stdout != "tidy\n" {
				t.Errorf("stdout = %q, want the trap's output", stdout)
			}
		})
	}
}

func TestChildMayCleanUpAfterItsShellDied(t *testing.T) {
	t.Parallel()
	r := startShellLine(t, newScratch(t), `(trap 'sleep 0.5; echo tidy; exit' TERM; echo ready; for i in {1..1000}; do sleep 0.1; done); true`)
	must(t, r.Process.Signal(syscall.SIGTERM))
	if stdout := r.finish(t, "status=canceled", "signal=SIGTERM"); stdout != "tidy\n" {
		t.Errorf("stdout = %q, want the child's output", stdout)
	}
}

func TestCommandThatIgnoresTheSignalIsKilled(t *testing.T) {
	t.Parallel()
	r := startShellLine(t, newScratch(t), `trap '' TERM; echo ready; exec -a "$0" sleep 100`)
	must(t, r.Process.Signal(syscall.SIGTERM))
	r.finish(t, "status=canceled", "exit_code=143", "signal=SIGKILL", "usage.wall_ms>4999")
}

func TestUserSignalDoesNotCancel(t *testing.T) {
	t.Parallel()
	r := startShellLine(t, newScratch(t), `trap 'exit 7' USR1; echo ready; for i in {1..1000}; do sleep 0.1; done`)
	must(t, r.Process.Signal(syscall.SIGUSR1))
	r.finish(t, "status=exited", "exit_code=7")
}

func TestStragglerIsEndedAndReported(t *testing.T) {
	t.Parallel()
	r := startShellLine(t, newScratch(t), daemon+"echo ready")
	r.finish(t, "status=exited", "exit_code=0", "processes_ended=1", "warnings~ended the processes")
}

// cgroupsOf returns the cgroups that the one active run has made.
func cgroupsOf(s *scratch) []string {
	list, _ := os.ReadFile(s.activeRuns()[0] + "/cgroups")
	if len(list) == 0 && expectsCgroup() {
		s.t.Fatal("the run has no cgroup")
	}
	return strings.Fields(string(list))
}

func assertNothingLeft(t *testing.T, s *scratch, cgroups []string) {
	t.Helper()
	if runs := s.activeRuns(); len(runs) > 0 {
		t.Errorf("folders are left: %v", runs)
	}
	for _, dir := range cgroups {
		eventually(t, dir+" is gone", func() bool { _, err := os.Stat(dir); return err != nil })
	}
	if entries, _ := os.ReadDir(s.project); len(entries) > 0 {
		t.Errorf("the workspace has gained %v", entries)
	}
}

func TestNothingSurvivesSIGKILL(t *testing.T) {
	t.Parallel()
	s := newScratch(t)
	r := startShellLine(t, s, daemon+`trap '' TERM HUP; touch made; echo ready; exec -a "$0" sleep 100`)
	cgroups := cgroupsOf(s)
	if entries, _ := os.ReadDir(s.project); len(entries) > 0 {
		t.Errorf("during the run, the workspace has %v", entries)
	}
	must(t, r.Process.Kill())
	_ = r.Wait()
	eventually(t, "every process is gone", func() bool { return len(processesWith(r.marker)) == 0 })
	eventually(t, "the supervisor has cleaned up", func() bool { return len(s.activeRuns()) == 0 })
	assertNothingLeft(t, s, cgroups)
}

func childOf(t testing.TB, parent int) int {
	t.Helper()
	lists, _ := filepath.Glob("/proc/" + strconv.Itoa(parent) + "/task/*/children")
	for _, list := range lists {
		if children, _ := os.ReadFile(list); len(children) > 0 {
			pid, err := strconv.Atoi(strings.Fields(string(children))[0])
			must(t, err)
			return pid
		}
	}
	t.Fatalf("process %d has no child", parent)
	return 0
}

func TestNextRunSweepsUpAfterAKilledSupervisor(t *testing.T) {
	t.Parallel()
	sweepUpWith(t, "box", "run", "-q", "true")
}

func TestGCSweepsUpAfterAKilledSupervisor(t *testing.T) {
	t.Parallel()
	sweepUpWith(t, "box", "gc")
}

func sweepUpWith(t *testing.T, sweeper ...string) {
	s := newScratch(t)
	r := startShellLine(t, s, daemon+`mkdir -p closed/x; chmod 0 closed; echo ready; exec -a "$0" sleep 100`)
	cgroups := cgroupsOf(s)
	// A run beside a live one must leave that one's folder alone.
	must(t, s.command("box", "run", "-q", "true").Run())
	must(t, syscall.Kill(childOf(t, r.Process.Pid), syscall.SIGKILL))
	eventually(t, "only box is left", func() bool { return len(processesWith(r.marker)) <= 1 })
	r.finish(t, "status=error", "exit_code=125", "message~keeper")
	if len(s.activeRuns()) != 1 {
		t.Fatalf("active runs = %v, want the killed one", s.activeRuns())
	}
	eventually(t, "it has swept", func() bool {
		must(t, s.command(sweeper...).Run())
		return len(s.activeRuns()) == 0
	})
	assertNothingLeft(t, s, cgroups)
}

func TestTimeoutHoldsWhileNobodyReadsTheOutput(t *testing.T) {
	t.Parallel()
	marker := "marker-" + rand.Text()
	box := newScratch(t).command("box", "run", "--timeout", "2s", "--", "bash", "-c", `exec -a "$0-flood" yes`, marker)
	var stderr bytes.Buffer
	box.Stderr = &stderr
	stdout, err := box.StdoutPipe()
	must(t, err)
	must(t, box.Start())
	eventually(t, "the command runs", func() bool { return len(processesWith(marker+"-flood")) > 0 })
	eventually(t, "the command is killed", func() bool { return len(processesWith(marker+"-flood")) == 0 })
	read, _ := io.Copy(io.Discard, stdout)
	_ = box.Wait()
	seen, err := findReceipt(stderr.String())
	must(t, err)
	must(t, seen.check("limit=timeout", "output.stdout.bytes="+strconv.FormatInt(read, 10)))
}

// A file of holes costs the command nothing. A receipt's SHA-256 has to read a gigabyte of them, and a
// sparse file's digest a block for each byte that was written, so these keep box reading for seconds.
const slowToList = `
with open("holes", "wb") as file: file.truncate(1 << 30)
for n in range(20):
    with open(f"scattered{n}", "wb") as file:
        for block in range(2000):
            file.seek(block << 16)
            file.write(b"x")
print("ready", flush=True)`

func TestListingObeysASignal(t *testing.T) {
	s := newScratch(t)
	box := s.command("box", "run", "--changes", "apply", "--receipt", s.home+"/receipt", "--", "python3", "-c", slowToList)
	stdout, err := box.StdoutPipe()
	must(t, errors.Join(err, box.Start()))
	_, err = stdout.Read(make([]byte, 10))
	must(t, err)
	for len(processesWith(slowToList)) > 1 {
		time.Sleep(time.Millisecond)
	}
	time.Sleep(100 * time.Millisecond)
	must(t, box.Process.Signal(syscall.SIGTERM))
	_ = box.Wait()
	seen, err := findReceipt(s.output("cat", s.home+"/receipt"))
	must(t, err)
	must(t, seen.check("status=canceled", "exit_code=143", "changes.state=held", "changes.total=21", "changes.files.20.sha256=null", "warnings.*~stopped reading"))
	// What was not read is still kept.
	s.prints("applied 1 change", "box", "apply", "scattered9")
}

func TestListingObeysTheTimeout(t *testing.T) {
	s := newScratch(t)
	printed, _ := s.command("box", "run", "--json", "--timeout", "3s", "--", "python3", "-c", slowToList+"\nimport time; time.sleep(60)").Output()
	seen, err := findReceipt(string(printed))
	must(t, err)
	must(t, seen.check("exit_code=124", "changes.state=held", "warnings.*~stopped reading"))
}

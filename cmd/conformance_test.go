package cmd_test

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/creack/pty"
	"github.com/kballard/go-shellquote"
	"github.com/rogpeppe/go-internal/testscript"
)

// A rung is one way to isolate, with one system.
type rung struct {
	isolation, image, digest string
	// cache is shared, so that the image is unpacked once.
	cache string
}

func (r rung) flags() []string {
	if r.isolation == "vm" {
		return append(machineFlags(), "--image="+r.image)
	}
	return []string{"--isolation=" + r.isolation, "--image=" + r.image}
}

func (r rung) run() []string {
	return append([]string{"env", "XDG_CACHE_HOME=" + r.cache, "box", "run"}, r.flags()...)
}

// TestConformance holds every rung to the same tests. Its scripts also have the
// flags $WALL and $SYSTEM, and the conditions gvisor, vm, guest (either of those) and image.
func TestConformance(t *testing.T) {
	if !isFull() || !inScene(t) {
		return
	}
	image, digest := debianLayout(t)
	cache := removableDir(t)
	for i, r := range []rung{{"namespaces", "", "", cache}, {"namespaces", image, digest, cache}, {"gvisor", "", "", cache}, {"gvisor", image, digest, cache}} {
		t.Run(r.isolation+map[bool]string{false: "-host", true: "-image"}[r.image != ""], func(t *testing.T) { conform(t, r, 7610+i) })
	}
}

func conformScripts(t *testing.T, r rung, port int, setUp func(*testscript.Env)) {
	isVM := r.isolation == "vm"
	conditions := map[string]bool{"gvisor": r.isolation == "gvisor", "vm": isVM, "guest": r.isolation != "namespaces", "image": r.image != ""}
	runScriptsWith(t, "conformance", conditions, func(env *testscript.Env) {
		env.Vars = append(env.Vars, "WALL=--isolation="+r.isolation, "ISOLATION="+r.isolation, "SYSTEM=--image="+r.image, "DIGEST="+r.digest,
			"XDG_CACHE_HOME="+r.cache, "PORT="+strconv.Itoa(port))
		if isVM {
			setUpMachineScript(t, env)
		}
		setUp(env)
	})
}

func conform(t *testing.T, r rung, port int) {
	conformScripts(t, r, port, func(*testscript.Env) {})
	t.Run("signals", func(t *testing.T) { conformSignals(t, r) })
	t.Run("terminal", func(t *testing.T) { conformTerminal(t, r, r.run()) })
	t.Run("named-terminal", func(t *testing.T) {
		// The shell's own status is the test's, so the box goes in a trap.
		inBox := `trap 'box rm work 2>&-' EXIT; box create ` + shellquote.Join(r.flags()...) + ` work; box run --in work "$@"`
		conformTerminal(t, r, []string{"env", "XDG_CACHE_HOME=" + r.cache, "sh", "-c", inBox, "sh"})
	})
}

func conformSignals(t *testing.T, r rung) {
	if r.isolation != "vm" {
		t.Parallel()
	}
	s := newScratch(t)
	const wait = "echo ready; for i in {1..1000}; do sleep 0.1; done"
	canceled := startShellLineWith(t, s, r.run(), daemon+`(trap 'sleep 0.5; echo tidy | tee note; exit' TERM; `+wait+`); true`)
	must(t, canceled.Process.Signal(syscall.SIGTERM))
	if stdout := canceled.finish(t, "status=canceled", "exit_code=143", "changes.files.*.path=note"); stdout != "tidy\n" {
		t.Errorf("stdout = %q, want the trap's output", stdout)
	}
	told := startShellLineWith(t, s, r.run(), `trap 'exit 7' USR1; `+wait)
	must(t, told.Process.Signal(syscall.SIGUSR1))
	told.finish(t, "status=exited", "exit_code=7")

	killed := startShellLineWith(t, s, r.run(), daemon+wait)
	cgroups, supervisor := cgroupsOf(s), childOf(t, killed.Process.Pid)
	jail := childOf(t, supervisor)
	must(t, killed.Process.Kill())
	_ = killed.Wait()
	// A PID 1 ends only after all else in its namespace.
	eventually(t, "the jail is gone", func() bool { return syscall.Kill(jail, 0) != nil && len(s.activeRuns()) == 0 })
	assertNothingLeft(t, s, cgroups)
}

func conformTerminal(t *testing.T, r rung, run []string) {
	s := onTerminal(t, append(run, "-e", "PS1=inner> ", "--", "bash", "--norc", "-i")...)
	s.expect("inner> ")
	s.press("test -t 0 -a -t 1 -a -t 2 && read -p \"name$((1))? \" name </dev/tty; echo hello $name >/dev/tty\r")
	s.expect(`name1\? `)
	s.press("ada\r")
	s.expect(`(?s)hello ada\n.*inner> `)
	s.press("bash -c 'trap \"stty size; exit\" WINCH; stty size; for i in {1..1000}; do sleep 0.1; done'\r")
	s.expect("24 200")
	must(t, pty.Setsize(s.master, &pty.Winsize{Rows: 50, Cols: 132}))
	s.expect(`(?s)50 132.*inner> `)
	for _, key := range []struct{ press, code string }{{"\x03", "130"}, {"\x1a", "148"}} {
		s.press("python3 -c 'import signal, time; signal.signal(2, signal.SIG_DFL); print(\"sleep%dng\" % 1); time.sleep(100)'\r")
		s.expect("sleep1ng")
		s.press(key.press)
		s.expect("inner> ")
		s.press("echo code $?\r")
		s.expect("code " + key.code)
	}
	s.press("kill -9 %1; wait; exit 3\rexit 3\r")
	s.ends(3, "sandbox.isolation="+r.isolation)
}

func TestConformanceTableHasEveryTest(t *testing.T) {
	page, err := os.ReadFile("../docs/isolation.md")
	must(t, err)
	scripts, _ := filepath.Glob("../testdata/conformance/*.txtar")
	for _, name := range append(scripts, "signals", "terminal") {
		if row := "| `" + strings.TrimSuffix(filepath.Base(name), ".txtar") + "`"; !strings.Contains(string(page), row) {
			t.Errorf("the table lacks the row %s", row)
		}
	}
}

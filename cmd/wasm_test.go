package cmd_test

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
)

// buildProbe builds testdata/modules/probe.go, and returns its path.
func buildProbe(t testing.TB) string {
	dir := t.TempDir()
	build := exec.Command("go", "build", "-o", dir+"/probe.wasm", "../testdata/modules/probe.go")
	// An ordinary user's tests have no home for Go's cache.
	if build.Env = append(os.Environ(), "GOOS=wasip1", "GOARCH=wasm"); os.Getenv("HOME") == "" {
		build.Env = append(build.Env, "HOME="+dir)
	}
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", build, err, output)
	}
	return dir + "/probe.wasm"
}

// TestWasm's scripts have probe.wasm in their project, and share a cache, so that it is compiled once.
func TestWasm(t *testing.T) {
	t.Parallel()
	probe, err := os.ReadFile(buildProbe(t))
	must(t, err)
	cache := t.TempDir()
	runScriptsWith(t, "wasm", nil, func(env *testscript.Env) {
		env.Setenv("XDG_CACHE_HOME", cache)
		must(t, os.MkdirAll(env.WorkDir+"/project", 0o755))
		must(t, os.WriteFile(env.WorkDir+"/project/probe.wasm", probe, 0o644))
	})
}

// waitingModule prints an empty line, and ends with its input.
const waitingModule = `(module
	(import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
	(import "wasi_snapshot_preview1" "fd_read" (func $read (param i32 i32 i32 i32) (result i32)))
	(memory (export "memory") 1)
	(data (i32.const 0) "\10\00\00\00\01") (data (i32.const 16) "\n")
	(func (export "_start")
		(drop (call $write (i32.const 1) (i32.const 0) (i32.const 1) (i32.const 8)))
		(drop (call $read (i32.const 0) (i32.const 0) (i32.const 1) (i32.const 8)))))`

// slowModule takes the compiler some seconds, and ends at once.
func slowModule() string {
	function := "(func (param i32) (result i32) (local.get 0)" + strings.Repeat(" (i32.load) (local.get 0) (i32.div_u)", 400) + ")\n"
	return `(module (memory 1) (func (export "_start"))` + strings.Repeat(function, 600) + ")"
}

func (s *scratch) assemble(name, text string) {
	must(s.t, os.WriteFile(s.home+"/module.wat", []byte(text), 0o644))
	s.shell("wat2wasm ~/module.wat -o " + name)
}

// startModule starts a run, whose input stays open. finish waits for it, and checks its receipt.
func startModule(t *testing.T, s *scratch, args ...string) (box *exec.Cmd, output *bufio.Reader, finish func(claims ...string)) {
	box = s.command(append([]string{"box", "run", "--isolation", "wasm", "--receipt", s.home + "/receipt"}, args...)...)
	_, err := box.StdinPipe()
	must(t, err)
	stdout, err := box.StdoutPipe()
	must(t, err)
	must(t, box.Start())
	t.Cleanup(func() { _ = box.Process.Kill() })
	return box, bufio.NewReader(stdout), func(claims ...string) {
		t.Helper()
		_ = box.Wait() // the receipt has its status
		text, err := os.ReadFile(s.home + "/receipt")
		must(t, err)
		seen, err := findReceipt(string(text))
		must(t, err)
		must(t, seen.check(claims...))
	}
}

func TestWasmSignalsEndAModule(t *testing.T) {
	t.Parallel()
	s := newScratch(t)
	s.assemble("wait.wasm", waitingModule)
	for signal, claims := range map[syscall.Signal][]string{
		syscall.SIGTERM: {"status=canceled", "signal=SIGTERM"}, syscall.SIGINT: {"status=canceled", "signal=SIGINT"},
		syscall.SIGQUIT: {"signal=SIGQUIT"}, syscall.SIGUSR1: {"status=signaled", "signal=SIGUSR1"},
	} {
		box, output, finish := startModule(t, s, "--timeout", "20s", "wait.wasm")
		_, err := output.ReadString('\n')
		must(t, err)
		must(t, box.Process.Signal(signal))
		finish(append(claims, "output.stderr.bytes=0")...)
	}
}

func TestWasmRuntimeHoldsNothingOfBoxs(t *testing.T) {
	t.Parallel()
	s := newScratch(t)
	s.assemble("wait.wasm", waitingModule)
	s.shell("git config --global user.name Somebody")
	box, output, finish := startModule(t, s, "wait.wasm")
	_, err := output.ReadString('\n')
	must(t, err)
	runtime := named(box.Process.Pid, "box-wasm")
	assertEachThread(t, runtime, append(filteredOnceMore(t), `CapEff:\s0+`, `CapPrm:\s0+`, `CapBnd:\s0+`)...)
	held := descriptorsOf(runtime)
	if strings.Count(held, "socket:") != 1 || regexp.MustCompile(`seccomp|cgroup|memfd|signalfd|/box/`).MatchString(held) {
		t.Errorf("the runtime holds %q", held)
	}
	root := fmt.Sprintf("/proc/%d/root", runtime)
	_, err = os.Stat(root + s.project + "/wait.wasm")
	must(t, err)
	for _, path := range []string{s.home + "/.cache/box/wasm", s.home + "/.gitconfig", s.home + "/.config/git", "/etc/passwd"} {
		if _, err := os.Stat(root + path); err == nil {
			t.Errorf("the runtime's jail has %s", path)
		}
	}
	must(t, box.Process.Signal(syscall.SIGTERM))
	finish("status=canceled")
}

// awaitCompiler returns once the compiler has read its module, which it does only when it is confined.
func awaitCompiler(t *testing.T, box *exec.Cmd) int {
	for began := time.Now(); time.Since(began) < 30*time.Second; time.Sleep(2 * time.Millisecond) {
		pid := named(box.Process.Pid, "box-compiler")
		counts, _ := os.ReadFile(fmt.Sprintf("/proc/%d/io", pid))
		if regexp.MustCompile(`rchar: \d{7}`).Match(counts) {
			return pid
		}
	}
	t.Fatal("no compiler has read the module")
	return 0
}

func TestWasmCompilerHasNoPrivilegeAndEndsWithItsRun(t *testing.T) {
	t.Parallel()
	s := newScratch(t)
	s.assemble("slow.wasm", slowModule())
	box, _, finish := startModule(t, s, "slow.wasm")
	compiler := awaitCompiler(t, box)
	must(t, syscall.Kill(compiler, syscall.SIGSTOP))
	assertEachThread(t, compiler, append(filteredOnceMore(t), `CapEff:\s0+`, `CapPrm:\s0+`, `CapBnd:\s0+`)...)
	for target := range strings.Lines(descriptorsOf(compiler)) {
		if !regexp.MustCompile(`^(socket:|pipe:|anon_inode:|/memfd:)`).MatchString(target) {
			t.Errorf("the compiler holds %q", target)
		}
	}
	must(t, box.Process.Signal(syscall.SIGTERM))
	finish("status=canceled")
	if left, _ := filepath.Glob(s.home + "/.cache/box/wasm/*"); len(left) > 0 || syscall.Kill(compiler, 0) == nil {
		t.Errorf("the compiler is still there, or left %q", left)
	}
}

func TestWasmCompilingIsNotTheModulesTime(t *testing.T) {
	t.Parallel()
	s := newScratch(t)
	s.assemble("slow.wasm", slowModule())
	box, _, finish := startModule(t, s, "--timeout", "3s", "slow.wasm")
	compiler := awaitCompiler(t, box)
	must(t, syscall.Kill(compiler, syscall.SIGSTOP))
	time.Sleep(3 * time.Second)
	_ = syscall.Kill(compiler, syscall.SIGCONT) // if it is gone, the receipt says why
	finish("status=exited", "exit_code=0", "sandbox.module.compile_ms>2999")
}

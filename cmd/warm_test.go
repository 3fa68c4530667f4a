package cmd_test

import (
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
	"golang.org/x/sys/unix"
)

// warm starts a dispatcher, and has a runner take one command.
func (s *scratch) warm() *scratch {
	s.t.Cleanup(func() { _ = s.command("box", "warm", "--stop").Run() })
	s.output("box", "warm")
	s.output("box", "run", "-q", "--changes", "discard", "--", "true")
	return s
}

// residents returns the processes of one name that this scratch's `box warm` has led to.
func (s *scratch) residents(name string) (pids []int) {
	for _, pid := range processesWith(name + "\x00" + s.home + "/") {
		var number int
		_, _ = fmt.Sscan(pid, &number)
		pids = append(pids, number)
	}
	return pids
}

// templates returns the supervisors that listen in the dispatcher's folder.
func (s *scratch) templates() (pids []int) {
	sockets, _ := filepath.Glob(s.home + "/.local/state/box/warm/*/*")
	for _, path := range sockets {
		folder, _ := os.Open(path)
		if conn, err := net.Dial("unix", fmt.Sprintf("/proc/self/fd/%d/socket", folder.Fd())); err == nil {
			raw, _ := conn.(*net.UnixConn).SyscallConn()
			_ = raw.Control(func(fd uintptr) {
				peer, _ := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
				pids = append(pids, int(peer.Pid))
			})
			_ = conn.Close()
		}
		_ = folder.Close()
	}
	return pids
}

func signalAll(t *testing.T, pids []int, signal syscall.Signal) {
	t.Helper()
	if len(pids) == 0 {
		t.Fatal("there is no such process")
	}
	for _, pid := range pids {
		_ = syscall.Kill(pid, signal)
	}
}

const untilSignaled = "echo ready; for i in {1..1000}; do sleep 0.1; done"

func TestClientPassesSignalsOn(t *testing.T) {
	t.Parallel()
	s := newScratch(t).warm()
	canceled := startShellLine(t, s, daemon+`trap 'echo tidy; exit' TERM; `+untilSignaled)
	must(t, canceled.Process.Signal(syscall.SIGTERM))
	if stdout := canceled.finish(t, "sandbox.warm=true", "status=canceled", "exit_code=143"); stdout != "tidy\n" {
		t.Errorf("stdout = %q, want the trap's output", stdout)
	}
	told := startShellLineWith(t, s, []string{"nohup", "box", "run"}, `trap 'exit 7' USR1; `+untilSignaled)
	must(t, told.Process.Signal(syscall.SIGHUP))
	must(t, told.Process.Signal(syscall.SIGUSR1))
	told.finish(t, "sandbox.warm=true", "status=exited", "exit_code=7")
}

func TestCommandEndsWithItsClientOrItsRunner(t *testing.T) {
	t.Parallel()
	s := newScratch(t).warm()
	for _, victim := range []string{"client", "runner"} {
		r := startShellLine(t, s, daemon+untilSignaled)
		if victim == "client" {
			must(t, r.Process.Kill())
		} else {
			signalAll(t, s.residents("box-runner"), syscall.SIGKILL)
		}
		eventually(t, "the command is gone with its "+victim, func() bool { return len(processesWith(r.marker)) == 0 })
		rest, _ := io.ReadAll(r.stdout)
		if _ = r.Wait(); victim == "runner" && (r.ProcessState.ExitCode() != 125 || len(rest) > 0) {
			t.Errorf("the client ended with %v after %q, want 125 and no second run", r.ProcessState, rest)
		}
	}
	s.prints(`"warm":true`, "box", "run", "true")
}

func TestWarmRunClosesItsCallersPipe(t *testing.T) {
	t.Parallel()
	s := newScratch(t)
	s.shell("box warm")
	defer s.shell("box warm --stop")
	run := s.command("box", "run", "true")
	run.WaitDelay = patience / 4
	if output, err := run.CombinedOutput(); err != nil || !strings.Contains(string(output), `"warm":true`) {
		t.Errorf("the pipe stays open, or the run was cold: %v: %s", err, output)
	}
}

func TestCanceledRunsOutputStaysOutOfTheNext(t *testing.T) {
	t.Parallel()
	s := newScratch(t).warm()
	first := s.command("box", "run", "-q", "--", "yes", "first")
	stalled, err := first.StdoutPipe()
	must(t, err)
	must(t, first.Start())
	// The reader takes a byte, and no more until the next run has begun.
	_, err = stalled.Read(make([]byte, 1))
	must(t, err)
	held, err := unix.Dup(int(stalled.(*os.File).Fd()))
	must(t, err)
	unix.CloseOnExec(held)
	time.Sleep(500 * time.Millisecond)
	must(t, first.Process.Signal(syscall.SIGTERM))
	_ = first.Wait()
	time.AfterFunc(time.Second, func() { _ = unix.Close(held) })
	if got := s.output("box", "run", "-q", "--", "sh", "-c", "sleep 1; echo second"); got != "second\n" {
		t.Errorf("the next run printed %.40q", got)
	}
}

func TestHookBlocksIfItsRunnerDies(t *testing.T) {
	t.Parallel()
	s := newScratch(t).warm()
	hook := s.command("box", "hook", "check", "claude")
	stdin, err := hook.StdinPipe()
	must(t, err)
	must(t, hook.Start())
	// This is more than a pipe holds, so the runner is reading by the end.
	_, err = io.WriteString(stdin, strings.Repeat(" ", 200_000))
	must(t, err)
	runners := s.residents("box-runner")
	signalAll(t, runners, syscall.SIGKILL)
	eventually(t, "the runner is gone", func() bool { return syscall.Kill(runners[0], 0) != nil })
	// A client that started again would take this for the whole of its input.
	_, _ = stdin.Write(s.asJSON(object{"tool_name": "Read", "cwd": s.project, "tool_input": object{"file_path": s.project + "/file"}}))
	_ = stdin.Close()
	if _ = hook.Wait(); hook.ProcessState.ExitCode() != 2 {
		t.Errorf("the hook ended with %v, which does not block", hook.ProcessState)
	}
}

func TestRunGoesColdPastADeadOrStuckProcess(t *testing.T) {
	for name, find := range map[string]func(*scratch) []int{
		"dispatcher": func(s *scratch) []int { return s.residents("box-dispatcher") },
		"runner":     func(s *scratch) []int { return s.residents("box-runner") },
		"template":   (*scratch).templates,
	} {
		for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGSTOP} {
			t.Run(name+"-"+unix.SignalName(signal), func(t *testing.T) {
				t.Parallel()
				s := newScratch(t)
				count := []string{"timeout", "-sKILL", "20", "box", "run", "--write", s.home + "/count", "--", "sh", "-c", "echo >>~/count"}
				s.shell("touch ~/count")
				s.warm().output(count...)
				pids := find(s)
				signalAll(t, pids, signal)
				resume := time.AfterFunc(25*time.Second, func() { signalAll(t, pids, syscall.SIGCONT) })
				output, err := s.command(count...).CombinedOutput()
				if resume.Stop() && signal == syscall.SIGSTOP {
					signalAll(t, pids, syscall.SIGCONT)
				}
				if err != nil {
					t.Fatalf("the run did not go cold: %v: %s", err, output)
				}
				s.shell("box warm --stop; box run -q true")
				eventually(t, "every template is gone", func() bool { return len(s.activeRuns()) == 0 })
				s.prints(`^2 `, "wc", "-l", s.home+"/count")
			})
		}
	}
}

func TestWarmRunReplacesASpareJailThatWasKilled(t *testing.T) {
	t.Parallel()
	s := newScratch(t)
	t.Cleanup(func() { _ = s.command("box", "warm", "--stop").Run() })
	s.output("box", "warm")
	var template int
	// Box masks this file last, just before the jail reports that it is ready.
	eventually(t, "the spare jail waits", func() bool {
		template = named(s.templates()[0], "box-init") // `box warm` may return before PID 1 has taken its name
		spares := childrenOf(template)
		return len(spares) == 1 && strings.Contains(strings.Join(mountsOf(fmt.Sprint(spares[0])), ""), "/proc/timer_list")
	})
	time.Sleep(100 * time.Millisecond)
	signalAll(t, childrenOf(template), syscall.SIGKILL)
	eventually(t, "it is gone", func() bool { return len(childrenOf(template)) == 0 })
	s.output(boxed("true")...)
}

// The second run is like the first, until its plan shows another toolchain.
func TestWrongGuessOfATemplateLeavesNothing(t *testing.T) {
	t.Parallel()
	s := newScratch(t).warm()
	s.prints(`^found\n$`, "sh", "-ec", `box run -q true; mkdir ~/bin; echo echo found >~/bin/tool; chmod +x ~/bin/tool; PATH=~/bin:$PATH box run -q tool 2>&1 || true`)
	eventually(t, "only the templates are left", func() bool { return len(s.activeRuns()) == len(s.templates()) })
}

// Box makes its own timers coarse, in each way in.
func TestCommandHasItsCallersTimerSlack(t *testing.T) {
	t.Parallel()
	s := newScratch(t)
	t.Cleanup(func() { _ = s.command("sh", "-c", "box warm --stop; box rm work").Run() })
	s.shell(`own=$(cat /proc/self/timerslack_ns); echo 'cat /proc/self/timerslack_ns' >slack
		same() { test "$("$@" sh slack)" = $own; }
		same box run -q
		echo '{"command": ["sh", "slack"]}' | box batch | grep -F "\"$own"
		box warm; same box run -q; same box run -q --changes discard
		box create work; box snapshot work stopped; same box run -q --in work`)
}

func TestWarmRunsLeaveNoDescriptorBehind(t *testing.T) {
	t.Parallel()
	s := newScratch(t).warm()
	s.shell("git init -q; touch ~/input; box create work")
	defer s.shell("box rm work")
	const runs = `for i in $(seq %d); do
		box run --receipt ~/receipt --changes apply -- sh -c 'date +%%N >file; getent hosts some.test || :' <~/input
		box run -q --in work -- true; box hook exec codex -- 'touch /tmp/file'; done`
	s.shell(fmt.Sprintf(runs, 2))
	// On a busy machine a run may go cold at first, and its template come only later.
	pids := slices.Concat(s.residents("box-dispatcher"), s.residents("box-runner"), s.templates())
	count := func() (open int) {
		for _, pid := range pids {
			fds, _ := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
			open += len(fds)
		}
		return open
	}
	before := count()
	const more = 12
	s.shell(fmt.Sprintf(runs, more))
	eventually(t, fmt.Sprint("the descriptors are down to ", before, " again"), func() bool { return count() < before+more/2 })
}

func TestWarmBoxUsesNoCPUWhileIdle(t *testing.T) {
	t.Parallel()
	s := newScratch(t).warm()
	pids := slices.Concat(s.residents("box-dispatcher"), s.residents("box-runner"), s.templates())
	switches := func() (all string) {
		for _, pid := range pids {
			files, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", pid))
			for _, file := range files {
				text, _ := os.ReadFile(file)
				all += string(text)
			}
		}
		return all
	}
	eventually(t, "no thread has run for two seconds", func() bool {
		before := switches()
		time.Sleep(2 * time.Second)
		return before != "" && switches() == before
	})
}

func TestReplacedBinaryEndsTheDispatcher(t *testing.T) {
	t.Parallel()
	s := newScratch(t)
	s.shell(`cp "$(command -v box)" ~/box; ~/box warm; cp ~/box ~/new; mv ~/new ~/box`)
	s.prints(`"kernel":"[^"]*"}`, s.home+"/box", "run", "true")
	eventually(t, "the dispatcher is gone", func() bool { return len(s.residents("box-dispatcher"))+len(s.activeRuns()) == 0 })
}

func TestClientTellsAnotherUsersServerNothing(t *testing.T) {
	if os.Geteuid() != 0 {
		return // it takes two users
	}
	t.Parallel()
	dir, err := os.MkdirTemp("", "box-test-")
	must(t, err)
	defer os.RemoveAll(dir)
	s := &scratch{t: t, project: dir, home: dir}
	s.shell("mkdir -p .local/state/box/warm; chmod -R a+rX .")
	listener, err := net.Listen("unixpacket", dir+"/.local/state/box/warm/socket")
	must(t, err)
	defer listener.Close() //nolint:errcheck // it is only listened on
	must(t, os.Chmod(dir+"/.local/state/box/warm/socket", 0o777))
	client := s.command("box", "run", "true")
	client.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: ordinaryID, Gid: ordinaryID}}
	must(t, client.Start())
	conn, err := listener.Accept()
	must(t, err)
	_, _ = conn.Write([]byte{0})
	if n, _ := conn.Read(make([]byte, 1)); n > 0 {
		t.Error("the client sent its request to another user")
	}
	_, _ = conn.Close(), client.Wait()
}

// TestConformanceWhenWarm leaves out the tests on a terminal, where no run is warm.
func TestConformanceWhenWarm(t *testing.T) {
	if !isFull() || !inScene(t) {
		return
	}
	image, digest := debianLayout(t)
	cache := removableDir(t)
	for i, r := range []rung{{"namespaces", "", "", cache}, {"namespaces", image, digest, cache}} {
		t.Run([]string{"host", "image"}[i], func(t *testing.T) {
			var warmRuns atomic.Int64
			t.Cleanup(func() {
				if t.Log(warmRuns.Load(), "runs were warm"); warmRuns.Load() == 0 {
					t.Fail()
				}
			})
			conformScripts(t, r, 7630+i, func(env *testscript.Env) {
				s := &scratch{t: t, project: env.WorkDir, home: env.WorkDir + "/home"}
				s.shell("mkdir -p ~; box warm")
				env.Defer(func() {
					warmRuns.Add(int64(strings.Count(s.output("sh", "-c", "box warm --stop; cat ~/.local/state/box/runs/*/receipt.json || :"), `"warm":true`)))
				})
			})
		})
	}
}

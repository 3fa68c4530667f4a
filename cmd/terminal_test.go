package cmd_test

import (
	"io"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"
)

// session is a program on a terminal that the test types at.
type session struct {
	*exec.Cmd
	t             *testing.T
	master, slave *os.File
	before        unix.Termios

	mu     sync.Mutex
	screen []byte
	// seen is how much of the screen earlier expectations have used.
	seen int
}

func onTerminal(t *testing.T, args ...string) *session {
	t.Helper()
	t.Parallel()
	place := newScratch(t)
	s := &session{Cmd: place.command(args...), t: t}
	var err error
	s.master, s.slave, err = pty.Open()
	must(t, err)
	must(t, pty.Setsize(s.master, &pty.Winsize{Rows: 24, Cols: 200}))
	s.before = s.modes()
	s.Env = append(s.Env, "PS1=outer> ")
	s.Stdin, s.Stdout, s.Stderr = s.slave, s.slave, s.slave
	s.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	must(t, s.Start())
	go func() { _, _ = io.Copy(s, s.master) }()
	t.Cleanup(func() {
		_ = s.Process.Kill()
		_ = s.slave.Close()
		_ = s.master.Close()
		eventually(t, "the supervisor has cleaned up", func() bool { return len(place.activeRuns()) == 0 })
	})
	return s
}

func (s *session) Write(data []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.screen = append(s.screen, data...)
	return len(data), nil
}

func (s *session) text() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return strings.ReplaceAll(string(s.screen), "\r", "")
}

func (s *session) modes() unix.Termios {
	modes, err := unix.IoctlGetTermios(int(s.master.Fd()), unix.TCGETS)
	must(s.t, err)
	return *modes
}

func (s *session) press(keys string) {
	_, err := s.master.WriteString(keys)
	must(s.t, err)
}

func (s *session) expect(pattern string) {
	s.t.Helper()
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		if at := regexp.MustCompile(pattern).FindStringIndex(s.text()[s.seen:]); at != nil {
			s.seen += at[1]
			return
		}
	}
	s.t.Fatalf("never saw %q on:\n%s", pattern, s.text())
}

// ends waits for box's receipt, which has one key a line on a terminal.
func (s *session) ends(code int, claims ...string) {
	s.t.Helper()
	s.expect(`(?s)\{\n  "version": 1,\n.*\n\}\n`)
	_ = s.Wait()
	seen, err := findReceipt(s.text())
	must(s.t, err)
	must(s.t, seen.check(claims...))
	if got := s.ProcessState.ExitCode(); got != code {
		s.t.Errorf("exit code %d, want %d", got, code)
	}
	if s.modes() != s.before {
		s.t.Errorf("the terminal was not restored: %+v, want %+v", s.modes(), s.before)
	}
}

func TestCommandGetsATerminalOfItsOwn(t *testing.T) {
	s := onTerminal(t, "box", "run", "--", "sh", "-c",
		`test -t 0 -a -t 1 -a -t 2 && tty; stat -Lc 'minor %T' /dev/stdin; printf 'name? ' >/dev/tty; read name; echo "hello $name"; stty raw -echo`)
	s.expect(`/dev/console\nminor \w+\nname\? `)
	outer, err := exec.Command("stat", "-c", "minor %T", s.slave.Name()).Output()
	must(t, err)
	if strings.Contains(s.text(), string(outer)) {
		t.Errorf("the command holds the caller's terminal:\n%s", s.text())
	}
	s.press("ada\r")
	s.expect("hello ada")
	s.ends(0, "output.merged=true")
}

func TestResizeReachesTheCommand(t *testing.T) {
	s := onTerminal(t, "box", "run", "--", "bash", "-c", `trap 'stty size; exit' WINCH; stty size; for i in {1..1000}; do sleep 0.1; done`)
	s.expect("24 200")
	must(t, pty.Setsize(s.master, &pty.Winsize{Rows: 50, Cols: 132}))
	s.expect("50 132")
	s.ends(0)
}

func TestCtrlCEndsTheCommand(t *testing.T) {
	s := onTerminal(t, "box", "run", "--", "sh", "-c", "echo ready; exec sleep 100")
	s.expect("ready")
	s.press("\x03")
	s.ends(130, "signal=SIGINT")
}

func TestInsistingOnCtrlCCancels(t *testing.T) {
	s := onTerminal(t, "box", "run", "--", "sh", "-c", "trap '' INT; echo ready; sleep 100")
	s.expect("ready")
	s.press("\x03\x03\x03")
	s.ends(130, "status=canceled", "signal=SIGKILL")
}

func TestTerminalIsRestoredAfterALimit(t *testing.T) {
	s := onTerminal(t, "box", "run", "--timeout", "3s", "--", "sh", "-c", `stty raw; printf '\033[?25l'; sleep 100`)
	s.expect(`\x1b\[\?25h`)
	s.ends(124, "limit=timeout")
}

func TestTerminalIsRestoredAfterSIGKILL(t *testing.T) {
	// The shell keeps the terminal open, and does not restore it itself.
	s := onTerminal(t, "sh", "-c", `sh -c 'echo pid $$; exec box run -- sh -c "echo ready; sleep 100"'; exec sleep 100`)
	s.expect("ready")
	if s.modes() == s.before {
		t.Fatal("the terminal is not raw during the run")
	}
	must(t, exec.Command("kill", "-KILL", regexp.MustCompile(`pid (\d+)`).FindStringSubmatch(s.text())[1]).Run())
	eventually(t, "the terminal is restored", func() bool { return s.modes() == s.before })
}

func TestCommandCannotTypeIntoTheTerminal(t *testing.T) {
	s := onTerminal(t, "box", "run", "--", "python3", "-c", "import fcntl, termios; fcntl.ioctl(0, termios.TIOCSTI, b'x')")
	s.ends(1, "denied.*.target=ioctl")
}

func TestShellHasJobControlAndNoTimeOrOutputLimit(t *testing.T) {
	s := onTerminal(t, "box", "shell", "-e", "PS1=inner> ")
	s.expect(`[$#>] $`)
	s.press("sh -c 'echo sleep$((1))ng; exec sleep 100'\r")
	s.expect("sleep1ng")
	s.press("\x1a")
	s.expect("Stopped")
	s.press("kill -9 %1; wait; echo x >made; exit 3\rexit 3\r")
	s.ends(3, "limits.timeout=absent", "limits.output=absent", "limits.memory.value=4294967296", "changes.files.*.path=made")
}

func TestCtrlZSuspendsBoxAndFgResumesIt(t *testing.T) {
	s := onTerminal(t, "bash", "--norc", "-i")
	s.expect("outer> ")
	s.press("box run -q -- sh -c 'echo re$((4))dy; read line; echo got $line'\r")
	s.expect("re4dy")
	s.press("\x1a")
	s.expect(`(?s)Stopped.*outer> `)
	s.press("fg; echo code $?\r")
	eventually(t, "box has the keyboard again", func() bool { return s.modes().Oflag&unix.OPOST == 0 })
	s.press("more\r")
	s.expect(`(?s)got more.*code 0`)
}

func TestPipelineAndBackgroundOnATerminal(t *testing.T) {
	s := onTerminal(t, "bash", "--norc", "-i")
	s.expect("outer> ")
	s.press(`box run -q -- sh -c 'test -t 1 || echo p$((1))pe; cat' | tr a-z A-Z; echo code $?` + "\r")
	eventually(t, "the shell has left its prompt", func() bool { return s.modes().Lflag&unix.ICANON != 0 })
	s.press("typed\r\x04")
	s.expect(`(?s)P1PE\nTYPED\ncode 0`)
	s.press("box run -q -- echo b$((4))ck & wait $!; echo code $?\r")
	s.expect(`(?s)b4ck.*code 0`)
}

func TestShellInANamedBoxHasJobControl(t *testing.T) {
	s := onTerminal(t, "sh", "-c", "box create work --idle 5s && box shell --in work; code=$?; box rm work; exit $code")
	s.expect(`[$#>] $`)
	s.press("sh -c 'echo sleep$((1))ng; exec sleep 100'\r")
	s.expect("sleep1ng")
	s.press("\x03")
	s.expect(`[$#>] $`)
	s.press("stty size; exit 3\r")
	s.expect("24 200")
	s.ends(3, "box=work", "limits.timeout=absent")
}

func TestRunOnATerminalEndsWithASentence(t *testing.T) {
	for line, sentence := range map[string]string{
		"box run -- true":                                           "exited with code 0; no changes in the workspace",
		"box run -- sh -c 'touch a b; exit 3'":                      "exited with code 3; 2 changes held; see `box diff \\w+`, then `box apply \\w+`",
		"box run --json -- touch a":                                 "exited with code 0; 1 change held; see `box diff \\w+`, then `box apply \\w+`",
		"box run -- touch .envrc":                                   "exited with code 0; 1 change to protected paths held; .* `box apply \\w+ --protected`",
		"box run --changes apply -- touch a .envrc":                 "exited with code 0; 1 change applied, which `box undo \\w+` takes back; 1 change to protected paths held; .*",
		"box run --changes discard -- touch a":                      "exited with code 0; 1 change discarded",
		"box run --changes direct -- touch a":                       "exited with code 0; 1 change written directly, with no undo",
		`box run -- "$(printf 'no\033such')"`:                       `no\\x1bsuch: command not found`,
		"box create w; box run --in w touch a; box rm w >/dev/null": "exited with code 0; 1 change held in box w; see `box diff w`, then `box apply w`",
	} {
		t.Run(line, func(t *testing.T) {
			s := onTerminal(t, "sh", "-c", line+"; echo end")
			s.expect(`\n\}\nbox: ` + sentence + `\nend\n`)
			if strings.Count(s.text(), "box: ") != 1 {
				t.Errorf("want one line of box's own:\n%s", s.text())
			}
		})
	}
}

func TestPipesAndFilesGetNoSentence(t *testing.T) {
	s := onTerminal(t, "sh", "-c", `box run -- touch a 2>&1 | wc -l; box run -- touch a 2>../log; wc -l <../log; box run --json -- true | wc -l; box run -q -- true; echo end`)
	s.expect(`\A1\n1\n1\nend\n`)
}

func TestInitOffersToHideSecrets(t *testing.T) {
	for name, c := range map[string]struct{ keys, shown string }{"yes": {"Y\r", "hidden"}, "no": {"n\r", "dummy"}, "Enter": {"\r", "dummy"}, "Ctrl-D": {"\x04", "dummy"}} {
		t.Run(name, func(t *testing.T) {
			s := onTerminal(t, "sh", "-c", `echo dummy | tee .env >"$(printf '\033.env')"; box init && box run -q -- sh -c 'cat .env || cat ?.env || echo hidden' </dev/null`)
			s.expect(`\Abox: commands can read \\x1b.env, .env, which may hold secrets; hide 2 files\? \[y/N\] `)
			s.press(c.keys)
			s.expect(`(?s)wrote and trusted.*\n` + c.shown + `\n`)
			must(t, s.Wait())
		})
	}
}

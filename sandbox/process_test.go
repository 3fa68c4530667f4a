package sandbox_test

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"

	"golang.org/x/sys/unix"

	"box/policy"
	"box/receipt"
	"box/sandbox"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// inEachBackend leaves gVisor to the heavy tests, which install it.
func inEachBackend(t *testing.T, test func(t *testing.T, p *policy.Policy)) {
	names := []string{policy.Namespaces}
	if os.Getenv("BOX_TEST_FULL") != "" {
		names = append(names, policy.GVisor)
	}
	for _, name := range names {
		p := policy.Default()
		p.Isolation = name
		t.Run(name, func(t *testing.T) { test(t, p) })
	}
}

func newBox(t *testing.T, p *policy.Policy, workspace string) *sandbox.Box {
	box, err := sandbox.CreateBox(t.Context(), "work", p, sandbox.BoxOptions{Workspace: workspace})
	must(t, err)
	t.Cleanup(func() { must(t, sandbox.RemoveBox(context.Background(), "work")) })
	return box
}

// inEachJail starts a line of shell in a fresh jail, and in a named box.
func inEachJail(t *testing.T, line string, size *sandbox.Size, test func(*testing.T, *sandbox.Process)) {
	inEachBackend(t, func(t *testing.T, p *policy.Policy) {
		command := inScratch(t, "sh", "-c", line)
		command.Terminal = size
		for name, start := range map[string]func(context.Context, *policy.Policy, sandbox.Command) (*sandbox.Process, error){
			"fresh": sandbox.Start, "named": newBox(t, p, command.Dir).Start,
		} {
			t.Run(name, func(t *testing.T) {
				process, err := start(t.Context(), p, command)
				must(t, err)
				test(t, process)
			})
		}
	})
}

func expectLine(t *testing.T, from *bufio.Reader, want string) {
	t.Helper()
	if line, err := from.ReadString('\n'); strings.TrimSpace(line) != want {
		t.Fatalf("got %q, %v; want %q", line, err, want)
	}
}

func TestProcessHasStreamsAndTakesSignals(t *testing.T) {
	const line = `trap 'echo caught' INT; echo $$; read word; echo $word >&2; sleep 100 & echo waiting; wait; cat; exit 3`
	inEachJail(t, line, nil, func(t *testing.T, process *sandbox.Process) {
		stdout := bufio.NewReader(process.Stdout)
		expectLine(t, stdout, strconv.Itoa(process.Pid))
		_, err := io.WriteString(process.Stdin, "hello\n")
		must(t, err)
		expectLine(t, bufio.NewReader(process.Stderr), "hello")
		expectLine(t, stdout, "waiting")
		must(t, process.Signal(syscall.SIGINT))
		expectLine(t, stdout, "caught")
		if process.Resize(sandbox.Size{Rows: 1, Cols: 1}) == nil {
			t.Error("pipes were resized")
		}
		must(t, process.Stdin.Close())
		if r, err := process.Wait(); err != nil || r.Status != receipt.Exited || r.ExitCode != 3 {
			t.Errorf("got %+v, %v", r, err)
		}
		if err := process.Signal(syscall.SIGINT); !errors.Is(err, os.ErrProcessDone) {
			t.Errorf("a late signal gave %v", err)
		}
	})
}

func TestProcessHasATerminal(t *testing.T) {
	const line = `stty -echo; trap 'stty size >&2; read word; echo $word; exec sleep 100' WINCH; stty size; for i in $(seq 600); do sleep 0.1; done`
	inEachJail(t, line, &sandbox.Size{Rows: 24, Cols: 80}, func(t *testing.T, process *sandbox.Process) {
		screen := bufio.NewReader(process.Stdout)
		expectLine(t, screen, "24 80")
		must(t, process.Resize(sandbox.Size{Rows: 50, Cols: 132}))
		expectLine(t, screen, "50 132")
		_, err := io.WriteString(process.Stdin, "typed\r")
		must(t, err)
		expectLine(t, screen, "typed")
		_, err = io.WriteString(process.Stdin, "\x03")
		must(t, errors.Join(err, process.Stdout.Close()))
		if r, err := process.Wait(); err != nil || r.ExitCode != 130 {
			t.Errorf("got %+v, %v", r, err)
		}
	})
}

func TestStartSaysWhyNothingRan(t *testing.T) {
	_, err := sandbox.Start(t.Context(), nil, inScratch(t, "true"))
	if failed, ok := errors.AsType[*sandbox.StartError](err); !ok || failed.Receipt.Status != receipt.Error {
		t.Errorf("got %v", err)
	}
	process, err := sandbox.Start(t.Context(), policy.Default(), inScratch(t, "no-such-program"))
	must(t, err)
	if r, _ := process.Wait(); r.ExitCode != receipt.ExitNotFound {
		t.Errorf("got %+v", r)
	}
}

func TestFileCallsWorkInsideTheBox(t *testing.T) {
	inEachBackend(t, func(t *testing.T, p *policy.Policy) {
		workspace, ctx := inScratch(t).Dir, t.Context()
		must(t, os.Symlink("a b/\xff\nname", workspace+"/link"))
		box, content := newBox(t, p, workspace), bytes.Repeat([]byte("0123456789\x00"), 100_000)
		must(t, box.WriteFile(ctx, "a b/\xff\nname", bytes.NewReader(content)))
		var whole, part bytes.Buffer
		must(t, errors.Join(box.ReadFile(ctx, workspace+"/link", 0, -1, &whole), box.ReadFile(ctx, "link", 13, 3, &part)))
		if !bytes.Equal(whole.Bytes(), content) || part.String() != "234" {
			t.Errorf("read %d bytes, and %q", whole.Len(), &part)
		}
		if info, err := box.Stat(ctx, "a b/\xff\nname"); err != nil || info.Name != "\xff\nname" || info.Size != int64(len(content)) || info.Mode&unix.S_IFMT != unix.S_IFREG {
			t.Errorf("got %+v, %v", info, err)
		}
		if all, err := box.List(ctx, "."); err != nil || len(all) != 2 || all[0].Name != "a b" || all[1].Target != "a b/\xff\nname" {
			t.Errorf("got %+v, %v", all, err)
		}
		if _, err := os.Lstat(workspace + "/a b"); err == nil {
			t.Error("the write reached the host")
		}
		if err := box.WriteFile(ctx, "cut", iotest.ErrReader(io.ErrNoProgress)); !errors.Is(err, io.ErrNoProgress) {
			t.Errorf("a reader that failed gave %v", err)
		}
	})
}

func TestFileCallsStayBehindTheWalls(t *testing.T) {
	inEachBackend(t, func(t *testing.T, p *policy.Policy) {
		workspace, ctx := inScratch(t).Dir, t.Context()
		canary := os.Getenv("HOME") + "/canary"
		must(t, errors.Join(os.WriteFile(canary, []byte("dummy"), 0o644), os.Symlink(canary, workspace+"/link")))
		box := newBox(t, p, workspace)
		_, err := box.Run(ctx, p, sandbox.Command{Args: []string{"mkfifo", "/dev/shm/fifo"}})
		must(t, err)
		for name, want := range map[string]error{canary: fs.ErrNotExist, "link": fs.ErrNotExist, ".": syscall.EISDIR, "/dev/zero": syscall.EINVAL, "/dev/shm/fifo": syscall.EINVAL} {
			if err := box.ReadFile(ctx, name, 0, 1, io.Discard); !errors.Is(err, want) {
				t.Errorf("reading %s gave %v, want %v", name, err, want)
			}
		}
		_ = box.WriteFile(ctx, "link", strings.NewReader("changed"))
		if kept, _ := os.ReadFile(canary); string(kept) != "dummy" || box.WriteFile(ctx, "/usr/planted", strings.NewReader("")) == nil {
			t.Error("a write left the box")
		}
	})
}

func TestWatchTellsOfChanges(t *testing.T) {
	inEachBackend(t, func(t *testing.T, p *policy.Policy) {
		box := newBox(t, p, inScratch(t).Dir)
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		var events []sandbox.FileEvent
		err := box.Watch(ctx, ".", func(event sandbox.FileEvent) {
			if events = append(events, event); event.Mask == 0 {
				_, err := box.Run(ctx, p, sandbox.Command{Args: []string{"sh", "-c", "mkdir 'a b' && rmdir 'a b'"}})
				must(t, err)
			} else if event.Mask&unix.IN_DELETE != 0 {
				stop()
			}
		})
		want := []sandbox.FileEvent{{}, {Name: "a b", Mask: unix.IN_CREATE | unix.IN_ISDIR}, {Name: "a b", Mask: unix.IN_DELETE | unix.IN_ISDIR}}
		if !errors.Is(err, context.Canceled) || !slices.Equal(events, want) {
			t.Errorf("got %v, %v", events, err)
		}
	})
}

// A signal that the reaper has yet to read when its command ends must not pass for the reaper's death.
func TestCancelSparesTheBoxsOtherCommands(t *testing.T) {
	p := policy.Default()
	command := inScratch(t, "sleep", "100")
	box := newBox(t, p, command.Dir)
	other, err := box.Start(t.Context(), p, command)
	must(t, err)
	for range 200 {
		ctx, cancel := context.WithCancel(t.Context())
		process, err := box.Start(ctx, p, command)
		cancel()
		must(t, err)
		if r, _ := process.Wait(); r.Status != receipt.Canceled || len(r.Warnings) > 0 {
			t.Fatalf("a canceled command has %q, with the warnings %q", r.Message, r.Warnings)
		}
	}
	must(t, other.Signal(unix.SIGUSR1))
	if r, _ := other.Wait(); r.Message != "ended by SIGUSR1" {
		t.Errorf("the other command has %q", r.Message)
	}
}

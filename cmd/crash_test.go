package cmd_test

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

// The transaction's own tests stop it at every step. This one kills real processes.
func TestNextCommandSettlesAKilledApply(t *testing.T) {
	t.Parallel()
	s := openScratch(t, false)
	s.output("sh", "-c", "seq 5000 | xargs touch")
	s.output("box", "run", "-q", "--", "sh", "-c", "seq 5000 | xargs rm; seq -f new%g 5000 | xargs touch")
	apply := s.command("box", "apply")
	must(t, apply.Start())
	var keeper int
	for moving := []string(nil); len(moving) == 0; {
		if moving, _ = filepath.Glob(s.home + "/.local/state/box/runs/*/moving"); len(moving) > 0 {
			keeper = childOf(t, apply.Process.Pid)
		} else if _, err := os.Stat(s.project + "/new999"); err == nil {
			break // too quick to catch; the end state is still checked
		}
	}
	if keeper != 0 {
		_ = syscall.Kill(keeper, syscall.SIGKILL)
	}
	_ = apply.Wait()
	seen, err := findReceipt(s.output("box", "show"))
	must(t, err)
	names := s.output("ls", "-A")
	want := map[string]int{"held": 0, "applied": 5000}[seen.field("changes.state")]
	if all, added := strings.Count(names, "\n"), strings.Count(names, "new"); all != 5000 || added != want {
		t.Errorf("the run is %s, with %d files of which %d are new", seen.field("changes.state"), all, added)
	}
}

// The keeper dies as files move, and then once they all have.
func TestRunThatLosesItsKeeperMidApplyTellsTheTruth(t *testing.T) {
	t.Parallel()
	for _, moments := range [][]bool{{true}, {true, false}} {
		s := openScratch(t, false)
		box := s.command("box", "run", "--json", "--changes", "apply", "--", "sh", "-c", "seq 3000 | xargs touch")
		var printed strings.Builder
		box.Stdout = &printed
		must(t, box.Start())
		ended := make(chan bool, 1)
		go func() { _ = box.Wait(); ended <- true }()
		for len(moments) > 0 && len(ended) == 0 {
			if moving, _ := filepath.Glob(s.home + "/.local/state/box/runs/*/moving"); len(moving) > 0 == moments[0] {
				moments = moments[1:]
			}
		}
		killKeeperOf(box.Process)
		<-ended
		files := strings.Count(s.output("ls", "-A"), "\n")
		for _, text := range []string{printed.String(), s.output("box", "show")} {
			seen, err := findReceipt(text)
			must(t, err)
			if state := seen.field("changes.state"); files != map[string]int{"held": 0, "applied": 3000}[state] {
				t.Errorf("a receipt says %s, and the workspace has %d files", state, files)
			}
		}
	}
}

func TestDiffOnATerminalIsColouredAndInert(t *testing.T) {
	s := onTerminal(t, "sh", "-c", `box run -q -- sh -c 'printf "seen\033[2K\tline\n" >f' && box diff`)
	s.expect(`\x1b\[32m\+seen\\x1b\[2K\tline\x1b\[0m`)
}

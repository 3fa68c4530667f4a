package cmd_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
)

// The transaction's own tests stop it at every step. These kill real processes.

const manyFiles = 2000

// writeMany changes each of the folders that crashScratch made, which an apply must then tidy one by one.
var writeMany = fmt.Sprintf("seq -f %%g/new %d | xargs touch", manyFiles)

func crashScratch(t *testing.T) *scratch {
	s := openScratch(t, false)
	s.output("sh", "-c", fmt.Sprintf("seq %d | xargs mkdir", manyFiles))
	return s
}

// A moment of an apply is known by the files in the run's folder.
type moment func(has func(file string) bool) bool

func asFilesMove(has func(string) bool) bool  { return has("moving") && has("manifest.next") }
func onceAllMoved(has func(string) bool) bool { return has("journal") && !has("receipt.json.next") }

// killSupervisorAt runs box with its supervisors in short turns, and kills one at a moment. first may be nil.
func (s *scratch) killSupervisorAt(t *testing.T, reached moment, first func(), args ...string) (output string, code int) {
	box := s.command(append([]string{"box"}, args...)...)
	var printed strings.Builder
	box.Stdout, box.Stderr = &printed, &printed
	must(t, box.Start())
	ended := make(chan bool, 1)
	go func() { _ = box.Wait(); ended <- true }()
	has := func(file string) bool {
		found, _ := filepath.Glob(s.home + "/.local/state/box/runs/*/" + file)
		return len(found) > 0
	}
	for !reached(has) {
		if len(ended) > 0 {
			t.Skipf("the moment passed while this test had no CPU:\n%s", &printed)
		}
		runAlone(childrenOf(box.Process.Pid)...)
	}
	if first != nil {
		first()
	}
	killSupervisorOf(box.Process)
	<-ended
	return printed.String(), box.ProcessState.ExitCode()
}

func (s *scratch) assertTruthful(t *testing.T, receipts ...string) {
	t.Helper()
	written, _ := filepath.Glob(s.project + "/*/new")
	for _, text := range receipts {
		seen, err := findReceipt(text)
		must(t, err)
		if state := seen.field("changes.state"); len(written) != map[string]int{"held": 0, "applied": manyFiles}[state] {
			t.Errorf("a receipt says %s, and the workspace has %d files", state, len(written))
		}
	}
}

func TestApplyThatLosesItsSupervisorSaysWhatItDid(t *testing.T) {
	t.Parallel()
	s := crashScratch(t)
	s.output("box", "run", "-q", "sh", "-c", writeMany)
	for _, step := range []struct {
		verb string
		at   moment
		says string
		code int
	}{
		{"apply", asFilesMove, "killed; nothing was changed", 125},
		{"apply", onceAllMoved, "applied 2000 changes", 0},
		{"undo", onceAllMoved, "undid 2000 changes", 0},
	} {
		if output, code := s.killSupervisorAt(t, step.at, nil, step.verb); !strings.Contains(output, step.says) || code != step.code {
			t.Fatalf("box %s did not say %q, or exited with %d:\n%s", step.verb, step.says, code, output)
		}
		s.assertTruthful(t, s.output("box", "show"))
	}
}

func TestNextCommandSettlesAKilledApply(t *testing.T) {
	t.Parallel()
	s := crashScratch(t)
	s.output("box", "run", "-q", "sh", "-c", writeMany)
	s.killSupervisorAt(t, asFilesMove, func() { must(t, os.Rename(s.project, s.project+".away")) }, "apply")
	must(t, os.Rename(s.project+".away", s.project))
	s.prints("took back the interrupted apply", "box", "log")
	s.assertTruthful(t, s.output("box", "show"))
}

func TestRunThatLosesItsSupervisorMidApplyTellsTheTruth(t *testing.T) {
	t.Parallel()
	run := []string{"run", "--json", "--changes", "apply", "sh", "-c", writeMany}
	for _, at := range []moment{asFilesMove, onceAllMoved} {
		s := crashScratch(t)
		printed, _ := s.killSupervisorAt(t, at, nil, run...)
		s.assertTruthful(t, printed, s.output("box", "show"))
	}
	// Without its workspace, the apply can be settled only later.
	s := crashScratch(t)
	printed, code := s.killSupervisorAt(t, onceAllMoved, func() { must(t, os.Rename(s.project, s.project+".away")) }, run...)
	if code != 125 || !strings.Contains(printed, "its apply was interrupted") {
		t.Errorf("box exited with %d:\n%s", code, printed)
	}
	must(t, os.Rename(s.project+".away", s.project))
	s.assertTruthful(t, s.output("box", "show"))
}

func TestNamedBoxRemembersAnApplyThatLostItsSupervisor(t *testing.T) {
	t.Parallel()
	s := crashScratch(t)
	s.output("box", "create", "work")
	t.Cleanup(func() { s.output("box", "rm", "work") })
	s.output("box", "run", "-q", "--in", "work", "sh", "-c", writeMany)
	s.killSupervisorAt(t, onceAllMoved, nil, "apply", "work")
	s.output("box", "run", "-q", "--in", "work", "--", "sh", "-c", "echo more >1/new")
	s.prints("applied 1 change", "box", "apply", "work")
}

func TestDiffOnATerminalIsColouredAndInert(t *testing.T) {
	s := onTerminal(t, "sh", "-c", `box run -q -- sh -c 'printf "seen\033[2K\tline\n" >f' && box diff`)
	s.expect(`\x1b\[32m\+seen\\x1b\[2K\tline\x1b\[0m`)
}

// killSupervisorOf looks again once it has a handle, since a bare id may have passed to a stranger.
func killSupervisorOf(box *os.Process) {
	for _, pid := range childrenOf(box.Pid) {
		supervisor, _ := os.FindProcess(pid) // it cannot fail on Linux
		if slices.Contains(childrenOf(box.Pid), pid) && box.Signal(syscall.Signal(0)) == nil {
			_ = supervisor.Kill() // it may have just ended
		}
		_ = supervisor.Release()
	}
}

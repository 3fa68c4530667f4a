package cmd_test

import (
	"os"
	"path/filepath"
	"testing"
)

// The later run is small, so the moments that the test can catch are those of the earlier one, with the later one staged or committed.
func TestKilledUndoOfASessionIsAllOrNothing(t *testing.T) {
	t.Parallel()
	s := crashScratch(t)
	s.output("box", "hook", "exec", "codex", "--session", "one", "--", writeMany)
	s.output("box", "hook", "exec", "codex", "--session", "one", "--", "echo later >1/new; touch later")
	bothMove := func(func(string) bool) bool {
		moving, _ := filepath.Glob(s.home + "/.local/state/box/runs/*/moving")
		return len(moving) == 2
	}
	bothCommitted := func(has func(string) bool) bool { return has("journal") && !has("manifest.next") }
	for _, step := range []struct {
		at    moment
		says  string
		files int
	}{
		{bothMove, "took back", manyFiles + 1},
		{bothCommitted, "finished", 0},
	} {
		// Without its workspace, the undo can be settled only by a later command.
		s.killSupervisorAt(t, step.at, func() { must(t, os.Rename(s.project, s.project+".away")) }, "undo", "--session")
		must(t, os.Rename(s.project+".away", s.project))
		s.prints(step.says+" the interrupted undo of a session", "box", "log")
		made, _ := filepath.Glob(s.project + "/*/new")
		later, _ := filepath.Glob(s.project + "/later")
		if len(made)+len(later) != step.files {
			t.Fatalf("box %s the undo, and left %d files", step.says, len(made)+len(later))
		}
	}
}

package cmd_test

import (
	"os"
	"path/filepath"
	"testing"
)

func TestDebianEpisode(t *testing.T) {
	if !isFull() {
		return
	}
	t.Parallel()
	s := newScratch(t)
	defer s.shell("box ls --json | jq -r .name | xargs -r box rm")
	base, _ := debianLayout(t)
	script, err := filepath.Abs("../testdata/examples/episode/episode.sh")
	must(t, err)
	s.prints(`^attempt 1: own tests pass, hidden tests fail
attempt 2: own tests pass, hidden tests fail
attempt 3: own tests pass, hidden tests pass
attempt 4: own tests fail, hidden tests fail
attempt 5: own tests pass, hidden tests fail
attempt 6: own tests fail, hidden tests fail
attempt 7: own tests fail, hidden tests fail
attempt 8: own tests pass, hidden tests pass
attempt 9: own tests fail, hidden tests fail
attempt 10: own tests pass, hidden tests fail
$`, script, base)
	s.prints("^no boxes\n$", "box", "ls")
	s.prints(`(?s)^diff --git a/dates.py .*\ndiff --git a/test_dates.py .*-assert not`, "cat", "results/10.diff")
	for name, claim := range map[string]string{"3": "exit_code=0", "9": "limit=timeout"} {
		text, err := os.ReadFile(s.project + "/results/" + name + ".json")
		must(t, err)
		seen, err := findReceipt(string(text))
		must(t, err)
		must(t, seen.check(claim, "sandbox.image.user=1000:1000", "limits.memory.value=536870912"))
	}
}

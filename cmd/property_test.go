package cmd_test

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/diff"
)

// output runs a program that must succeed.
func (s *scratch) output(args ...string) string {
	s.t.Helper()
	command := s.command(args...)
	var stderr bytes.Buffer
	command.Stderr = &stderr
	stdout, err := command.Output()
	if err != nil {
		s.t.Fatalf("%q: %v\n%s", args, err, &stderr)
	}
	return string(stdout)
}

// allPowerful can read the caller's files whatever their mode.
func allPowerful(args ...string) []string {
	if os.Geteuid() == 0 {
		return args
	}
	return append([]string{"unshare", "--map-root-user"}, args...)
}

// powerless is bound by modes, as a command in a jail is.
func powerless(args ...string) []string {
	if os.Geteuid() != 0 {
		return args
	}
	return append([]string{"setpriv", "--bounding-set=-all", "--inh-caps=-all"}, args...)
}

// openScratch can be cleaned up whatever modes a test leaves in it. With
// elsewhere, its store is on another filesystem.
func openScratch(t *testing.T, elsewhere bool) *scratch {
	s := newScratch(t)
	top := filepath.Dir(s.home)
	if elsewhere {
		var err error
		s.home, err = os.MkdirTemp("/dev/shm", "box-test-")
		must(t, err)
	}
	t.Cleanup(func() { s.output(allPowerful("rm", "-rf", s.home, top+"/project")...) })
	return s
}

func treesProgram(t *testing.T) string {
	path, err := filepath.Abs("../testdata/trees.py")
	must(t, err)
	return path
}

// BOX_TEST_SEEDS tries more seeds.
func TestApplyEqualsRunningBareAndUndoRestores(t *testing.T) {
	trees := treesProgram(t)
	seeds, err := strconv.Atoi(cmp.Or(os.Getenv("BOX_TEST_SEEDS"), "24"))
	must(t, err)
	for seed := range seeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			bare, boxed := openScratch(t, false), openScratch(t, seed%2 == 1)
			describe := func(s *scratch) string { return s.output(allPowerful("python3", trees, "describe")...) }
			expect := func(when, want string) {
				t.Helper()
				if got := describe(boxed); got != want {
					t.Fatalf("%s:\n%s", when, diff.Diff("want", []byte(want), "got", []byte(got)))
				}
			}
			for _, s := range []*scratch{bare, boxed} {
				s.output(powerless("python3", trees, "make", strconv.Itoa(seed))...)
			}
			original := describe(boxed)
			edit := []string{"python3", trees, "edit", strconv.Itoa(seed)}
			want := bare.output(powerless(edit...)...)
			if got := boxed.output(append([]string{"box", "run", "-q", "--read", trees, "--"}, edit...)...); got != want {
				t.Fatalf("the edits went differently:\n%s%s", want, got)
			}
			edited := describe(bare)
			expect("while held", original)
			for range 2 {
				boxed.output("box", "apply")
				expect("after apply", edited)
				boxed.output("box", "undo")
				expect("after undo", original)
			}
			// A part first: the deepest change that can be typed.
			if part := deepestChange(t, boxed); part != "" {
				boxed.output("box", "apply", "--", part)
				_ = boxed.command("box", "apply").Run() // the part may have been all
				edited = withoutFolderTimes(edited)
				if got := withoutFolderTimes(describe(boxed)); got != edited && seed%2 == 0 {
					t.Fatalf("after apply in two parts:\n%s", diff.Diff("want", []byte(edited), "got", []byte(got)))
				}
				boxed.output("box", "undo")
				if got, want := withoutFolderTimes(describe(boxed)), withoutFolderTimes(original); got != want {
					t.Fatalf("after undoing both parts:\n%s", diff.Diff("want", []byte(want), "got", []byte(got)))
				}
			}
		})
	}
}

func deepestChange(t *testing.T, s *scratch) (deepest string) {
	seen, err := findReceipt(s.output("box", "show"))
	must(t, err)
	for i := 0; seen.field(fmt.Sprint("changes.files.", i)) != "absent"; i++ {
		path := seen.field(fmt.Sprintf("changes.files.%d.path", i))
		if !strings.ContainsRune(path, '\ufffd') && strings.Count(path, "/") > strings.Count(deepest, "/") {
			deepest = path
		}
	}
	return deepest
}

// withoutFolderTimes drops what a partial apply has no right value for.
func withoutFolderTimes(description string) string {
	var kept strings.Builder
	for line := range strings.Lines(description) {
		if before, _, isFolder := strings.Cut(line, " 0o40"); isFolder {
			line = line[:len(before)+len(" 0o40755")] + "\n"
		}
		kept.WriteString(line)
	}
	return kept.String()
}

package cmd_test

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

var (
	racingSeeds = flag.Int("racing.seeds", 12, "how many seeds TestHostRacesBox tries")
	racingFirst = flag.Int("racing.first", 0, "the first of them")
)

// clockedScratch has its project on one of the filesystems of .ci/clocks, or with "" on the usual one.
func clockedScratch(t *testing.T, filesystem string) *scratch {
	s := newScratch(t)
	if filesystem != "" {
		var err error
		s.project, err = os.MkdirTemp(filepath.Join(os.Getenv("BOX_TEST_CLOCKS"), filesystem), "project")
		must(t, err)
		t.Cleanup(func() { os.RemoveAll(s.project) })
	}
	return s
}

// filesystems lists those that clockedScratch can use here.
func filesystems() []string {
	if os.Getenv("BOX_TEST_CLOCKS") == "" {
		return []string{""}
	}
	return []string{"", "coarse", "skewed"}
}

// A seed fixes what each side does, and when. What then meets what is up to the scheduler, and the model allows for any of it.
func TestHostRacesBox(t *testing.T) {
	syscall.Umask(0o022)
	var tally sync.Map
	t.Cleanup(func() {
		counts := map[string]int{}
		tally.Range(func(_, outcomes any) bool {
			for _, outcome := range outcomes.([]string) {
				counts[outcome]++
			}
			return true
		})
		// Refusing everything would satisfy the model too.
		if t.Log(counts); *racingSeeds >= 12 && !t.Failed() && (counts["applied"] == 0 || counts["refused"] == 0) {
			t.Error("the seeds must have both applies and conflicts")
		}
	})
	for seed := *racingFirst; seed < *racingFirst+*racingSeeds; seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			r := newRace(t, seed)
			for range 3 {
				r.round()
			}
			tally.Store(seed, r.outcomes)
		})
	}
}

// race is one workspace in which a host and box work at once.
type race struct {
	*scratch
	random *rand.Rand
	serial int
	log    *os.File
	onFUSE bool
	// inBox is true if the commands run in a named box, and hasBox while that exists.
	inBox, hasBox bool
	// staged and committed have the lines that git must have in its index, and among its commits.
	staged, committed []string
	// unstaged has pathspecs that leave out what an undo may have taken from under a commit.
	unstaged []string
	story    bytes.Buffer
	outcomes []string
}

func newRace(t *testing.T, seed int) *race {
	filesystem := filesystems()[seed%len(filesystems())]
	r := &race{scratch: clockedScratch(t, filesystem), random: rand.New(rand.NewPCG(uint64(seed), 0)), inBox: seed/3%2 == 1, onFUSE: filesystem == "skewed"}
	r.output("sh", "-ec", `git config --global user.name T; git config --global user.email t@example.test; git init -q --template=
		mkdir d e spare staged; for f in a b d/a d/b e/a spare/a staged/first; do echo $f >$f; done; git add staged; git commit -qm first`)
	var err error
	r.log, err = os.OpenFile(r.project+"/"+openLog, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
	must(t, err)
	t.Cleanup(func() {
		_ = r.log.Close()
		r.dropBox()
	})
	return r
}

func (r *race) dropBox() {
	if r.hasBox {
		r.output("box", "rm", "work")
		r.hasBox = false
	}
}

func (r *race) check(err error) {
	if r.t.Helper(); err != nil {
		r.t.Fatalf("%v\n%s", err, &r.story)
	}
}

func (r *race) read() files {
	now, err := readFiles(r.project)
	r.check(err)
	return now
}

func (r *race) actions(side string, count int) (all []action) {
	for range count {
		r.serial++
		all = append(all, randomAction(r.random, side, r.serial))
	}
	return all
}

// against runs box while the host acts at random moments of the given time. It returns the actions that took effect.
func (r *race) against(count int, within time.Duration, args ...string) (done []action, output string, code int) {
	box := r.command(append([]string{"box"}, args...)...)
	var printed bytes.Buffer
	box.Stdout, box.Stderr = &printed, &printed
	r.check(box.Start())
	for _, a := range r.actions("host", count) {
		time.Sleep(time.Duration(r.random.Int64N(int64(within) / int64(count))))
		if r.perform(a) {
			done = append(done, a)
		}
	}
	_ = box.Wait()
	fmt.Fprintf(&r.story, "box %q\n  beside %v\n  exit %d: %s\n", args, done, box.ProcessState.ExitCode(), &printed)
	return done, printed.String(), box.ProcessState.ExitCode()
}

// perform reports whether an action took effect. Git gives up if box has its lock, as it does beside another git.
func (r *race) perform(a action) bool {
	if a.verb != "stage" && a.verb != "commit" {
		return a.perform(r.project, r.log) == nil
	}
	said, _ := r.command("sh", "-c", "line="+a.line+"; "+a.script()).Output()
	r.noteGit(string(said))
	return len(said) > 0
}

func (r *race) noteGit(said string) {
	for line := range strings.Lines(said) {
		switch verb, name, _ := strings.Cut(strings.TrimSpace(line), " "); verb {
		case "committed":
			r.committed = append(r.committed, name)
			fallthrough
		case "staged":
			r.staged = append(r.staged, name)
		}
	}
}

func (r *race) script(run []action) string {
	var script strings.Builder
	for _, a := range run {
		fmt.Fprintf(&script, "sleep 0.0%d; line=%s path=%s; %s || echo failed $line; ", r.random.IntN(4), a.line, a.path, a.script())
	}
	return script.String()
}

// commands returns box's arguments for a round. apply is nil if the run applies itself.
func (r *race) commands() (args, apply []string) {
	args, apply = []string{"run", "-q"}, []string{"apply"}
	switch {
	case r.inBox && !r.hasBox:
		r.output("box", "create", "work")
		r.hasBox = true
		fallthrough
	case r.inBox:
		args, apply = append(args, "--in", "work"), append(apply, "work")
	case r.random.IntN(2) == 0:
		args, apply = append(args, "--changes", "apply"), nil
	}
	return args, apply
}

func (r *race) round() {
	before, run := r.read(), r.actions("run", 1+r.random.IntN(3))
	fmt.Fprintf(&r.story, "from %+q\n", fmt.Sprint(before))
	script := r.script(run)
	args, apply := r.commands()
	host, said, code := r.against(r.random.IntN(4), 250*time.Millisecond, append(args, "--", "sh", "-c", script)...)
	ran, noticed := said, host
	// A named box has its watches before a command starts, and a single run does not.
	if !r.inBox {
		noticed = withoutRemovalsOfEdited(host, run)
	}
	// On FUSE, a call fails if the host replaces its file at that moment. The command is told, and goes on.
	if r.onFUSE && strings.Contains(ran, "Stale file handle") {
		r.outcomes = append(r.outcomes, "a call failed")
		r.discard()
		return
	}
	if code != 0 && apply != nil {
		r.check(errors.New("the command failed"))
	}
	if apply != nil {
		var more []action
		more, said, code = r.against(r.random.IntN(3), 100*time.Millisecond, apply...)
		host, noticed = slices.Concat(host, more), slices.Concat(noticed, more)
	}
	// A step that failed in the run left no trace, though another order would have let it work.
	worked := slices.DeleteFunc(slices.Clone(run), func(a action) bool { return strings.Contains(ran, "failed "+a.line) })
	switch alone, both := before.orders(host, nil), slices.Concat(before.orders(host, run), before.orders(host, worked), before.orders(noticed, worked)); {
	case code != 0 && (strings.Contains(said, "has no held changes") || strings.Contains(said, "does not differ")):
		r.conclude("unchanged", both)
	case code != 0:
		r.refused(said, alone, both)
	case strings.Contains(said, "held the change"):
		r.noteGit(ran)
		held := regexp.MustCompile(`held the change to (.*), which`).FindStringSubmatch(said)[1]
		r.conclude("applied but for an open file", withPaths(both, alone[0], strings.Split(held, ", ")))
		r.output("box", "discard")
	case r.random.IntN(2) == 0 || strings.Contains(r.output("box", "log", "-n", "1"), " none "):
		r.noteGit(ran)
		r.conclude("applied", both)
	default:
		r.conclude("applied", both)
		r.undo(before, host, run, ran)
	}
}

// refused takes what may be there if nothing moved, and if something did.
func (r *race) refused(said string, unmoved, moved []files) {
	switch {
	case !strings.Contains(said, "conflict: "):
		r.check(errors.New("box failed with no conflict"))
	case strings.Contains(said, "nothing was written"):
		r.conclude("refused", unmoved)
	default:
		r.conclude("refused once the host had built on a part", append(unmoved, moved...))
	}
	r.discard()
}

func (r *race) discard() {
	r.dropBox()
	for r.command("box", "discard").Run() == nil {
		continue
	}
}

func (r *race) undo(before files, host, run []action, ran string) {
	applied := r.read()
	later, said, code := r.against(r.random.IntN(3), 100*time.Millisecond, "undo")
	stays, without := applied.orders(later, nil), before.orders(append(host, later...), nil)
	if code != 0 {
		r.noteGit(ran)
		r.refused(said, stays, without)
		return
	}
	// In a folder that the host has moved, the run's work is now the host's. And what the host removed there may be back.
	if slices.ContainsFunc(append(host, later...), func(a action) bool { return strings.HasSuffix(a.verb, "-folder") }) {
		without = slices.Concat(without, stays, before.orders(append(host, later...), run), before.orders(later, nil), before.orders(host, nil))
		// An undo removes the run's empty folder by its name, also after the host has made another like it.
		for _, a := range run {
			if a.verb == "make-folder" {
				without = append(without, applied.orders(later, []action{{verb: "remove-empty-folder", path: a.path}})...)
			}
		}
	}
	// A git commit holds no lock between reading the index and moving HEAD, so an undo there counts as after it.
	for _, a := range run {
		if a.verb == "stage" && slices.ContainsFunc(later, func(a action) bool { return a.verb == "commit" }) {
			r.unstaged = append(r.unstaged, ":!staged/"+a.line)
		}
	}
	r.conclude("undone", without)
	history := r.output("git", "log", "--format=%s")
	for _, a := range run {
		if strings.Contains(history, a.line) {
			r.check(fmt.Errorf("the undo left the commit %s", a.line))
		}
	}
	r.dropBox()
	_ = r.command("box", "discard").Run() // the host may have dropped all of it
}

func (r *race) conclude(outcome string, allowed []files) {
	r.t.Helper()
	r.outcomes = append(r.outcomes, outcome)
	r.check(r.read().isAmong(allowed))
	r.check(r.checkGit())
}

// checkGit knows that nobody ever deletes a staged file.
func (r *race) checkGit() error {
	state, err := r.command("sh", "-ec", `git fsck --no-dangling --no-progress 2>&1; find .git -name '*.lock'
		git log --diff-filter=D --format='commit %s reverts' -- . $0; git diff --cached --diff-filter=D --name-only -- . $0
		echo; git ls-files; git log --format=%s`, strings.Join(r.unstaged, " ")).Output()
	// FUSE hears of a close late, and meanwhile keeps a deleted file under such a name.
	faults, has, _ := strings.Cut("\n"+regexp.MustCompile(`bad sha1 file: \S+/\.fuse_hidden\w+\n`).ReplaceAllString(string(state), ""), "\n\n")
	if err != nil || faults != "" {
		return fmt.Errorf("git: %s %w", state, err)
	}
	for _, line := range r.staged {
		if !strings.Contains(has, "staged/"+line+"\n") {
			return fmt.Errorf("git's index has lost %s", line)
		}
	}
	for _, line := range r.committed {
		if !strings.Contains(has, "\n"+line+"\n") {
			return fmt.Errorf("git's history has lost %s", line)
		}
	}
	return nil
}

// With whole seconds or another clock, no time tells these apart.
func TestConflictsDoNotDependOnTheClock(t *testing.T) {
	during, err := filepath.Abs("../testdata/during")
	must(t, err)
	for _, filesystem := range filesystems() {
		t.Run("on "+filesystem, func(t *testing.T) {
			t.Parallel()
			s := clockedScratch(t, filesystem)
			got := s.output("sh", "-c", `export WORK=$HOME; exec 2>/dev/null
				for i in 1 2 3; do
					echo one >f; box run -q -- sh -c 'echo run >f'; echo two >f; box apply >/dev/null; echo held $? $(cat f)
					echo one >f; box run -q --changes apply -- sed -i s/one/run/ f; echo quiet $? $(cat f)
					echo two >f; box undo >/dev/null; echo undo $? $(cat f)
					echo one >f; $0 'x=$(cat f); pause; echo $x run >f' 'echo two >f'; echo during $? $(cat f)
				done | sort -u`, during)
			if want := "during 125 two\nheld 125 two\nquiet 0 run\nundo 125 two\n"; got != want {
				t.Errorf("got\n%swant\n%s", got, want)
			}
		})
	}
}

// Guards builds box without each guard of testdata/guards in turn, and sees that a test notices.
// It runs as root, at the top of the checkout. An argument picks guards by a pattern for their names.
package main

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

func main() {
	size := flag.Int("share", 0, "try at most this many guards, chosen by the number of commits")
	flag.Parse()
	if err := tryAll(strings.Join(flag.Args(), "|"), *size); err != nil {
		fmt.Fprintln(os.Stderr, "guards:", err)
		os.Exit(1)
	}
}

// share deals the guards into groups of at most size, and returns the group whose turn it is.
func share(guards []guard, size, turn int) (group []guard) {
	groups := (len(guards) + size - 1) / size
	for i, g := range guards {
		if i%groups == turn%groups {
			group = append(group, g)
		}
	}
	return group
}

// trial has the checkout, and a scratch folder for what is built.
type trial struct{ top, dir string }

func tryAll(pattern string, size int) error {
	if os.Geteuid() != 0 {
		return errors.New("it takes root to give each test namespaces and a user of its own")
	}
	picked, patternErr := regexp.Compile(pattern)
	top, topErr := os.Getwd()
	guards, tableErr := readGuards(top)
	dir, dirErr := os.MkdirTemp("", "box-guards-")
	defer os.RemoveAll(dir)
	if err := errors.Join(patternErr, topErr, tableErr, dirErr, os.Chmod(dir, 0o755)); err != nil {
		return err
	}
	guards = slices.DeleteFunc(guards, func(g guard) bool { return !picked.MatchString(g.name) })
	if size > 0 {
		commits, err := exec.Command("git", "rev-list", "HEAD").Output()
		if err != nil {
			return fmt.Errorf("count the commits: %w", err)
		}
		guards = share(guards, size, strings.Count(string(commits), "\n"))
	}
	if err := goTool("test", "-c", "-o", dir+"/cmd.test", "./cmd"); err != nil {
		return err
	}
	tried, missed := len(guards), 0
	for _, g := range guards {
		if reason, err := (trial{top, dir}).try(g); err != nil {
			missed++
			fmt.Printf("MISSED %s: %v\n", g.name, err)
		} else {
			fmt.Printf("caught %s: %.200s\n", g.name, reason)
		}
	}
	if missed > 0 || tried == 0 {
		return fmt.Errorf("the tests caught %d of %d", tried-missed, tried)
	}
	fmt.Printf("the tests caught all %d\n", tried)
	return nil
}

func goTool(args ...string) error {
	tool := exec.Command("go", args...)
	tool.Env = append(os.Environ(), "GOGC=800")
	if output, err := tool.CombinedOutput(); err != nil {
		return fmt.Errorf("go %s: %w\n%s", args[0], err, output)
	}
	return nil
}

// try returns the reason for which the guard's test fails without it.
func (t trial) try(g guard) (string, error) {
	says, err := regexp.Compile(g.Says)
	if err != nil {
		return "", err
	}
	test, err := t.build(g)
	if err != nil {
		return "", err
	}
	// Whatever a box without its guard reaches, signals or leaves running is then the test's own.
	apart := []string{"--net", "--ipc", "--uts", "--pid", "--fork", "--mount-proc", "sh", "-c", `"$@"; exit`, "-"}
	run := exec.Command("unshare", append(append(apart, test...), "-test.timeout=3m", "-test.run=^"+strings.ReplaceAll(g.Test, "/", "$/^")+"$")...)
	run.Dir, run.Env = t.top+"/cmd", append(os.Environ(), "BOX_TEST_BINARY="+t.dir+"/built", "BOX_TEST_FULL=1", "BOX_TEST_TOOLS=")
	output, err := run.CombinedOutput()
	if err == nil {
		return "", fmt.Errorf("%s passes without it", g.Test)
	}
	for _, reason := range reasons(string(output)) {
		if says.MatchString(reason) {
			return reason, nil
		}
	}
	return "", fmt.Errorf("%s fails, but not with %q:\n%s", g.Test, g.Says, output)
}

// build leaves the checkout as it is, and returns the command line of the tests.
func (t trial) build(g guard) ([]string, error) {
	files, err := g.removed()
	if err != nil {
		return nil, err
	}
	replace := map[string]string{}
	for path, text := range files {
		replace[path] = fmt.Sprintf("%s/%d-%s", t.dir, len(replace), filepath.Base(path))
		err = errors.Join(err, os.WriteFile(replace[path], []byte(text), 0o644))
	}
	overlay, _ := json.Marshal(map[string]any{"Replace": replace}) // strings always encode
	if err := errors.Join(err, os.WriteFile(t.dir+"/overlay.json", overlay, 0o644)); err != nil {
		return nil, err
	}
	// Most of a trial is this build, so it leaves out what costs the compiler most.
	flags := []string{"-overlay", t.dir + "/overlay.json", "-gcflags=box/...=-dwarf=false -l", "-ldflags=-s -w", "-o", t.dir + "/built"}
	if g.Package != "" {
		return []string{"setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", t.dir + "/built"},
			goTool(append(append([]string{"test", "-c", "-vet=off"}, flags...), "./"+g.Package)...)
	}
	return []string{t.dir + "/cmd.test", fmt.Sprint("-ordinary-user=", !g.Root)}, goTool(append([]string{"build", "-buildvcs=false"}, flags...)...)
}

var complaint = regexp.MustCompile(`^(?:(?:FAIL: \S+\.txtar|\w+_test\.go):\d+|panic): (.*)`)

// reasons lists a test's complaints. That of a script comes after the last program that it ran.
func reasons(output string) (all []string) {
	program := ""
	for line := range strings.Lines(output) {
		line = strings.Trim(line, "| \t\n") // a test that runs itself again quotes with a bar
		if regexp.MustCompile(`^> (\[\S+\] )?(box|exits|exec) `).MatchString(line) {
			program = line[len("> "):] + ": "
		} else if parts := complaint.FindStringSubmatch(line); parts != nil {
			all, program = append(all, program+parts[1]), ""
		}
	}
	return all
}

package cmd_test

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// These tests drive the real binary. BOX_TEST_BINARY names one that is already
// built, and BOX_TEST_FULL adds the tests that need heavy extras, of which the
// Makefile puts some in BOX_TEST_TOOLS.

const ordinaryID = 54321

var (
	// binDir holds box and nothing else.
	binDir string
	tools  = os.Getenv("BOX_TEST_TOOLS")
	asUser = flag.Bool("ordinary-user", false, "if root, run everything as an ordinary user instead")
)

func isFull() bool { return os.Getenv("BOX_TEST_FULL") != "" }

func TestMain(m *testing.M) {
	flag.Parse()
	code, err := runTests(m)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

func runTests(m *testing.M) (int, error) {
	dir, err := os.MkdirTemp("", "box-test-")
	if err != nil {
		return 0, err
	}
	defer os.RemoveAll(dir)
	binDir = filepath.Join(dir, "bin")
	if err := errors.Join(os.Chmod(dir, 0o755), os.Mkdir(binDir, 0o755)); err != nil {
		return 0, err
	}
	// With no tags, because a plain build must be the whole sandbox.
	build := exec.Command("go", "build", "-o", binDir+"/box", "..")
	if built := os.Getenv("BOX_TEST_BINARY"); built != "" {
		build = exec.Command("cp", built, binDir+"/box")
	}
	if output, err := build.CombinedOutput(); err != nil {
		return 0, fmt.Errorf("%s: %w\n%s", build, err, output)
	}
	if !*asUser || os.Geteuid() != 0 {
		return m.Run(), nil
	}
	rerun, err := asOrdinaryUser(dir)
	if err != nil {
		return 0, err
	}
	rerun.Stdout, rerun.Stderr = os.Stdout, os.Stderr
	return 0, rerun.Run()
}

// accountSetUp gives the ordinary user an account and subordinate ids, which only this mount namespace has, and becomes that user.
// They are enough for a scene with many users, too.
var accountSetUp = fmt.Sprintf(`
{ cat /etc/passwd; echo user:x:%d:%[1]d::/nonexistent:/bin/sh; } >$0/passwd
echo user:3000000:200000 >$0/subuid
mount --bind $0/passwd /etc/passwd
mount --bind $0/subuid /etc/subuid
mount --bind $0/subuid /etc/subgid
exec setpriv --reuid %[1]d --regid %[1]d --clear-groups "$@"`, ordinaryID)

// asOrdinaryUser prepares these same tests for a user who cannot read the checkout.
func asOrdinaryUser(dir string) (*exec.Cmd, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	copied := []string{self, "../testdata", "../docs", "../README.md", "../sandbox.toml.example"}
	if tools != "" {
		copied = append(copied, tools)
	}
	for _, step := range [][]string{
		{"mkdir", dir + "/cmd"},
		append([]string{"cp", "-r", "-t", dir}, copied...),
		{"chmod", "-R", "a+rX", dir},
	} {
		if output, err := exec.Command(step[0], step[1:]...).CombinedOutput(); err != nil {
			return nil, fmt.Errorf("%q: %w\n%s", step, err, output)
		}
	}
	rerun := exec.Command("unshare", "--mount", "sh", "-ec", accountSetUp, dir, filepath.Join(dir, filepath.Base(self)))
	flag.Visit(func(f *flag.Flag) {
		switch f.Name {
		case "test.run", "test.v", "test.bench", "test.benchtime", "test.timeout", "test.parallel", "soak.runs", "soak.workers", "soak.seed", "racing.seeds", "racing.first":
			rerun.Args = append(rerun.Args, "-"+f.Name+"="+f.Value.String())
		}
	})
	rerun.Dir = dir + "/cmd"
	rerun.Env = []string{
		"PATH=" + searchPath(), "BOX_TEST_BINARY=" + binDir + "/box", "BOX_TEST_CLOCKS=" + os.Getenv("BOX_TEST_CLOCKS"),
		"BOX_TEST_FULL=" + os.Getenv("BOX_TEST_FULL"), "BOX_TEST_TOOLS=" + filepath.Join(dir, filepath.Base(tools)),
	}
	return rerun, nil
}

// searchPath leaves out the tester's own home.
func searchPath() string {
	path := binDir + ":/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"
	if goTool, err := exec.LookPath("go"); err == nil {
		path += ":" + filepath.Dir(goTool)
	}
	return path
}

// scratch is a project and a fake home.
type scratch struct {
	t             testing.TB
	project, home string
}

// removableDir may come to hold folders that its owner cannot write, and files of an image's users.
func removableDir(t testing.TB) string {
	dir := t.TempDir()
	t.Cleanup(func() { makeRemovable(dir) })
	return dir
}

func makeRemovable(dir string) {
	if exec.Command("chmod", "-R", "u+rwX", dir).Run() != nil {
		_ = exec.Command("unshare", "--map-auto", "--map-root-user", "sh", "-c", `chown -hR 0:0 "$0"; chmod -R u+rwX "$0"`, dir).Run()
	}
}

func newScratch(t testing.TB) *scratch {
	t.Helper()
	dir := removableDir(t)
	s := &scratch{t: t, project: dir + "/project", home: dir + "/home"}
	must(t, errors.Join(os.Mkdir(s.project, 0o755), os.Mkdir(s.home, 0o700)))
	return s
}

func (s *scratch) command(args ...string) *exec.Cmd {
	if args[0] == "box" {
		args[0] = binDir + "/box"
	}
	command := exec.Command(args[0], args[1:]...)
	command.Dir = s.project
	command.Env = []string{"PATH=" + searchPath(), "HOME=" + s.home, "TERM=xterm", "SHELL=/bin/bash"}
	return command
}

// activeRuns lists the folders of runs that have not been cleared away.
func (s *scratch) activeRuns() []string {
	runs, _ := filepath.Glob(s.home + "/.local/state/box/active/*")
	return runs
}

// processesWith returns the host's processes that have marker as an argument.
func processesWith(marker string) []string {
	files, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	var found []string
	for _, file := range files {
		if line, _ := os.ReadFile(file); bytes.Contains(line, []byte(marker)) {
			found = append(found, strings.Split(file, "/")[2])
		}
	}
	return found
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

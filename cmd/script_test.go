package cmd_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
)

// Scripts start in $WORK/project, with $WORK/home as their home. They have no
// way to skip, so a wall that cannot be tested fails. Their commands are:
//
//	box ARG...             run box, which must succeed
//	exits CODE CMD ARG...  run a program, which must end with that code
//	receipt CLAIM...       check the last receipt; see seenReceipt.check
//	receipt-in FILE        take the last receipt from a file
//	remember NAME FIELD    put a field of the last receipt in a variable
//
// Every receipt in their output is validated against the schema.
func TestScripts(t *testing.T) {
	runScripts(t, "script")
	if isFull() {
		runScripts(t, "full")
	}
}

func runScripts(t *testing.T, folder string) {
	runScriptsWith(t, folder, nil, func(*testscript.Env) {})
}

func runScriptsWith(t *testing.T, folder string, conditions map[string]bool, setUp func(*testscript.Env)) {
	testdata, err := filepath.Abs("../testdata")
	must(t, err)
	testscript.Run(t, testscript.Params{
		Dir:   filepath.Join(testdata, folder),
		Setup: func(env *testscript.Env) error { setUp(env); return setUpScript(env, testdata) },
		// A script takes many minutes on a nested KVM, so one run should show all its failures.
		ContinueOnError: usesKVM,
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"box":        affirmative(func(ts *testscript.TestScript, args []string) { exits(ts, append([]string{"0", "box"}, args...)) }),
			"exits":      affirmative(exits),
			"receipt":    affirmative(func(ts *testscript.TestScript, args []string) { ts.Check(lastReceipt(ts).check(args...)) }),
			"receipt-in": affirmative(func(ts *testscript.TestScript, args []string) { noteReceipt(ts, ts.ReadFile(args[0])) }),
			"remember":   affirmative(func(ts *testscript.TestScript, args []string) { ts.Setenv(args[0], lastReceipt(ts).field(args[1])) }),
		},
		Condition: func(name string) (bool, error) {
			if holds, known := conditions[name]; known {
				return holds, nil
			}
			switch name {
			case "root":
				return os.Geteuid() == 0, nil
			case "cgroup":
				return expectsCgroup(), nil
			case "systemd":
				return os.Getenv("BOX_TEST_SYSTEMD") != "", nil
			}
			return false, fmt.Errorf("unknown condition %q", name)
		},
	})
}

// expectsCgroup is true where box must get one. Elsewhere it may, or not.
func expectsCgroup() bool {
	if os.Getenv("BOX_TEST_SYSTEMD") != "" {
		return true
	}
	_, notV1 := os.Stat("/sys/fs/cgroup/pids/tasks")
	return notV1 == nil && os.Geteuid() == 0
}

func affirmative(command func(*testscript.TestScript, []string)) func(*testscript.TestScript, bool, []string) {
	return func(ts *testscript.TestScript, negated bool, args []string) {
		if negated || len(args) == 0 {
			ts.Fatalf("this command takes arguments, and no !")
		}
		command(ts, args)
	}
}

func setUpScript(env *testscript.Env, testdata string) error {
	env.Cd = env.WorkDir + "/project"
	env.Setenv("HOME", env.WorkDir+"/home")
	env.Setenv("STATE", env.WorkDir+"/home/.local/state/box")
	env.Setenv("PATH", searchPath())
	env.Setenv("BOX", binDir+"/box")
	env.Setenv("TESTDATA", testdata)
	env.Setenv("TOOLS", tools)
	env.Setenv("UID", strconv.Itoa(os.Geteuid()))
	env.Setenv("GID", strconv.Itoa(os.Getegid()))
	// With these flags, unshare gives any user namespaces in which they can set a scene.
	env.Setenv("AS_SELF", "--map-current-user")
	if os.Geteuid() == 0 {
		env.Setenv("AS_SELF", "--propagation=private")
	}
	if scene != "" {
		env.Setenv("SCENE", scene)
		env.Setenv("SSL_CERT_FILE", scene+"/authority.pem")
	}
	env.Defer(func() { makeRemovable(env.WorkDir) })
	env.Values[receiptKey{}] = new(seenReceipt)
	return errors.Join(os.MkdirAll(env.Cd, 0o755), os.MkdirAll(env.Getenv("HOME"), 0o700))
}

type receiptKey struct{}

func lastReceipt(ts *testscript.TestScript) *seenReceipt {
	return ts.Value(receiptKey{}).(*seenReceipt)
}

func noteReceipt(ts *testscript.TestScript, outputs ...string) {
	seen, err := findReceipt(strings.Join(outputs, "\n"))
	ts.Check(err)
	*lastReceipt(ts) = seen
}

func exits(ts *testscript.TestScript, args []string) {
	err := ts.Exec(args[1], args[2:]...)
	code := 0
	if exit := (*exec.ExitError)(nil); errors.As(err, &exit) {
		code = exit.ExitCode()
	} else {
		ts.Check(err)
	}
	if strconv.Itoa(code) != args[0] {
		ts.Fatalf("exit code %d, want %s", code, args[0])
	}
	noteReceipt(ts, ts.ReadFile("stdout"), ts.ReadFile("stderr"))
	if seen := *lastReceipt(ts); seen != nil && args[1] == "box" && args[2] != "batch" {
		ts.Check(seen.check("exit_code=" + args[0]))
	}
}

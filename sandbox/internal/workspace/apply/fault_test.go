package apply

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/plan"
	"box/sandbox/internal/state/store"
	"box/sandbox/internal/workspace/baseline"
	"box/sandbox/internal/workspace/changes"
)

// Every kind of step: files, whole folders, folders that are part protected, and
// changes of type. A character device is the overlay's mark of a deletion.
const (
	hostFiles  = `mkdir -p keep gone/deep to-file part; for f in edit keep/edit keep/delete gone/deep/a to-file/a to-folder part/.envrc; do echo old $f >$f; done`
	upperFiles = `mkdir -p keep new/deep to-folder half; for f in edit keep/edit new/deep/a to-file to-folder/a half/a half/.envrc; do echo new $f >$f; done
		mknod keep/delete c 0 0; mknod gone c 0 0; mknod part c 0 0; ln -s edit link; chmod 750 keep`
	setTimes = `; find . -exec touch -h -d @1000 {} +`
	describe = `find . -printf '%p %y %m %T@ %l\n' | sort; find . -type f | sort | xargs sha256sum`
)

func shell(t *testing.T, dir, line string) string {
	t.Helper()
	command := exec.Command("sh", "-ec", line)
	command.Dir = dir
	output, err := command.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", line, err, output)
	}
	return string(output)
}

type fixture struct {
	t         *testing.T
	host, run string
	// describe is a line of shell that prints the host's state.
	describe string
	// states holds the host's description, by whether the run is applied.
	states map[bool]string
}

func newFixture(t *testing.T, storeIn string) *fixture {
	f := &fixture{t: t, host: t.TempDir(), describe: describe}
	var err error
	if f.run, err = os.MkdirTemp(storeIn, "box-test-"); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { os.RemoveAll(f.run) })
	shell(t, f.host, hostFiles+setTimes)
	shell(t, f.run, "echo false >receipt.json; mkdir new0; cd new0; "+upperFiles+setTimes)
	f.hold()
	f.states = map[bool]string{false: shell(t, f.host, describe)}
	f.mustMove(false)
	f.states[true] = shell(t, f.host, describe)
	f.mustMove(true)
	if f.states[true] == f.states[false] || f.settled() {
		t.Fatal("the fixture does not apply and undo")
	}
	return f
}

// hold scans the run's tree as an upper layer that was made just now.
func (f *fixture) hold() {
	f.t.Helper()
	v, upper := &plan.Plan{Workspace: f.host}, f.run+"/new0"
	recorder, err := baseline.Open(baseline.Options{
		Host: f.host, Layers: []string{upper}, Conceals: changes.Conceals(v, f.host), Stop: func() bool { return false },
		Box: &baseline.Box{Began: time.Now().Add(time.Hour)},
	})
	if err != nil {
		f.t.Fatal(err)
	}
	defer recorder.Close()
	scan := &changes.Scan{Protection: changes.NewProtection(v)}
	err = scan.Add(changes.Source{Host: f.host, Layers: []string{upper}, Bases: &recorder.Set, Target: upper})
	if err := errors.Join(err, store.WriteFile(f.run+"/"+changes.ManifestFile, false, scan.Manifest.Encode)); err != nil {
		f.t.Fatal(err)
	}
}

func (f *fixture) move(undo bool, checkpoint func() error) (Result, error) {
	return f.moveWith(Resolution{}, undo, checkpoint)
}

func (f *fixture) moveWith(resolution Resolution, undo bool, checkpoint func() error) (Result, error) {
	return Transaction{
		Run: f.run, Resolution: resolution, Choice: Choice{Undo: undo}, Progress: func(int, int) {}, Checkpoint: checkpoint,
		Receipt: func(_ *changes.Manifest, to io.Writer) error { _, err := fmt.Fprintln(to, !undo); return err },
	}.Do()
}

func (f *fixture) mustMove(undo bool) {
	f.t.Helper()
	if result, err := f.move(undo, func() error { return nil }); err != nil || result.Moved == 0 {
		f.t.Fatalf("undo=%v: %v, conflicts %v", undo, err, result.Conflicts)
	}
}

// settled checks that the host is wholly in the state that the receipt tells, and returns that.
func (f *fixture) settled() (applied bool) {
	f.t.Helper()
	receipt, _ := os.ReadFile(f.run + "/" + store.ReceiptFile)
	applied = string(receipt) == "true\n"
	if got := shell(f.t, f.host, f.describe); got != f.states[applied] {
		f.t.Fatalf("applied=%v, but the host has:\n%s\nwant:\n%s", applied, got, f.states[applied])
	}
	return applied
}

type killed struct{}

// killAt runs do, and unwinds it at its nth pause with no chance to tidy.
func killAt(n int, do func(checkpoint func() error)) (wasKilled bool) {
	defer func() {
		if cause := recover(); cause != nil {
			_ = cause.(killed)
			wasKilled = true
		}
	}()
	do(func() error {
		if n--; n < 0 {
			panic(killed{})
		}
		return nil
	})
	return false
}

// atEveryStep calls interrupt for each step of an apply and of an undo, with the
// store on the same and on another filesystem, until it reports no more steps.
func atEveryStep(t *testing.T, interrupt func(f *fixture, undo bool, step int) bool) {
	for _, storeIn := range []string{"", "/dev/shm"} {
		for _, undo := range []bool{false, true} {
			t.Run(fmt.Sprintf("store=%q undo=%v", storeIn, undo), func(t *testing.T) {
				t.Parallel()
				f := newFixture(t, storeIn)
				step, applied := 0, false
				for more := true; more; step++ {
					if applied != undo {
						f.mustMove(applied)
					}
					more, applied = interrupt(f, undo, step), f.settled()
				}
				if step < 50 || applied == undo {
					t.Errorf("after %d steps, applied=%v", step, applied)
				}
				t.Logf("%d steps", step)
			})
		}
	}
}

func TestKillAtEveryStepLosesNothing(t *testing.T) {
	atEveryStep(t, func(f *fixture, undo bool, step int) bool {
		wasKilled := killAt(step, func(checkpoint func() error) { _, _ = f.move(undo, checkpoint) })
		// Recovery is killed too, a little later each time.
		recovery := func(checkpoint func() error) {
			if _, err := recoverWith(f.run, checkpoint); err != nil {
				f.t.Fatalf("step %d: %v", step, err)
			}
		}
		for n := step % 5; killAt(n, recovery); {
			n += 5
		}
		return wasKilled
	})
}

func TestFullDiskAtEveryStepLosesNothing(t *testing.T) {
	atEveryStep(t, func(f *fixture, undo bool, step int) bool {
		left := step
		_, err := f.move(undo, func() error {
			if left--; left < 0 {
				return unix.ENOSPC
			}
			return nil
		})
		if err != nil && !errors.Is(err, unix.ENOSPC) || errors.Is(err, ErrInterrupted) {
			f.t.Fatalf("step %d: %v", step, err)
		}
		return left < 0
	})
}

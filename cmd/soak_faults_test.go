package cmd_test

import (
	"bytes"
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// hangTime is when a command counts as hung, even behind a hundred others.
const hangTime = 5 * time.Minute

// fault is something that is done now and then, and that any story may meet.
type fault struct {
	// turns is odd while it lasts.
	turns atomic.Int64
}

func (f *fault) during(act func()) {
	f.turns.Add(1)
	defer f.turns.Add(1)
	act()
}

// watch returns a test of whether the fault has been there since.
func (f *fault) watch() func() bool {
	then := f.turns.Load()
	return func() bool { return then%2 == 1 || f.turns.Load() != then }
}

func (f *fault) awaitEnd() {
	for f.turns.Load()%2 == 1 {
		time.Sleep(20 * time.Millisecond)
	}
}

// ending is how a box command ended, and what was done to it.
type ending struct {
	*story
	stdout, stderr string
	code           int
	// partKilled is for any of box's processes but the one that the test started.
	killed, partKilled, wasFull bool
	hung                        bool
}

func (e *ending) disturbed() bool { return e.killed || e.partKilled || e.wasFull }

// box runs a box command, and one time in four kills it, a process of its own below it, or both.
func (st *story) box(args ...string) *ending {
	e := &ending{story: st}
	program := map[bool]string{false: "box", true: st.warmBox}[st.warm]
	command := (&scratch{project: st.project, home: st.home}).command(append([]string{program}, args...)...)
	var stdout, stderr bytes.Buffer
	// A supervisor holds stderr, so Wait also waits for one that outlives box.
	command.Stdout, command.Stderr, command.WaitDelay = &stdout, &stderr, hangTime
	wasFull, metKill, began := st.filler.watch(), st.warmKills.watch(), time.Now()
	// Where the scheduler shares by session, the test would else be too slow to kill anything.
	command.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	forget, err := st.ledger.start(command)
	if err != nil {
		e.code, e.stderr = -1, err.Error()
		return e
	}
	alarm := time.AfterFunc(hangTime, func() { _ = command.Process.Signal(syscall.SIGQUIT) })
	done := make(chan struct{})
	var killing sync.WaitGroup
	if victims, pick, moment := st.IntN(20), st.Uint64(), st.chooseMoment(args, command.Process.Pid); victims < 5 && !st.calm {
		killing.Go(func() {
			if !moment(done) {
				return
			}
			if e.partKilled = victims < 3 && st.killOne(below(command.Process), pick); victims > 1 {
				_ = command.Process.Kill() // it may have ended
			}
		})
	}
	_ = command.Wait()
	forget()
	close(done)
	killing.Wait()
	e.stdout, e.stderr, e.code, e.wasFull, e.hung = stdout.String(), stderr.String(), command.ProcessState.ExitCode(), wasFull(), !alarm.Stop()
	e.killed = command.ProcessState.Sys().(syscall.WaitStatus).Signal() == syscall.SIGKILL
	if st.warm && metKill() {
		e.partKilled, e.killed = true, e.killed || strings.Contains(e.stderr, "had taken this command over has ended")
	}
	e.note(args, time.Since(began))
	return e
}

func (e *ending) note(args []string, took time.Duration) {
	e.log = append(e.log, fmt.Sprintf("  box %.300q: code %d, killed %v, part killed %v, full disk %v, in %v\n    %.300q\n    %.12000s",
		args, e.code, e.killed, e.partKilled, e.wasFull, took, e.stdout, e.stderr))
	for what, holds := range map[string]bool{
		"box commands": true, "kills of box": e.killed,
		"box commands that ran out of space": strings.Contains(strings.ToLower(e.stderr), "no space left"),
		"interrupted moves taken back later": strings.Contains(e.stderr, "took back the interrupted"),
		"interrupted moves finished later":   strings.Contains(e.stderr, "finished the interrupted"),
	} {
		if holds {
			e.count(what)
		}
	}
	if args[0] == "run" {
		e.runs.Add(1)
	}
	if e.hung || strings.Contains(e.stderr, "\ngoroutine ") {
		e.failures.Add(1)
		e.t.Errorf("%s: box %q hung or crashed:\n%s", e.name, args, e.stderr)
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if !e.disturbed() {
		e.took[args[0]] = (3*cmp.Or(e.took[args[0]], took) + took) / 4
	}
}

// chooseMoment returns a wait that reports false if the command ended first.
// A gateway and the renames of an apply or undo are too brief for chance, so some kills wait for those.
func (st *story) chooseMoment(args []string, pid int) func(done <-chan struct{}) bool {
	st.mu.Lock()
	delay := time.Duration(st.Float64() * float64(cmp.Or(st.took[args[0]], 100*time.Millisecond)))
	st.mu.Unlock()
	sign := []string{"", "manifest.next", "journal", "moving", "moving"}[st.IntN(5)]
	isDue := func() bool { return true }
	switch {
	case sign == "":
	case slices.Contains(args, "--allow-net") && !st.warm:
		delay, isDue = 10*time.Millisecond, func() bool { return named(pid, "box-gateway") != 0 }
	case (args[0] == "apply" || args[0] == "undo") && !strings.HasPrefix(args[1], st.name):
		delay, isDue = time.Millisecond, func() bool { return unix.Access(filepath.Join(st.state, "runs", args[1], sign), unix.F_OK) == nil }
	}
	return func(done <-chan struct{}) bool {
		for {
			select {
			case <-done:
				return false
			case <-time.After(delay):
			}
			if isDue() {
				return true
			}
		}
	}
}

// excused reports whether a failure of box's own is one that the test caused.
func (e *ending) excused(message string) bool {
	return e.killed || e.partKilled || e.wasFull && strings.Contains(strings.ToLower(message), "no space left")
}

// try reports whether a command succeeded. If it did not, the test must be to blame.
func (st *story) try(args ...string) (bool, error) {
	e := st.box(args...)
	if e.code != 0 && !e.excused(e.stderr) {
		return false, fmt.Errorf("box %s failed", args[0])
	}
	return e.code == 0, nil
}

// insist repeats a command until it succeeds, or says with ifDone that an earlier try did the work.
func (st *story) insist(ifDone string, args ...string) error {
	for tries := range 100 {
		e := st.box(args...)
		if e.code == 0 || tries > 0 && ifDone != "" && strings.Contains(e.stderr, ifDone) {
			return nil
		} else if !e.excused(e.stderr) {
			break
		}
		st.filler.awaitEnd()
	}
	return fmt.Errorf("box %s failed: %s", args[0], st.log[len(st.log)-1])
}

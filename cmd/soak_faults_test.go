package cmd_test

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// hangTime is when a command counts as hung, even behind a hundred others.
const hangTime = 5 * time.Minute

// filler takes all of the small disk's blocks or inodes, now and then.
type filler struct {
	// turns is odd while the disk may be full.
	turns atomic.Int64
}

// watch returns a test of whether the disk may have been full since.
func (f *filler) watch() func() bool {
	then := f.turns.Load()
	return func() bool { return then%2 == 1 || f.turns.Load() != then }
}

func (f *filler) awaitRoom() {
	for f.turns.Load()%2 == 1 {
		time.Sleep(20 * time.Millisecond)
	}
}

// retry is for the test's own writes. Their other errors show in the checks.
func (f *filler) retry(write func() error) {
	for wasFull := f.watch(); errors.Is(write(), unix.ENOSPC) && wasFull(); wasFull = f.watch() {
		f.awaitRoom()
	}
}

// start goes by the count of runs, so that the share that meets a full disk is the same on any machine.
func (f *filler) start(s *soak) (stop func()) {
	var stopped atomic.Bool
	var filling sync.WaitGroup
	random := rand.New(rand.NewPCG(*soakSeed, 0))
	awaitRuns := func(n int, most time.Duration, meanwhile func()) {
		for goal, began := s.runs.Load()+int64(n), time.Now(); s.runs.Load() < goal && time.Since(began) < most && !stopped.Load(); {
			meanwhile()
			time.Sleep(20 * time.Millisecond)
		}
	}
	filling.Go(func() {
		for dir := soakDisk + "/filler"; ; {
			if awaitRuns(*soakWorkers*(4+random.IntN(6)), hangTime, func() {}); stopped.Load() {
				return
			}
			f.turns.Add(1)
			what, fill := "blocks", fillBlocks
			if random.IntN(3) == 0 {
				what, fill = "inodes", fillInodes
			}
			_ = os.Mkdir(dir, 0o700) // the fill reports it
			// What others free meanwhile is taken in turns, so a write can fail at any step.
			awaitRuns(*soakWorkers/2+1, 3*time.Second, func() {
				if err := fill(dir); !errors.Is(err, unix.ENOSPC) {
					s.t.Errorf("fill the disk: %v", err)
				}
			})
			if err := os.RemoveAll(dir); err != nil {
				s.t.Error(err)
			}
			f.turns.Add(1)
			s.count("times the disk had no " + what)
		}
	})
	return func() { stopped.Store(true); filling.Wait() }
}

func fillBlocks(dir string) error {
	file, err := os.CreateTemp(dir, "")
	if err != nil {
		return err
	}
	defer file.Close()
	for at, size := int64(0), int64(16<<20); size >= 4096; {
		if err = unix.Fallocate(int(file.Fd()), 0, at, size); err == nil {
			at += size
		} else if !errors.Is(err, unix.EINTR) {
			size /= 2
		}
	}
	return err
}

func fillInodes(dir string) (err error) {
	for err == nil {
		err = unix.Mknod(fmt.Sprint(dir, "/", rand.Uint64()), unix.S_IFREG|0o600, 0)
	}
	return err
}

// ending is how a box command ended, and what was done to it.
type ending struct {
	*story
	stdout, stderr                    string
	code                              int
	killed, supervisorKilled, wasFull bool
	hung                              bool
}

func (e *ending) disturbed() bool { return e.killed || e.supervisorKilled || e.wasFull }

// box runs a box command, and one time in four kills it, its supervisor or both.
func (st *story) box(args ...string) *ending {
	e := &ending{story: st}
	command := (&scratch{project: st.project, home: st.home}).command(append([]string{"box"}, args...)...)
	var stdout, stderr bytes.Buffer
	// A supervisor holds stderr, so Wait also waits for one that outlives box.
	command.Stdout, command.Stderr, command.WaitDelay = &stdout, &stderr, hangTime
	wasFull, began := st.filler.watch(), time.Now()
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
	if victims, moment := st.IntN(20), st.chooseMoment(args); victims < 5 && !st.calm {
		killing.Go(func() {
			if !moment(done) {
				return
			}
			if e.supervisorKilled = victims < 3 && killSupervisorOf(command.Process); victims > 0 {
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
	e.note(args, time.Since(began))
	return e
}

func (e *ending) note(args []string, took time.Duration) {
	e.log = append(e.log, fmt.Sprintf("  box %.300q: code %d, killed %v, supervisor killed %v, full disk %v, in %v\n    %.300q\n    %.1500s",
		args, e.code, e.killed, e.supervisorKilled, e.wasFull, took, e.stdout, e.stderr))
	for what, holds := range map[string]bool{
		"box commands": true, "box commands killed": e.killed, "supervisors killed": e.supervisorKilled,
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
// The renames of an apply or undo are too brief for chance, so some kills wait for those.
func (st *story) chooseMoment(args []string) func(done <-chan struct{}) bool {
	st.mu.Lock()
	delay := time.Duration(st.Float64() * float64(cmp.Or(st.took[args[0]], 100*time.Millisecond)))
	st.mu.Unlock()
	sign := []string{"", "manifest.next", "journal", "moving", "moving"}[st.IntN(5)]
	if args[0] != "apply" && args[0] != "undo" || strings.HasPrefix(args[1], st.name) {
		sign = ""
	} else if sign != "" {
		delay = time.Millisecond
	}
	return func(done <-chan struct{}) bool {
		for {
			select {
			case <-done:
				return false
			case <-time.After(delay):
			}
			if sign == "" || unix.Access(filepath.Join(st.state, "runs", args[1], sign), unix.F_OK) == nil {
				return true
			}
		}
	}
}

func childrenOf(parent int) (pids []int) {
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", parent))
	for _, list := range lists {
		text, _ := os.ReadFile(list)
		for word := range strings.FieldsSeq(string(text)) {
			pid, _ := strconv.Atoi(word)
			pids = append(pids, pid)
		}
	}
	return pids
}

// killSupervisorOf looks again once it has a handle, since a bare id may have passed to a stranger.
func killSupervisorOf(box *os.Process) (killed bool) {
	for _, pid := range childrenOf(box.Pid) {
		supervisor, _ := os.FindProcess(pid) // it cannot fail on Linux
		if slices.Contains(childrenOf(box.Pid), pid) && box.Signal(syscall.Signal(0)) == nil && supervisor.Kill() == nil {
			killed = true
		}
		_ = supervisor.Release()
	}
	return killed
}

// excused reports whether a failure of box's own is one that the test caused.
func (e *ending) excused(message string) bool {
	return e.killed || e.supervisorKilled || e.wasFull && strings.Contains(strings.ToLower(message), "no space left")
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
		st.filler.awaitRoom()
	}
	return fmt.Errorf("box %s failed", args[0])
}

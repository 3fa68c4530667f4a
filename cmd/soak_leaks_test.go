package cmd_test

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// ledger knows what is the soak's own, on a machine where others may run box too.
type ledger struct {
	state  string
	mounts []string
	// reserved counts the inodes that the filesystem keeps for itself.
	reserved int64
	// ids holds each run's id, which is in the name of its cgroup.
	ids sync.Map
	// started holds the processes that the test waits for itself.
	started  sync.Map
	starting sync.RWMutex
}

func mountsOf(process string) []string {
	text, _ := os.ReadFile("/proc/" + process + "/mountinfo")
	return slices.Collect(strings.Lines(string(text)))
}

// openLedger makes this process adopt every orphan, so that none can get away.
func openLedger(t *testing.T, state string) *ledger {
	reserved, err := countUnnamed()
	must(t, err)
	l := &ledger{state: state, mounts: mountsOf("self"), reserved: reserved}
	must(t, unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0))
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC)
	must(t, err)
	_, err = unix.InotifyAddWatch(fd, state+"/active", unix.IN_CREATE)
	must(t, err)
	go func() {
		events, id := os.NewFile(uintptr(fd), "events"), regexp.MustCompile(`[a-z2-7]{10}`)
		for buffer := make([]byte, 64<<10); ; {
			n, _ := events.Read(buffer)
			for _, name := range id.FindAll(buffer[:n], -1) {
				l.ids.Store(string(name), true)
			}
		}
	}()
	t.Cleanup(func() {
		for _, pid := range childrenOf(os.Getpid()) {
			child, _ := os.FindProcess(pid) // it cannot fail on Linux
			if slices.Contains(childrenOf(os.Getpid()), pid) {
				_ = child.Kill()
			}
		}
	})
	return l
}

// start keeps a command from being taken for an orphan. Call forget after its Wait.
func (l *ledger) start(command *exec.Cmd) (forget func(), err error) {
	l.starting.RLock()
	defer l.starting.RUnlock()
	if err := command.Start(); err != nil {
		return nil, err
	}
	l.started.Store(command.Process.Pid, command)
	return func() { l.started.CompareAndDelete(command.Process.Pid, command) }, nil
}

func (l *ledger) reapOrphans() {
	l.starting.Lock()
	defer l.starting.Unlock()
	for _, pid := range childrenOf(os.Getpid()) {
		if _, isOwn := l.started.Load(pid); !isOwn {
			_, _ = unix.Wait4(pid, nil, unix.WNOHANG, nil)
		}
	}
}

// leaks gives what is ending some time to end.
func (l *ledger) leaks(wait time.Duration) []string {
	for deadline := time.Now().Add(wait); ; time.Sleep(100 * time.Millisecond) {
		if found := slices.Concat(l.processes(), l.newMounts(), l.cgroups(), l.folders(), l.unnamedFiles()); len(found) == 0 || time.Now().After(deadline) {
			return found
		}
	}
}

func (*ledger) processes() (found []string) {
	for _, pid := range childrenOf(os.Getpid()) {
		stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
		line, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
		found = append(found, fmt.Sprintf("process %.40s: %.100q", stat, line))
	}
	return found
}

func (l *ledger) newMounts() (found []string) {
	for _, mount := range mountsOf("self") {
		if !slices.Contains(l.mounts, mount) {
			found = append(found, "mount "+mount)
		}
	}
	return found
}

func (l *ledger) cgroups() (found []string) {
	_ = filepath.WalkDir("/sys/fs/cgroup", func(path string, _ fs.DirEntry, _ error) error {
		name, isBoxes := strings.CutPrefix(filepath.Base(path), "box-")
		if _, isOurs := l.ids.Load(strings.TrimSuffix(name, ".scope")); isBoxes && isOurs {
			found = append(found, "cgroup "+path)
		}
		return nil // other people's come and go
	})
	return found
}

func (l *ledger) folders() (found []string) {
	left, _ := filepath.Glob(l.state + "/*/*")
	for _, path := range left {
		found = append(found, "folder "+path)
	}
	return found
}

// unnamedFiles finds what a descriptor or a mount still holds, in whichever namespace.
func (l *ledger) unnamedFiles() []string {
	if unnamed, err := countUnnamed(); err != nil || unnamed != l.reserved {
		return []string{fmt.Sprintf("the disk has %d inodes with no name, and had %d (%v)", unnamed, l.reserved, err)}
	}
	return nil
}

func countUnnamed() (int64, error) {
	var disk unix.Statfs_t
	var named int64
	err := errors.Join(unix.Statfs(soakDisk, &disk), filepath.WalkDir(soakDisk, func(string, fs.DirEntry, error) error { named++; return nil }))
	return int64(disk.Files-disk.Ffree) - named, err
}

// supervisorOf returns nil if a named box has no supervisor.
func (s *soak) supervisorOf(name string) *os.Process {
	dir, err := os.Open(s.state + "/boxes/" + name)
	if err != nil {
		return nil
	}
	defer dir.Close()
	line, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: fmt.Sprintf("/proc/self/fd/%d/socket", dir.Fd())})
	if err != nil {
		return nil
	}
	defer line.Close() //nolint:errcheck // nothing was sent
	var supervisor *os.Process
	if socket, err := line.SyscallConn(); err == nil {
		_ = socket.Control(func(fd uintptr) {
			if peer, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil {
				supervisor, _ = os.FindProcess(int(peer.Pid))
			}
		})
	}
	return supervisor
}

// residents are a named box and a batch that last for the whole soak. A
// descriptor or a mount that is leaked for each command piles up only there.
type residents struct {
	*story
	batch *exec.Cmd
	jobs  io.WriteCloser
	// waiting maps a job's id to the channel for its receipt.
	waiting sync.Map
	pids    map[string]int
	atFirst map[string]int
}

const residentJobs = 4

func startResidents(s *soak) *residents {
	r := &residents{story: s.calmStory("resident")}
	s.residents = r
	r.batch = (&scratch{project: r.project, home: s.home}).command("box", "batch", "-", "-j", fmt.Sprint(residentJobs))
	jobs, err := r.batch.StdinPipe()
	must(s.t, err)
	receipts, err := r.batch.StdoutPipe()
	must(s.t, err)
	_, err = s.ledger.start(r.batch)
	must(s.t, errors.Join(err, r.insist("", "create", r.name)))
	r.jobs = jobs
	go func() {
		for lines := bufio.NewReader(receipts); ; {
			line, err := lines.ReadString('\n')
			if err != nil {
				return
			}
			seen, _ := findReceipt(line) // its job then waits in vain
			if waiter, found := r.waiting.LoadAndDelete(seen.field("job")); found {
				waiter.(chan seenReceipt) <- seen
			}
		}
	}()
	must(s.t, errors.Join(r.residentJob(), r.residentCommand()))
	boxSupervisor, batchSupervisor := s.supervisorOf(r.name).Pid, childOf(s.t, r.batch.Process.Pid)
	// A batch starts its worker at the first job that writes, and keeps it.
	_, err = fmt.Fprintln(jobs, `{"id": "warm-up", "command": ["touch", "file"]}`)
	must(s.t, err)
	eventually(s.t, "the batch has its worker", func() bool { return named(batchSupervisor, "box-worker") != 0 })
	r.pids = map[string]int{
		"the batch's worker":   named(batchSupervisor, "box-worker"),
		"the box's supervisor": boxSupervisor, "the box's PID 1": named(boxSupervisor, "box-init"), "the box's worker": named(boxSupervisor, "box-worker"),
		"the batch": r.batch.Process.Pid, "the batch's supervisor": batchSupervisor, "the batch's PID 1": named(batchSupervisor, "box-init"),
	}
	r.atFirst = r.holdings()
	return r
}

func (r *residents) holdings() map[string]int {
	held := map[string]int{}
	for who, pid := range r.pids {
		descriptors, _ := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
		held["descriptors of "+who], held["mounts of "+who], held["children of "+who] = len(descriptors), len(mountsOf(fmt.Sprint(pid))), len(childrenOf(pid))
	}
	return held
}

func (st *story) residentCommand() error {
	t := st.plainTask()
	return st.runIn(st.residents.name, t.script, t.claims)
}

func (st *story) residentJob() error {
	t, wasFull, answer := []func() task{st.plainTask, st.limitTask}[st.IntN(2)](), st.filler.watch(), make(chan seenReceipt, 1)
	st.residents.waiting.Store(st.name, answer)
	if _, err := st.residents.jobs.Write(t.job(st.name)); err != nil {
		return err
	}
	select {
	case seen := <-answer:
		return (&ending{story: st, wasFull: wasFull()}).judgeJob(seen, t)
	case <-time.After(hangTime):
		return errors.New("the job got no receipt")
	}
}

func (r *residents) stop() (leaks []string) {
	// The batch keeps a line open for each worker that it has used.
	slack := map[string]int{"descriptors of the batch": residentJobs, "descriptors of the batch's supervisor": residentJobs}
	var atLast map[string]int
	for deadline := time.Now().Add(patience); atLast == nil || len(leaks) > 0 && time.Now().Before(deadline); time.Sleep(100 * time.Millisecond) {
		atLast, leaks = r.holdings(), nil
		for what, first := range r.atFirst {
			if last := atLast[what]; last > first+slack[what] || last == 0 && !strings.HasPrefix(what, "children") {
				leaks = append(leaks, fmt.Sprintf("the %s went from %d to %d", what, first, last))
			}
		}
	}
	for who := range r.pids {
		what := "descriptors of " + who
		r.t.Logf("%s: %d at first, %d at last", what, r.atFirst[what], atLast[what])
	}
	err := errors.Join(r.jobs.Close(), r.insist("", "rm", r.name))
	if _ = r.batch.Wait(); err != nil { // its jobs have been judged
		leaks = append(leaks, err.Error())
	}
	return leaks
}

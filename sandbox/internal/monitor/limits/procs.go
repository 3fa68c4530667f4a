package limits

import (
	"bytes"
	"errors"
	"io"
	"iter"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// clockTick is USER_HZ, which is 100 on every architecture.
	clockTick = 10 * time.Millisecond
	// flagForkNoExec is the kernel's PF_FORKNOEXEC.
	flagForkNoExec = 0x40
)

// Procs reads the jail's own /proc, which lists its processes and no others.
type Procs struct {
	dir *os.File
	// reapers holds the pids of box's own processes, beside PID 1.
	reapers sync.Map
	guest   atomic.Pointer[guest]
	// starved counts the times that box had no descriptor to read with.
	starved atomic.Int64
}

// OpenProcs opens the /proc of the jail whose PID 1 has this pid on the host.
func OpenProcs(hostPid int) (*Procs, error) {
	dir, err := os.Open("/proc/" + strconv.Itoa(hostPid) + "/root/proc")
	return &Procs{dir: dir}, err
}

// Close closes the jail's /proc, which would keep its mounts alive.
func (p *Procs) Close() { _ = p.dir.Close() }

// NoteReaper keeps one of box's own processes out of every count, until forget is called.
func (p *Procs) NoteReaper(pid int) (forget func()) {
	p.reapers.Store(pid, true)
	return func() { p.reapers.Delete(pid) }
}

// below returns a reaper, and the processes that descend from it.
func (p *Procs) below(pid int) (reaper process, descendants []process) {
	reaper, all := p.commands(pid)
	return reaper, descendantsOf(pid, all)
}

func descendantsOf(pid int, all []process) []process {
	children := map[int][]process{}
	for _, proc := range all {
		children[proc.parent] = append(children[proc.parent], proc)
	}
	descendants := children[pid]
	for i := 0; i < len(descendants); i++ {
		descendants = append(descendants, children[descendants[i].pid]...)
		delete(children, descendants[i].pid)
	}
	return descendants
}

// KillBelow kills the processes that descend from a reaper now, and wakes it.
func (p *Procs) KillBelow(reaper int) {
	_, descendants := p.below(reaper)
	var pids []int
	for _, proc := range descendants {
		pids = append(pids, proc.pid)
	}
	if g := p.guest.Load(); g != nil { // guard: a guest's pids stay off the host
		_ = g.kill(pids) // the caller repeats it until they are gone
		return
	}
	for _, pid := range pids {
		p.signal(pid, unix.SIGKILL)
	}
	p.signal(reaper, unix.SIGCONT)
}

// process is what /proc/PID/stat says.
type process struct {
	pid, parent, group int
	zombie, running    bool
	// forked is true until it has run a program of its own.
	forked bool
	// ignoresChildren is true if the kernel drops its children's CPU time.
	ignoresChildren bool
	threads         int64
	cpu, reapedCPU  time.Duration
	// resident is in bytes. faults includes the children that it has waited for.
	resident, faults int64
}

func (p *Procs) openFD(path string, flags int) (int, error) {
	fd, err := unix.Openat(int(p.dir.Fd()), path, unix.O_RDONLY|unix.O_CLOEXEC|flags, 0)
	if lacksDescriptors(err) {
		p.starved.Add(1)
	}
	return fd, err
}

func lacksDescriptors(err error) bool {
	return errors.Is(err, unix.EMFILE) || errors.Is(err, unix.ENFILE)
}

func (p *Procs) open(path string, flags int) (*os.File, error) {
	fd, err := p.openFD(path, flags)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), path), nil
}

// numbers lists the numeric names in a folder, in order. A process can end at any
// time, so throughout this file what cannot be read counts as gone.
func (p *Procs) numbers(path string) []int {
	dir, err := p.open(path, unix.O_DIRECTORY)
	if err != nil {
		return nil
	}
	defer dir.Close()
	return numbersIn(dir)
}

// pids is numbers for /proc itself. It skips the fifty other entries, which take longer to list than a small jail's processes.
func (p *Procs) pids() []int {
	const firstProcessEntry = 256
	if dir, err := p.open(".", unix.O_DIRECTORY); err == nil {
		defer dir.Close()
		_, _ = dir.Seek(firstProcessEntry, io.SeekStart)
		// That position is no promise of the kernel's. But the pids come in order, so none was skipped if 1 was not.
		if pids := numbersIn(dir); len(pids) > 0 && pids[0] == 1 {
			return pids
		}
	}
	return p.numbers(".")
}

func numbersIn(dir *os.File) (numbers []int) {
	names, _ := dir.Readdirnames(-1)
	for _, name := range names {
		if name[0] >= '0' && name[0] <= '9' {
			n, _ := strconv.Atoi(name)
			numbers = append(numbers, n)
		}
	}
	slices.Sort(numbers)
	return numbers
}

func (p *Procs) read(pid int, file string) []byte {
	fd, err := p.openFD(strconv.Itoa(pid)+"/"+file, 0)
	if err != nil {
		return nil
	}
	defer unix.Close(fd)
	var text [4096]byte
	n, _ := unix.Read(fd, text[:])
	return bytes.Clone(text[:max(n, 0)])
}

// list returns the jail's PID 1, and its other processes on the host's kernel.
func (p *Procs) list() (pid1 process, others []process) {
	for _, pid := range p.pids() {
		proc, err := parseStat(pid, p.read(pid, "stat"))
		switch _, isReaper := p.reapers.Load(pid); {
		case err != nil || isReaper && p.guest.Load() == nil:
		case pid == 1:
			pid1 = proc
		default:
			others = append(others, proc)
		}
	}
	return pid1, others
}

func parseStat(pid int, stat []byte) (process, error) {
	// The process chooses its name, which may hold spaces and brackets.
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	const firstField, lastField = 3, 33 // as numbered in proc_pid_stat(5)
	if len(fields) <= lastField-firstField {
		return process{}, errors.New("no such process")
	}
	field := func(number int) int64 {
		n, _ := strconv.ParseInt(fields[number-firstField], 10, 64)
		return n
	}
	return process{
		pid: pid, parent: int(field(4)), group: int(field(5)),
		zombie:          fields[0] == "Z",
		running:         fields[0] == "R",
		resident:        field(24) * pageSize,
		faults:          field(10) + field(11),
		forked:          field(9)&flagForkNoExec != 0,
		ignoresChildren: field(33)&(1<<(unix.SIGCHLD-1)) != 0,
		threads:         field(20),
		cpu:             time.Duration(field(14)+field(15)) * clockTick,
		reapedCPU:       time.Duration(field(16)+field(17)) * clockTick,
	}, nil
}

func (p process) alive() bool { return !p.zombie || p.threads > 1 }

// liveTask returns a thread whose /proc entry has the process's memory and files.
// The main thread's entry is empty once that thread has exited.
func (p *Procs) liveTask(proc process) int {
	if proc.zombie && proc.alive() {
		for _, tid := range p.numbers(strconv.Itoa(proc.pid) + "/task") {
			if tid != proc.pid {
				return tid
			}
		}
	}
	return proc.pid
}

// kilobytes sums the named lines of a file such as status, in bytes.
func kilobytes(text []byte, names ...string) int64 {
	var sum int64
	for _, name := range names {
		if _, rest, found := bytes.Cut(text, []byte("\n"+name+":")); found {
			number, _, _ := bytes.Cut(rest, []byte("kB"))
			n, _ := strconv.ParseInt(string(bytes.TrimSpace(number)), 10, 64)
			sum += n << 10
		}
	}
	return sum
}

// inode identifies a file.
type inode struct{ device, number uint64 }

// unnamedBytes sums the open files that are deleted or never had a name, since no walk
// finds those. counts chooses among them.
func (p *Procs) unnamedBytes(counts func(link string, stat *unix.Stat_t) bool) int64 {
	var sum int64
	seen := map[inode]bool{}
	link := make([]byte, unix.PathMax)
	for path := range p.descriptors() {
		var stat unix.Stat_t
		if unix.Fstatat(int(p.dir.Fd()), path, &stat, 0) != nil || stat.Nlink > 0 || stat.Mode&unix.S_IFMT != unix.S_IFREG {
			continue
		}
		n, _ := unix.Readlinkat(int(p.dir.Fd()), path, link)
		if id := (inode{stat.Dev, stat.Ino}); !seen[id] && counts(string(link[:max(n, 0)]), &stat) {
			seen[id] = true
			sum += stat.Blocks * 512
		}
	}
	return sum
}

// descriptors yields the path, in /proc, of each file that a process has open.
func (p *Procs) descriptors() iter.Seq[string] {
	return func(yield func(string) bool) {
		_, procs := p.list()
		for _, proc := range procs {
			dir := strconv.Itoa(p.liveTask(proc)) + "/fd"
			for _, fd := range p.numbers(dir) {
				if !yield(dir + "/" + strconv.Itoa(fd)) {
					return
				}
			}
		}
	}
}

func isMemfd(link string, _ *unix.Stat_t) bool { return strings.HasPrefix(link, "/memfd:") }

// signal reports whether it has to be tried again.
func (p *Procs) signal(pid int, signal unix.Signal) (unsent bool) {
	handle, err := p.open(strconv.Itoa(pid), unix.O_DIRECTORY)
	if err == nil {
		_ = unix.PidfdSendSignal(int(handle.Fd()), signal, nil, 0)
		_ = handle.Close()
	}
	return lacksDescriptors(err)
}

// Running counts the command's live processes: all, and those in one group.
func (p *Procs) Running(group int) (all, inGroup int) {
	_, procs := p.commands(1)
	for _, proc := range procs {
		if proc.alive() {
			all++
			if proc.group == group {
				inGroup++
			}
		}
	}
	return all, inGroup
}

package resident

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// context is all that a command would inherit from box, beyond what the client hands over.
// A runner may stand in only for a client that has the dispatcher's.
type context struct {
	attributes string
	limits     [16]unix.Rlimit
	cgroups    string
}

// statusLines are those of /proc/PID/status that are inherited.
var statusLines = []string{"Umask", "Uid", "Gid", "Groups", "Cap", "NoNewPrivs", "Seccomp", "Cpus_allowed:", "Mems_allowed:", "TracerPid"}

func ownContext() (context, error) {
	own, err := contextOf(os.Getpid())
	own.limits[unix.RLIMIT_NOFILE] = inheritedFileLimit()
	return own, err
}

func contextOf(pid int) (c context, err error) {
	// A process in another pid namespace that is not below this one has the pid 0, which is not there.
	dir, err := unix.Open(fmt.Sprint("/proc/", pid), unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return c, err
	}
	defer unix.Close(dir)
	// What this kernel lacks is empty for every process.
	buffer, text := make([]byte, 8<<10), []byte{}
	read := func(name string) []byte {
		fd, _ := unix.Openat(dir, name, unix.O_RDONLY|unix.O_CLOEXEC, 0)
		defer unix.Close(fd)
		n, _ := unix.Read(fd, buffer)
		if n == len(buffer) {
			err = errors.New(name + " is too long")
		}
		return buffer[:max(n, 0)]
	}
	for line := range bytes.Lines(read("status")) {
		if slices.ContainsFunc(statusLines, func(name string) bool { return bytes.HasPrefix(line, []byte(name)) }) {
			text = append(text, line...)
		}
	}
	for _, name := range []string{"attr/current", "oom_score_adj"} {
		text = append(text, read(name)...)
	}
	for _, kind := range []string{"user", "mnt", "pid", "pid_for_children", "net", "ipc", "uts", "cgroup", "time_for_children"} {
		n, _ := unix.Readlinkat(dir, "ns/"+kind, buffer)
		text = append(text, buffer[:max(n, 0)]...) // guard: a caller in other namespaces goes cold
	}
	for _, name := range []string{"root", "exe"} { // guard: another binary goes cold
		var stat unix.Statx_t
		err = errors.Join(err, unix.Statx(dir, name, 0, unix.STATX_INO|unix.STATX_MNT_ID, &stat))
		text = fmt.Append(text, stat.Mnt_id, stat.Dev_major, stat.Dev_minor, stat.Ino)
	}
	for resource := range c.limits {
		err = errors.Join(err, unix.Prlimit(pid, resource, nil, &c.limits[resource]))
	}
	const ioPriorityOfProcess = 1
	ioPriority, _, _ := unix.RawSyscall(unix.SYS_IOPRIO_GET, ioPriorityOfProcess, uintptr(pid), 0)
	if scheduling, _ := unix.SchedGetAttr(pid, 0); scheduling != nil {
		text = fmt.Append(text, scheduling.Policy, scheduling.Nice, scheduling.Priority, ioPriority)
	}
	c.attributes, c.cgroups = string(text), string(read("cgroup"))
	return c, err
}

func (c context) admits(pid int) bool {
	other, err := contextOf(pid)
	return err == nil && other.attributes == c.attributes && other.limits == c.limits && haveSameLimits("/sys/fs/cgroup", c.cgroups, other.cgroups) // guard: a caller under other limits goes cold
}

// haveSameLimits compares two lists of cgroups. On v2, each terminal and editor is in one of its own, mostly with no other limits.
func haveSameLimits(mount, a, b string) bool {
	first, isUnified := strings.CutPrefix(strings.TrimSuffix(a, "\n"), "0::/")
	second, isToo := strings.CutPrefix(strings.TrimSuffix(b, "\n"), "0::/")
	if a == b || !isUnified || !isToo {
		return a == b
	}
	own, err := limitsApart(mount, "/"+first, "/"+second)
	others, unread := limitsApart(mount, "/"+second, "/"+first)
	return err == nil && unread == nil && slices.Equal(own, others)
}

// limitsApart lists the limits of a cgroup and of those above it, up to the first that holds another one too.
func limitsApart(mount, cgroup, other string) (limits []string, err error) {
	for ; err == nil && cgroup != "/" && !strings.HasPrefix(other+"/", cgroup+"/"); cgroup = path.Dir(cgroup) {
		err = unix.Access(mount+cgroup+"/cgroup.procs", unix.F_OK)
		for _, name := range []string{"memory.max", "memory.high", "memory.swap.max", "pids.max", "cpu.max", "io.max"} {
			// A controller that is not enabled has no file.
			if value, _ := os.ReadFile(path.Join(mount, cgroup, name)); len(value) > 0 && !bytes.HasPrefix(value, []byte("max")) {
				limits = append(limits, name+" "+string(value))
			}
		}
	}
	slices.Sort(limits)
	return slices.Compact(limits), err
}

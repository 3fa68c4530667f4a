package seccomp

import (
	"os"

	seccomp "github.com/seccomp/libseccomp-golang"
	"golang.org/x/sys/unix"
)

// Allowlist is the profile of one of box's own helper processes. Every other call fails
// with ENOSYS: among them exec, fork, mount, ptrace, and a signal to another process.
type Allowlist func() []guard

func always(reason, calls string) guard {
	return guard{group: group{reason, calls}, when: [][]match{nil}}
}

// only allows calls in which one argument has one of some values.
func only(reason, calls string, arg uint, values ...uint64) guard {
	g := guard{group: group{reason, calls}}
	for _, value := range values {
		g.when = append(g.when, []match{is(arg, value)})
	}
	return g
}

// goCalls are those of the Go runtime and of libc's threads, but for clone and tgkill.
const goCalls = `brk mmap munmap mremap mprotect madvise futex nanosleep clock_nanosleep clock_gettime
	gettimeofday sched_yield sched_getaffinity rt_sigaction rt_sigprocmask rt_sigreturn sigaltstack restart_syscall rseq set_robust_list
	getpid gettid getuid geteuid getgid getegid getrandom uname exit exit_group epoll_create1 epoll_ctl epoll_wait epoll_pwait eventfd2`

var onlyThreads = []match{{0, unix.CLONE_THREAD | newNamespaces, unix.CLONE_THREAD}}

func forGo() []guard { return append(ForCompiler(), always("attributes of files", "newfstatat statx")) }

// ForCompiler has the descriptors that it was given, and no call that takes a path.
var ForCompiler Allowlist = func() []guard {
	return []guard{
		always("the Go runtime and libc's threads", goCalls),
		always("open descriptors, the socket to the parent among them", "read write writev pread64 lseek close fstat pipe2 splice sendmsg recvmsg shutdown"),
		{group: group{"threads, but no process", "clone"}, when: [][]match{onlyThreads}},
		only("Go preempts its own threads with signals", "tgkill", 0, uint64(os.Getpid())),
		only("F_SETOWN would signal another process", "fcntl", 1, unix.F_GETFD, unix.F_SETFD, unix.F_GETFL, unix.F_SETFL, unix.F_DUPFD_CLOEXEC, unix.F_SETPIPE_SZ),
	}
}

// ForGateway has the network, and can open files only to read them.
var ForGateway Allowlist = func() []guard {
	return append(forGo(),
		always("connections to servers", "connect bind getsockname getpeername getsockopt setsockopt sendto recvfrom"),
		only("a Unix socket would reach the host's services", "socket", 0, unix.AF_INET, unix.AF_INET6), // guard: the gateway has no Unix socket
		guard{group: group{"the list of this host's addresses", "socket"}, when: [][]match{{is(0, unix.AF_NETLINK), is(2, unix.NETLINK_ROUTE)}}},
		guard{group: group{"the resolver's files", "openat"}, when: [][]match{{{2, unix.O_ACCMODE | unix.O_CREAT | unix.O_TRUNC, 0}}}},
	)
}

// ForWorker has files, and can make no socket that leads anywhere.
var ForWorker Allowlist = func() []guard {
	return append(forGo(),
		always("reading trees", "openat openat2 getdents64 readlinkat faccessat faccessat2 statfs fstatfs getcwd getgroups fadvise64 getxattr lgetxattr fgetxattr listxattr llistxattr flistxattr"),
		always("changing trees", `mkdirat mknodat symlinkat linkat unlinkat renameat renameat2 fchmod fchmodat fchmodat2 fchown fchownat utimensat umask
			setxattr lsetxattr fsetxattr removexattr lremovexattr fremovexattr`),
		always("writing files", "pwrite64 ftruncate fallocate copy_file_range sendfile fsync fdatasync syncfs sync_file_range flock"),
		always("watching trees", "inotify_init1 inotify_add_watch inotify_rm_watch poll ppoll"),
		only("to close inotify in the background; a datagram socket could send to any address", "socketpair", 1, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC),
		only("its own limits", "prlimit64", 0, 0),
		only("leases and locks show who has a file open", "fcntl", 1, unix.F_SETLEASE, unix.F_GETLEASE, unix.F_SETSIG, unix.F_GETLK, unix.F_OFD_GETLK, unix.F_OFD_SETLK),
		only("reflinks, and sizes", "ioctl", 1, unix.FICLONE, unix.TIOCINQ),
	)
}

// Load puts every thread of this process under the allowlist, with no-new-privileges.
func (a Allowlist) Load() error {
	program, err := seccomp.NewFilter(failWith(unix.ENOSYS))
	if err != nil {
		return err
	}
	defer program.Release()
	for _, g := range a() {
		for _, name := range g.names() {
			for _, matches := range g.when {
				if err := (rule{name, seccomp.ActAllow, matches}).addTo(program); err != nil {
					return err
				}
			}
		}
	}
	return program.Load()
}

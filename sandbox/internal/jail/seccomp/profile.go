// Package seccomp is the command's seccomp profile: its tables and their compiler.
// A call that it does not allow goes to the supervisor's listener; see package notify.
package seccomp

import (
	"strings"

	"golang.org/x/sys/unix"
)

// A group is a set of system calls that share one reason.
type group struct {
	reason string
	calls  string
}

func (g group) names() []string { return strings.Fields(g.calls) }

// allowed calls pass whatever their arguments. A name that this architecture or
// this libseccomp lacks is left out, and so gets ENOSYS.
var allowed = []group{
	{
		"reading and writing open files",
		`read write readv writev pread64 pwrite64 preadv pwritev preadv2 pwritev2 lseek close close_range dup dup2 dup3
		fcntl flock fsync fdatasync sync syncfs sync_file_range ftruncate fadvise64 readahead sendfile splice tee
		vmsplice copy_file_range pipe pipe2 cachestat`,
	},
	{
		"paths, which the mount namespace confines; mknod can make no device without a capability",
		`open openat openat2 creat stat lstat fstat newfstatat statx statfs fstatfs access faccessat faccessat2
		getdents getdents64 getcwd chdir fchdir mkdir mkdirat rmdir symlink
		symlinkat readlink readlinkat unlink unlinkat truncate mknod mknodat chmod fchmod fchmodat fchmodat2 chown
		fchown lchown fchownat umask utime utimes utimensat futimesat name_to_handle_at
		getxattr lgetxattr fgetxattr setxattr lsetxattr fsetxattr listxattr llistxattr flistxattr
		removexattr lremovexattr fremovexattr`,
	},
	{
		"waiting for events",
		`poll ppoll select pselect6 epoll_create epoll_create1 epoll_ctl epoll_wait epoll_pwait epoll_pwait2 eventfd
		eventfd2 inotify_init inotify_init1 inotify_add_watch inotify_rm_watch
		io_setup io_destroy io_submit io_cancel io_getevents io_pgetevents`,
	},
	{
		"the process's own memory, which the memory limit bounds",
		`brk mmap munmap mremap mprotect madvise msync mincore mlock mlock2 munlock mlockall munlockall membarrier
		memfd_create pkey_alloc pkey_free pkey_mprotect mbind get_mempolicy set_mempolicy map_shadow_stack mseal`,
	},
	{
		"processes and threads, which the pid namespace confines and the pids limit bounds",
		`fork vfork execve execveat exit exit_group wait4 waitid getpid getppid gettid getpgid setpgid getpgrp getsid
		setsid set_tid_address set_robust_list get_robust_list rseq arch_prctl prctl pidfd_open
		futex futex_waitv futex_wait futex_wake futex_requeue getrlimit setrlimit prlimit64 getrusage times`,
	},
	{
		"debuggers and sanitizers; they reach only the command's own processes",
		`ptrace process_vm_readv process_vm_writev kcmp pidfd_getfd`,
	},
	{
		"signals, which cannot leave the pid namespace",
		`kill tkill tgkill pidfd_send_signal rt_sigaction rt_sigprocmask rt_sigreturn rt_sigpending rt_sigsuspend
		rt_sigtimedwait rt_sigqueueinfo rt_tgsigqueueinfo sigaltstack signalfd signalfd4 pause restart_syscall`,
	},
	{
		"scheduling; raising a priority needs a capability",
		`sched_yield sched_getaffinity sched_setaffinity sched_getparam sched_setparam sched_getscheduler
		sched_setscheduler sched_getattr sched_setattr sched_get_priority_max sched_get_priority_min
		sched_rr_get_interval getpriority setpriority ioprio_get ioprio_set getcpu`,
	},
	{
		"clocks and timers; adjusting a clock needs a capability",
		`time gettimeofday clock_gettime clock_getres clock_nanosleep nanosleep alarm getitimer setitimer timer_create
		timer_delete timer_gettime timer_settime timer_getoverrun timerfd_create timerfd_gettime timerfd_settime
		adjtimex clock_adjtime`,
	},
	{
		"identity; only the jail's own users and groups exist inside",
		`getuid geteuid getresuid getgid getegid getresgid getgroups setuid setreuid setresuid setfsuid setgid
		setregid setresgid setfsgid setgroups capget capset`,
	},
	{
		"using sockets, which the network namespace confines",
		`bind listen accept accept4 shutdown getsockname getpeername getsockopt setsockopt sendto recvfrom
		sendmsg recvmsg sendmmsg recvmmsg`,
	},
	{
		"System V and POSIX IPC, which the ipc namespace confines",
		`shmget shmat shmdt shmctl semget semop semtimedop semctl msgget msgsnd msgrcv msgctl
		mq_open mq_unlink mq_timedsend mq_timedreceive mq_notify mq_getsetattr`,
	},
	{"facts about the system", `uname sysinfo getrandom`},
	{"giving up rights", `landlock_create_ruleset landlock_add_rule landlock_restrict_self`},
}

// refused calls fail with EPERM and appear in the receipt. A call in no table
// fails with ENOSYS, so that programs fall back as on an older kernel.
var refused = []group{
	{"entering a namespace leaves the jail's own", `setns`},
	{
		"mounts would change what the command sees",
		`mount umount2 pivot_root chroot open_tree move_mount fsopen fsconfig fsmount fspick mount_setattr`,
	},
	{"file handles open files without a path, past the mount namespace", `open_by_handle_at`},
	{"io_uring makes calls that this filter never sees", `io_uring_setup io_uring_enter io_uring_register`},
	{"keyrings have no namespace, and hold the caller's secrets", `add_key request_key keyctl`},
	{
		"large or often exploited parts of the kernel that ordinary work does without",
		`bpf perf_event_open userfaultfd modify_ldt fanotify_init fanotify_mark move_pages migrate_pages`,
	},
	{
		"running the machine",
		`reboot kexec_load kexec_file_load init_module finit_module delete_module swapon swapoff acct quotactl
		quotactl_fd syslog settimeofday clock_settime sethostname setdomainname iopl ioperm vhangup`,
	},
}

// A match holds when an argument, under a mask, has a value.
type match struct {
	arg         uint
	mask, value uint64
}

// The kernel ignores the upper half of an int, so a rule must ignore it too.
const int32Bits = 0xffffffff

func is(arg uint, value uint64) match { return match{arg, int32Bits, value} }

// A guard allows its calls for some arguments and refuses them for the rest.
type guard struct {
	group
	// when lists alternatives; all the matches of one must hold.
	when  [][]match
	errno unix.Errno
}

const newNamespaces = unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWNET |
	unix.CLONE_NEWIPC | unix.CLONE_NEWUTS | unix.CLONE_NEWCGROUP

// Flags of personality(2).
const (
	personaLinux32  = 0x8
	personaUname26  = 0x20000
	personaNoRandom = 0x40000
	personaQuery    = 0xffffffff
)

var guarded = []guard{
	{
		group{"a new namespace comes with capabilities, and opens much of the kernel", "clone"},
		[][]match{{{0, newNamespaces, 0}}}, unix.EPERM, // guard: no new namespace by clone
	},
	{
		group{"as for clone", "unshare"},
		[][]match{{{0, newNamespaces | unix.CLONE_NEWTIME, 0}}}, unix.EPERM, // guard: no new namespace by unshare
	},
	{
		group{"TIOCSTI and TIOCLINUX type into a terminal", "ioctl"},
		anythingBut(1, unix.TIOCSTI, unix.TIOCLINUX), unix.EPERM, // guard: no TIOCSTI
	},
	{
		group{"vsock has no namespace, and other families load rarely used kernel code", "socket socketpair"},
		[][]match{
			{is(0, unix.AF_UNIX)}, {is(0, unix.AF_INET)}, {is(0, unix.AF_INET6)}, // guard: no vsock
			{is(0, unix.AF_NETLINK), is(2, unix.NETLINK_ROUTE)},
			{is(0, unix.AF_NETLINK), is(2, unix.NETLINK_SOCK_DIAG)},
			{is(0, unix.AF_NETLINK), is(2, unix.NETLINK_KOBJECT_UEVENT)},
		}, unix.EAFNOSUPPORT,
	},
	{
		group{"debuggers turn address randomisation off; other personas weaken memory protection", "personality"},
		[][]match{{is(0, personaQuery)}, {{0, int32Bits &^ (personaLinux32 | personaUname26 | personaNoRandom), 0}}}, unix.EPERM,
	},
	{
		group{"more filters only take rights away, but the command's own listener could answer calls before box's", "seccomp"},
		[][]match{{{1, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER, 0}}}, unix.EBUSY, // guard: no listener of its own
	},
}

// assisted calls are allowed, but go to the listener first, so that box can prepare for them.
var assisted = []group{
	{"fallocate fills a disk in one step, so the disk limit is asked first", ReserveSpace},
	{"an overlay cannot rename the host's folders until box has rebuilt them", "rename renameat renameat2"},
	{"git must copy the host's objects, where an overlay would confuse it by linking them", "link linkat"},
	{"the gateway listens where the command is about to connect, and records what it refuses", "connect"},
}

// faked calls succeed and do nothing in a single-user image. The jail has only one user, so a real
// chown to another would fail, and dpkg and tar would stop.
var faked = group{"package managers and tar set owners when they run as root", "chown fchown lchown fchownat"}

// forImageRoot calls are allowed in a multi-user image.
var forImageRoot = group{"sshd and other servers confine themselves; the jail's root stays the top of what it can reach", "chroot"}

// triedAtLogin calls fail in a multi-user image as on a kernel that lacks them, and are not listed. Each su, useradd
// and sshd makes them, and does without.
var triedAtLogin = []guard{
	{group{"the audit log", "socket"}, [][]match{{is(0, unix.AF_NETLINK), is(2, unix.NETLINK_AUDIT)}}, unix.EPROTONOSUPPORT},
	{group{"a session's keyring", "keyctl"}, [][]match{{is(0, unix.KEYCTL_GET_KEYRING_ID)}, {is(0, unix.KEYCTL_JOIN_SESSION_KEYRING)}}, unix.ENOSYS},
}

const (
	// clone3 keeps its flags in memory, where a filter cannot see them. ENOSYS
	// sends C libraries back to clone.
	opaqueClone = "clone3"
	// ReserveSpace is the call that the disk limit answers.
	ReserveSpace = "fallocate"
)

// anythingBut spells "none of these values" as masked comparisons, because
// libseccomp has no masked "not equal". Each alternative is a prefix of bits
// with which no banned value starts.
func anythingBut(arg uint, banned ...uint64) [][]match {
	var alternatives [][]match
	var split func(mask, prefix, bit uint64)
	split = func(mask, prefix, bit uint64) {
		for _, value := range banned {
			if value&mask != prefix {
				continue
			}
			if bit != 0 {
				split(mask|bit, prefix, bit>>1)
				split(mask|bit, prefix|bit, bit>>1)
			}
			return
		}
		alternatives = append(alternatives, []match{{arg, mask, prefix}})
	}
	split(0, 0, 1<<31) // guard: an int's upper half
	return alternatives
}

package seccomp

import (
	"slices"

	seccomp "github.com/seccomp/libseccomp-golang"
	"golang.org/x/sys/unix"

	"box/policy"
)

// forRuntime is the part of the profile that WebAssembly's runtime has. A module that breaks into it can start no
// program or process, make no socket, and trace nothing.
var forRuntime = []group{
	{"the Go runtime and libc's threads", goCalls},
	{"its start, and its end at a trap", "close_range prctl prlimit64 getrlimit setrlimit tgkill"},
	{"open files, and the socket to the supervisor", "read write writev pread64 pwrite64 lseek close fcntl fstat poll ppoll ftruncate fsync fdatasync sendmsg recvmsg"},
	{"WASI's paths", "openat openat2 newfstatat fstatfs getcwd getdents64 readlinkat mkdirat symlinkat linkat unlinkat renameat renameat2 utimensat"},
	{
		"a named box's file calls, which are libc's",
		`open stat lstat statx access faccessat faccessat2 readlink mkdir rmdir symlink link unlink rename chdir fchdir
		chmod fchmod fchmodat fchmodat2 chown fchown lchown fchownat umask inotify_init1 inotify_add_watch inotify_rm_watch`,
	},
}

// CompileForRuntime is Compile for a command that is a WebAssembly module. Any other call fails with ENOSYS.
func CompileForRuntime(p *policy.Policy, assist bool) ([]byte, error) {
	needed := namesIn(forRuntime)
	all := slices.DeleteFunc(rules(p, assist), func(r rule) bool { return !slices.Contains(needed, r.name) }) // guard: the runtime's filter
	if assist {
		all = append(all, rulesFor(seccomp.ActNotify, slices.DeleteFunc(namesIn(assisted), func(name string) bool { return !slices.Contains(needed, name) }))...)
	}
	all = append(all, rule{"clone", seccomp.ActAllow, onlyThreads})
	return compile(failWith(unix.ENOSYS), failWith(unix.ENOSYS), all)
}

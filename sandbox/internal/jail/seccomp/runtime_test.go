package seccomp

import (
	"runtime"
	"testing"

	"golang.org/x/sys/unix"

	"box/policy"
)

func TestRuntimeHasFilesAndThreadsAlone(t *testing.T) {
	a := map[string]architecture{"amd64": amd64, "arm64": arm64}[runtime.GOARCH]
	lacking := []string{"execve", "execveat", "connect", "ptrace", "kill", "ioctl", "mount", "unshare", "memfd_create", "process_vm_writev", "clone3"}
	numbers := map[string]uint32{}
	for _, name := range append([]string{"socket", "clone", "openat2", "renameat2"}, lacking...) {
		call, _ := number(name)
		numbers[name] = uint32(call)
	}
	for assist, renames := range map[bool]int{true: notifies, false: passes} {
		code, err := CompileForRuntime(policy.Default(), assist)
		must(t, err)
		c := compiled{a, t, interpreter(t, code), numbers}
		const absent = unix.SECCOMP_RET_ERRNO | int(unix.ENOSYS)
		for _, name := range lacking {
			c.expect(absent, name)
		}
		c.expect(absent, "socket", unix.AF_UNIX)
		c.expect(absent, "clone", uint64(unix.SIGCHLD))
		c.expect(absent, "clone", unix.CLONE_THREAD|unix.CLONE_NEWNS)
		c.expect(passes, "clone", unix.CLONE_THREAD)
		c.expect(passes, "openat2")
		c.expect(renames, "renameat2")
	}
}

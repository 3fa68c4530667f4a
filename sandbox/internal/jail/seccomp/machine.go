package seccomp

import (
	"encoding/binary"

	"golang.org/x/sys/unix"

	"box/policy"
)

// CompileForMachine returns the profile for a command in a virtual machine. The kernel there is Linux, so sockets are restricted as on the host.
func CompileForMachine(p *policy.Policy) ([]byte, error) { return compileUnheard(p) }

// CompileForMonitor returns the default profile for QEMU and its file server, which confines itself with chroot.
// With kvm, the listener also sees each open with the flags that QEMU has for /dev/kvm.
func CompileForMonitor(assist, kvm bool) ([]byte, error) {
	p := policy.Default()
	p.Syscalls.Allow = []string{"chroot"}
	program, err := Compile(p, assist) // guard: the monitor's filter
	// The file server exits unless it can drop its groups, which the kernel allows no ordinary user. It keeps them, as a plain command does.
	first := []unix.SockFilter{
		load(archAt), skipIf(auditArch, 1, 0), answer(unix.SECCOMP_RET_ERRNO | uint32(unix.ENOSYS)),
		load(numberAt), skipIf(unix.SYS_SETGROUPS, 0, 1), answer(unix.SECCOMP_RET_ERRNO),
	}
	if kvm {
		const currentFolder = unix.AT_FDCWD & int32Bits
		first = append(first, skipIf(unix.SYS_OPENAT, 0, 5),
			load(argumentsAt), skipIf(currentFolder, 0, 3),
			load(argumentsAt+2*8), skipIf(unix.O_RDWR|unix.O_CLOEXEC, 0, 1), answer(unix.SECCOMP_RET_USER_NOTIF))
	}
	encoded, _ := binary.Append(nil, binary.NativeEndian, first) // the type has a fixed size
	return append(encoded, program...), err
}

func answer(action uint32) unix.SockFilter {
	return unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: action}
}

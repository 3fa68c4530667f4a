package notify

import (
	"encoding/binary"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/jail/seccomp"
	"box/sandbox/internal/monitor/audit"
	"box/sandbox/internal/monitor/peek"
)

// operand returns a call's path, and the arguments after it.
func operand(at bool, args []uint64) (peek.Operand, []uint64) {
	if at {
		return peek.Operand{Dir: int32(args[0]), Address: args[1]}, args[2:]
	}
	return peek.Operand{Dir: unix.AT_FDCWD, Address: args[0]}, args[1:]
}

func (l *Listener) answerExec(pid int, name string, args []uint64) unix.Errno {
	program, rest := operand(name == "execveat", args)
	return l.Auditor.Starting(pid, program, rest[0])
}

func (l *Listener) notePath(pid int, name string, args []uint64) {
	call := seccomp.PathCalls[name]
	path, rest := operand(call.At, args)
	flags := rest[0]
	if name == "openat2" {
		flags = binary.NativeEndian.Uint64(append(peek.Chunk(pid, flags), make([]byte, 8)...))
	}
	use := audit.Look
	if call.Creates {
		use = audit.Create
	} else if call.Writes || call.Opens && flags&(unix.O_WRONLY|unix.O_RDWR|unix.O_CREAT) != 0 {
		use = audit.Write
	}
	l.Auditor.Touching(pid, path, use)
}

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

func (l *Listener) notePath(pid int, name string, args []uint64) {
	call := seccomp.PathCalls[name]
	path, rest := operand(call.At, args)
	flags := rest[0]
	if name == "openat2" {
		flags = binary.NativeEndian.Uint64(append(peek.Read(pid, flags, 8), make([]byte, 8)...))
	}
	use := audit.Look
	if call.Creates {
		use = audit.Create
	} else if call.Writes || call.Opens && flags&(unix.O_WRONLY|unix.O_RDWR|unix.O_CREAT) != 0 {
		use = audit.Write
	}
	l.Auditor.NotePath(pid, path, use)
}

// operands returns the two paths of a rename or a link.
func operands(name string, args []uint64) (from, to peek.Operand) {
	at := name != "rename" && name != "link"
	from, args = operand(at, args)
	to, _ = operand(at, args)
	return from, to
}

func (l *Listener) answerRename(pid int, name string, args []uint64) unix.Errno {
	from, to := operands(name, args)
	if l.Auditor != nil {
		l.Auditor.NotePath(pid, to, audit.Write)
	}
	if (name != "renameat2" || args[4] == 0) && l.Mover.SaveOverGrant(pid, from, to) {
		return done
	}
	replaced := l.Mover.Prepare(pid, from, to)
	if name == "renameat2" && args[4]&unix.RENAME_EXCHANGE != 0 {
		replaced = l.Mover.Prepare(pid, to, from) || replaced
	}
	// The guest remembers the old folder. After this error, its kernel looks the name up again and repeats the call.
	if replaced && l.ForMachine {
		return unix.ESTALE
	}
	return 0
}

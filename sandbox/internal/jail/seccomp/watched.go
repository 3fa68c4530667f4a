package seccomp

import (
	"encoding/binary"
	"maps"
	"slices"

	"golang.org/x/sys/unix"

	"box/policy"
	"box/sandbox/internal/monitor/audit"
	"box/sandbox/internal/monitor/peek"
)

// A pathCall names a path. With at, a folder's descriptor comes first.
type pathCall struct {
	at  bool
	use audit.Use
	// opens is true if open's flags follow the path.
	opens bool
}

// pathCalls are those that an audit looks at.
var pathCalls = map[string]pathCall{
	"open": {opens: true}, "openat": {at: true, opens: true}, "openat2": {at: true, opens: true}, "creat": {use: audit.Write},
	"stat": {}, "lstat": {}, "access": {}, "chdir": {},
	"newfstatat": {at: true}, "statx": {at: true}, "faccessat": {at: true}, "faccessat2": {at: true},
	"mkdir": {use: audit.Create}, "mkdirat": {at: true, use: audit.Create},
	"unlink": {use: audit.Write}, "rmdir": {use: audit.Write}, "unlinkat": {at: true, use: audit.Write},
}

// ofDescriptors are the forms that stand for fstat, and so name no path.
var ofDescriptors = map[string]match{
	"newfstatat": {3, unix.AT_EMPTY_PATH, unix.AT_EMPTY_PATH},
	"statx":      {2, unix.AT_EMPTY_PATH, unix.AT_EMPTY_PATH},
}

// Watched lists the calls that only this policy's Auditor makes the listener see.
func Watched(p *policy.Policy) (names []string) {
	if p.Audit {
		names = slices.Collect(maps.Keys(pathCalls))
	}
	if p.Audit || len(p.Commands.Deny)+len(p.Commands.Ask) > 0 {
		names = append(names, "execve", "execveat")
	}
	return names
}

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
	call := pathCalls[name]
	path, rest := operand(call.at, args)
	flags := rest[0]
	if name == "openat2" {
		flags = binary.NativeEndian.Uint64(append(peek.Chunk(pid, flags), make([]byte, 8)...))
	}
	if call.opens && flags&(unix.O_WRONLY|unix.O_RDWR|unix.O_CREAT) != 0 {
		call.use = audit.Write
	}
	l.Auditor.Touching(pid, path, call.use)
}

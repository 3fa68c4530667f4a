package seccomp

import (
	"maps"
	"slices"

	"golang.org/x/sys/unix"

	"box/policy"
)

// A PathCall describes the arguments of a system call that takes a path.
type PathCall struct {
	// At is true if a folder's descriptor comes before the path, and Opens if open's flags follow it.
	At, Opens       bool
	Writes, Creates bool
}

// PathCalls are those that an audit looks at.
var PathCalls = map[string]PathCall{
	"open": {Opens: true}, "openat": {At: true, Opens: true}, "openat2": {At: true, Opens: true}, "creat": {Writes: true},
	"stat": {}, "lstat": {}, "access": {}, "chdir": {},
	"newfstatat": {At: true}, "statx": {At: true}, "faccessat": {At: true}, "faccessat2": {At: true},
	"mkdir": {Creates: true}, "mkdirat": {At: true, Creates: true},
	"unlink": {Writes: true}, "rmdir": {Writes: true}, "unlinkat": {At: true, Writes: true},
}

// fstatForms match the uses of these calls that stat a descriptor. They name no path, so an audit skips them.
var fstatForms = map[string]match{
	"newfstatat": {3, unix.AT_EMPTY_PATH, unix.AT_EMPTY_PATH},
	"statx":      {2, unix.AT_EMPTY_PATH, unix.AT_EMPTY_PATH},
}

// Watched lists the calls that the listener sees only because this policy has an audit or command rules.
func Watched(p *policy.Policy) (names []string) {
	if p.Audit {
		names = slices.Collect(maps.Keys(PathCalls))
	}
	if p.Audit || len(p.Commands.Deny)+len(p.Commands.Ask) > 0 {
		names = append(names, "execve", "execveat")
	}
	return names
}

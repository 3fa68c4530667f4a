package seccomp

import (
	"encoding/binary"
	"maps"
	"math"
	"runtime"
	"slices"

	"golang.org/x/sys/unix"

	"box/policy"
)

// idCalls says which arguments of a call are a user's id (u) or a group's (g), and which is a path (p).
var idCalls = map[string]string{
	"setuid": "u", "setreuid": "uu", "setresuid": "uuu", "setgid": "g", "setregid": "gg", "setresgid": "ggg",
	"fchown": "-ug", "chown": "pug", "lchown": "pug", "fchownat": "-pug",
}

var auditArch = map[string]uint32{"amd64": unix.AUDIT_ARCH_X86_64, "arm64": unix.AUDIT_ARCH_AARCH64}[runtime.GOARCH]

// The offsets in struct seccomp_data. An argument's lower half comes first on both architectures.
const numberAt, archAt, argumentsAt = 0, 4, 16

// RefuseOtherIDs returns instructions to put before a filter. They give EPERM to a call that names another user or
// group, as an ordinary user gets on the host; the kernel would say EINVAL, since the jail maps no other id.
// With a listener, a call with a path goes there, since a bad path has its own error. They allow nothing.
//
// libseccomp cannot compare one argument with two values, so it would need a rule for each combination.
func RefuseOtherIDs(p *policy.Policy, uid, gid int, hasListener bool) []byte {
	if uid == 0 || p.Image != "" || auditArch == 0 {
		return nil
	}
	var checks []unix.SockFilter
	for _, name := range slices.Sorted(maps.Keys(idCalls)) {
		call, known := number(name)
		if !known || slices.Contains(p.Syscalls.Deny, name) {
			continue
		}
		refusal := unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)
		if hasListener && slices.Contains([]byte(idCalls[name]), 'p') {
			refusal = unix.SECCOMP_RET_USER_NOTIF
		}
		var body []unix.SockFilter
		for i, kind := range idCalls[name] {
			if own, isID := map[rune]int{'u': uid, 'g': gid}[kind]; isID {
				const unchanged = math.MaxUint32
				body = append(body, load(argumentsAt+8*uint32(i)), skipIf(uint32(own), 2, 0), skipIf(unchanged, 1, 0),
					unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: refusal})
			}
		}
		body = append(body, load(numberAt))
		checks = append(append(checks, skipIf(uint32(call), 0, len(body))), body...)
	}
	program := append([]unix.SockFilter{load(archAt), skipIf(auditArch, 0, 1+len(checks)), load(numberAt)}, checks...)
	encoded, _ := binary.Append(nil, binary.NativeEndian, program) // the type has a fixed size
	return encoded
}

func load(offset uint32) unix.SockFilter {
	return unix.SockFilter{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: offset}
}

// skipIf skips some instructions if the loaded word is value, and some if it is not. Each count must be below 256.
func skipIf(value uint32, equal, other int) unix.SockFilter {
	return unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: value, Jt: uint8(equal), Jf: uint8(other)}
}

package notify

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/monitor/audit"
	"box/sandbox/internal/monitor/peek"
)

// Gateway is told of each connect call to an IP address, and may fail it.
type Gateway interface {
	Connecting(destination netip.AddrPort, isTCP func() bool) unix.Errno
}

// noteSocket records a host's socket that the call is about to miss. An abstract one has an empty path.
func (l *Listener) noteSocket(pid int, path string) {
	if l.Plan == nil || path == "" {
		return
	}
	if path = peek.Absolute(pid, unix.AT_FDCWD, path); !audit.MissesSocket(l.Plan, pid, path) {
		return
	}
	if path = filepath.Clean(path); l.Auditor != nil {
		l.Auditor.NoteSocket(path)
	} else {
		l.recordKind("path", path, audit.SocketHint(l.Plan, path))
	}
}

func (l *Listener) answerConnect(pid int, args []uint64) unix.Errno {
	raw := peek.Read(pid, args[1], int(min(uint32(args[2]), unix.SizeofSockaddrUnix)))
	var address netip.Addr
	switch {
	case len(raw) >= 8 && binary.NativeEndian.Uint16(raw) == unix.AF_INET:
		address = netip.AddrFrom4([4]byte(raw[4:8]))
	case len(raw) >= 24 && binary.NativeEndian.Uint16(raw) == unix.AF_INET6:
		address = netip.AddrFrom16([16]byte(raw[8:24]))
	case len(raw) > 2 && binary.NativeEndian.Uint16(raw) == unix.AF_UNIX:
		path, _, _ := strings.Cut(string(raw[2:]), "\x00")
		l.noteSocket(pid, path)
		return 0
	default:
		return 0
	}
	return l.Gateway.Connecting(netip.AddrPortFrom(address, binary.BigEndian.Uint16(raw[2:])), func() bool {
		var protocol [32]byte
		// If the protocol is unknown, assume TCP: a needless listener does no harm.
		n, err := unix.Getxattr(fmt.Sprintf("/proc/%d/fd/%d", pid, int32(args[0])), "system.sockprotoname", protocol[:])
		return err != nil || strings.Contains(string(protocol[:n]), "TCP")
	})
}

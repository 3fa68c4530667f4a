package notify

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"strings"

	"golang.org/x/sys/unix"
)

// Gateway is told of each connect call to an IP address, and may fail it.
type Gateway interface {
	Connecting(destination netip.AddrPort, isTCP func() bool) unix.Errno
}

func (l *Listener) answerConnect(pid int, args []uint64) unix.Errno {
	var raw [unix.SizeofSockaddrInet6]byte
	length := int(min(uint32(args[2]), uint32(len(raw))))
	n, _ := unix.ProcessVMReadv(pid, []unix.Iovec{{Base: &raw[0], Len: uint64(length)}}, []unix.RemoteIovec{{Base: uintptr(args[1]), Len: length}}, 0)
	var address netip.Addr
	switch family := binary.NativeEndian.Uint16(raw[:]); {
	case family == unix.AF_INET && n >= 8:
		address = netip.AddrFrom4([4]byte(raw[4:8]))
	case family == unix.AF_INET6 && n >= 24:
		address = netip.AddrFrom16([16]byte(raw[8:24]))
	default:
		return 0
	}
	return l.Gateway.Connecting(netip.AddrPortFrom(address, binary.BigEndian.Uint16(raw[2:])), func() bool {
		var protocol [32]byte
		// If box cannot tell, a listener too many does no harm.
		n, err := unix.Getxattr(fmt.Sprintf("/proc/%d/fd/%d", pid, int32(args[0])), "system.sockprotoname", protocol[:])
		return err != nil || strings.Contains(string(protocol[:n]), "TCP")
	})
}

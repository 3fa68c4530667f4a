package netns

import (
	"net"
	"net/netip"
	"os"
	"strconv"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"box/sandbox/internal/jail/helper"
	"box/sandbox/internal/net/dns"
	"box/sandbox/internal/wire"
)

// namespace is the jail's network namespace.
type namespace struct{ file *os.File }

func openNamespace(pid int) (*namespace, error) {
	file, err := os.Open("/proc/" + strconv.Itoa(pid) + "/ns/net")
	return &namespace{file}, err
}

func (n *namespace) close() { _ = n.file.Close() }

// do runs work on a thread in the namespace, where its sockets then stay. An
// ordinary user's thread cannot come back, so it ends with the work.
func (n *namespace) do(work func() error) error {
	return helper.OnOwnThread(func() error {
		err := os.ErrClosed
		wire.Control(n.file, func(fd int) { err = unix.Setns(fd, unix.CLONE_NEWNET) })
		if err != nil {
			return err
		}
		return work()
	})
}

const loopbackIndex = 1

// makeLocal has the current namespace take a range of addresses for its own.
func makeLocal(addresses netip.Prefix) error {
	return netlink.RouteReplace(&netlink.Route{
		LinkIndex: loopbackIndex, Table: unix.RT_TABLE_LOCAL, Type: unix.RTN_LOCAL, Scope: unix.RT_SCOPE_HOST,
		Dst: &net.IPNet{IP: addresses.Addr().AsSlice(), Mask: net.CIDRMask(addresses.Bits(), addresses.Addr().BitLen())},
	})
}

// addStandIns makes the stand-in addresses local. An address, unlike a route,
// also tells getaddrinfo's AI_ADDRCONFIG that there is IPv4.
func addStandIns() error {
	return netlink.AddrReplace(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: loopbackIndex}}, &netlink.Addr{
		IPNet: &net.IPNet{IP: dns.StandIns.Addr().Next().AsSlice(), Mask: net.CIDRMask(dns.StandIns.Bits(), 32)},
	})
}

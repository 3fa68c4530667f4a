package netns

import (
	"errors"
	"net/netip"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/net/dns"
	"box/sandbox/internal/net/gateway"
	"box/sandbox/internal/net/rules"
)

// Connecting is told of a connect call that is about to be made, and returns the
// error that it should get instead, or 0. It never waits for the network.
func (n *Network) Connecting(destination netip.AddrPort, isTCP func() bool) unix.Errno {
	address, port := destination.Addr().Unmap(), destination.Port()
	if address == netip.IPv4Unspecified() {
		address = netip.AddrFrom4([4]byte{127, 0, 0, 1})
	} else if address == netip.IPv6Unspecified() {
		address = netip.IPv6Loopback()
	}
	destination = netip.AddrPortFrom(address, port)
	if port == 0 || !isTCP() {
		// Resolvers sort addresses by connecting to them, which sends nothing.
		if !address.IsLoopback() && !dns.StandIns.Contains(address) && port != 0 && !n.listeners.isRouted(address) {
			n.records.deny(&rules.Refusal{Target: "UDP to " + destination.String()}, true)
		}
		return 0
	}
	if address.IsLoopback() {
		if _, found := n.askPeers(peerQuery{Port: port}); found {
			_ = n.expect(destination) // it fails if the command has a server there too, which then wins
			return 0
		}
		// A command that only calls its own servers needs no gateway.
		if !n.hasWayOut() && !n.loopback.onlyHostHas(port) {
			return 0
		}
	}
	verdict := call(n.needGateway(), gateway.Judge, destination)
	if verdict.Refused {
		return unix.ECONNREFUSED
	} else if verdict.ListenFor == "" {
		return 0
	}
	if err := n.expect(destination); err != nil && (!address.IsLoopback() || !errors.Is(err, unix.EADDRINUSE)) {
		n.records.warn("could not open the way to " + verdict.ListenFor + ": " + err.Error())
	}
	return 0
}

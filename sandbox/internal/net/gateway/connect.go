package gateway

import (
	"errors"
	"net/netip"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/net/rules"
)

// Connecting is told of a connect call that is about to be made, and returns the
// error that it should get instead, or 0. It never waits for the network.
func (g *Gateway) Connecting(destination netip.AddrPort, isTCP func() bool) unix.Errno {
	destination = netip.AddrPortFrom(destination.Addr().Unmap(), destination.Port())
	if destination.Addr() == netip.IPv4Unspecified() {
		destination = netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), destination.Port())
	} else if destination.Addr() == netip.IPv6Unspecified() {
		destination = netip.AddrPortFrom(netip.IPv6Loopback(), destination.Port())
	}
	target, isLoopback := g.targetOf(destination), destination.Addr().IsLoopback()
	if target.Port == 0 || !isTCP() {
		// Resolvers sort addresses by connecting to them, which sends nothing.
		if !isLoopback && !standIns.Contains(destination.Addr()) && target.Port != 0 && !g.listeners.isRouted(destination.Addr()) {
			g.records.deny(&rules.Refusal{Target: "UDP to " + target.HostPort()})
		}
		return 0
	}
	if isLoopback {
		if _, found := g.askPeers(peerQuery{Port: target.Port}); found {
			_ = g.expect(destination) // it fails if the command has a server there too, which then wins
			return 0
		}
	}
	refusal := g.check(target)
	// Most calls to loopback are for the command's own servers, started or not.
	if refusal != nil && isLoopback && !g.loopback.onlyHostHas(target.Port) {
		return 0
	}
	if refusal != nil && !g.mayAsk(target, refusal) {
		// Clients try both of loopback's addresses, and that counts once.
		g.records.denyCounting(refusal, destination.Addr() != netip.IPv6Loopback())
		if isLoopback {
			return 0
		}
		return unix.ECONNREFUSED
	}
	if err := g.expect(destination); err != nil && (!isLoopback || !errors.Is(err, unix.EADDRINUSE)) {
		g.records.warn("could not open the way to " + target.HostPort() + ": " + err.Error())
	}
	return 0
}

// targetOf takes the jail's loopback for the host's, by its name unless a rule has the address.
func (g *Gateway) targetOf(destination netip.AddrPort) rules.Target {
	target := g.names.target(destination)
	if address := destination.Addr(); (address == netip.IPv6Loopback() || address == netip.AddrFrom4([4]byte{127, 0, 0, 1})) && g.check(target) != nil {
		return rules.Target{Name: rules.Localhost, Port: target.Port}
	}
	return target
}

func (g *Gateway) check(target rules.Target) *rules.Refusal {
	var own []netip.Addr
	if target.Name == "" && !target.Address.IsLoopback() {
		var err error
		if own, err = ownAddresses(); err != nil {
			return &rules.Refusal{Target: target.String() + " (" + err.Error() + ")"}
		}
	}
	return g.rules.Load().Check(target, own)
}

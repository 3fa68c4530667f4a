package gateway

import (
	"net/netip"

	"box/sandbox/internal/net/rules"
)

func (g *Gateway) judge(destination netip.AddrPort) Verdict {
	target, isLoopback := g.targetOf(destination), destination.Addr().IsLoopback()
	refusal := g.check(target)
	// Most calls to loopback are for the command's own servers, started or not.
	if refusal != nil && isLoopback {
		if meantForHost, _ := OnlyHostServes.Call(g.records.supervisor, target.Port); !meantForHost {
			return Verdict{}
		}
	}
	if refusal != nil && !g.mayAsk(target, refusal) {
		// Clients try both of loopback's addresses, and that counts once.
		g.records.denyCounting(refusal, destination.Addr() != netip.IPv6Loopback())
		return Verdict{Refused: !isLoopback}
	}
	return Verdict{ListenFor: target.HostPort()}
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

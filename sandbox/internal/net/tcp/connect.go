package tcp

import (
	"net/netip"

	"box/sandbox/internal/net/rules"
)

// Verdict says what to do about a connect call: fail it, listen for it, or leave it to the jail's own servers.
type Verdict struct {
	Refused bool
	// ListenFor names the destination, for a warning.
	ListenFor string
}

// Judge is told of a connect call that is about to be made. It never waits for the network.
func (s *Server) Judge(destination netip.AddrPort) Verdict {
	target, isLoopback := s.targetOf(destination), destination.Addr().IsLoopback()
	refusal := s.check(target)
	// Most calls to loopback are for the command's own servers, started or not.
	if refusal != nil && isLoopback && !s.OnlyHostServes(target.Port) {
		return Verdict{}
	}
	if refusal != nil && !s.mayAsk(target, refusal) {
		// Clients try both of loopback's addresses, and that counts once.
		s.Deny(refusal, destination.Addr() != netip.IPv6Loopback())
		return Verdict{Refused: !isLoopback}
	}
	return Verdict{ListenFor: target.HostPort()}
}

// targetOf returns what a connection is for. The jail's loopback stands for the host's, and is called localhost unless a rule allows its address.
func (s *Server) targetOf(destination netip.AddrPort) rules.Target {
	target := s.TargetAt(destination)
	if address := destination.Addr(); (address == netip.IPv6Loopback() || address == netip.AddrFrom4([4]byte{127, 0, 0, 1})) && s.check(target) != nil {
		return rules.Target{Name: rules.Localhost, Port: target.Port}
	}
	return target
}

func (s *Server) check(target rules.Target) *rules.Refusal {
	var own []netip.Addr
	if target.Name == "" && !target.Address.IsLoopback() {
		var err error
		if own, err = ownAddresses(); err != nil {
			return &rules.Refusal{Target: target.String() + " (" + err.Error() + ")"}
		}
	}
	return s.Rules.Load().Check(target, own)
}

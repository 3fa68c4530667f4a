package gateway

import (
	"net/netip"

	"box/policy"
	"box/sandbox/internal/net/rules"
	"box/sandbox/internal/net/secrets"
	"box/sandbox/internal/net/tcp"
	"box/sandbox/internal/wire"
)

// The supervisor's calls to the gateway.
const (
	// Resolve answers a DNS query, or returns nil.
	Resolve wire.Method[[]byte, []byte] = "resolve"
	// Judge is told of a TCP connect call that is about to be made.
	Judge wire.Method[netip.AddrPort, tcp.Verdict] = "judge"
	// Take comes with an accepted connection, and then with the other end that its Route has. False resets it.
	Take wire.Method[Route, bool] = "take"
	// Reconfigure replaces the rules and the sealed values.
	Reconfigure wire.Method[*Config, wire.None] = "reconfigure"
	// Flush returns once the bytes so far have been counted.
	Flush wire.Method[wire.None, wire.None] = "flush"
	// Close ends every connection, once what the command sent has left. With true, it waits only a moment.
	Close wire.Method[bool, wire.None] = "close"
)

// The gateway's calls to the supervisor, which keeps the records so that they outlast a gateway that dies.
const (
	// Configure is the first. The supervisor takes the gateway's files away before it answers.
	Configure wire.Method[wire.None, *Config] = "configure"

	// These carry the methods of tcp.Supervisor.
	Deny           wire.Method[Denial, wire.None]            = "deny"
	Warn           wire.Method[string, wire.None]            = "warn"
	HasRoom        wire.Method[rules.Target, *rules.Refusal] = "has room"
	Reach          wire.Method[rules.Target, Reached]        = "reach"
	Count          wire.Method[Traffics, wire.None]          = "count"
	OnlyHostServes wire.Method[uint16, bool]                 = "only host serves"
	Ask            wire.Method[string, bool]                 = "ask"
	CanAsk         wire.Method[wire.None, bool]              = "can ask"
)

// Host is what a gateway needs from the caller's environment.
type Host struct {
	Secrets secrets.Secrets
	Proxies tcp.Proxies
	// Authorities holds the caller's own, in PEM.
	Authorities []byte
}

// Config describes a gateway.
type Config struct {
	Network policy.Network
	Host    Host
	// Authority is needed if the policy has secrets or HTTP rules.
	Authority *secrets.Authority
}

// Route says where an accepted connection leads.
type Route int

// The values of Route.
const (
	// Outbound is from the command, to whatever the rules allow.
	Outbound Route = iota
	// ToPeer is from the command, to a server in another jail of its session.
	ToPeer
	// Published is from the host, to the command's server.
	Published
)

// Denial is a refusal to list.
type Denial struct {
	Refusal rules.Refusal
	Counts  bool
}

// Reached answers Reach.
type Reached struct {
	Refusal *rules.Refusal
	Account Account
}

// Account says whose bytes a connection's are: those of the commands that were running when it was made.
type Account struct {
	Target rules.Target
	// Newest numbers the last of those commands, from 1.
	Newest int
}

// Traffics has the bytes that passed since the last Count.
type Traffics map[Account]Traffic

// Traffic is in bytes.
type Traffic struct{ Sent, Received int64 }

// Package rules decides what a command may reach. It is pure: it opens no socket.
package rules

import (
	"errors"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"box/policy"
)

// Localhost is the name of the host's loopback.
const Localhost = "localhost"

// Target is what the command asked for: a name, or else an address.
type Target struct {
	Name    string
	Address netip.Addr
	Port    uint16
}

// ParseHost reads a DNS question, a TLS server name or the host of a URL.
func ParseHost(untrusted string, port uint16) (Target, bool) {
	if address, err := netip.ParseAddr(untrusted); err == nil {
		return Target{Address: address.Unmap(), Port: port}, address.Zone() == ""
	}
	// The rule parser accepts forms, such as Unicode, that a name from the network must not have.
	parsed, err := policy.ParseRules(untrusted)
	if err != nil || len(parsed) != 1 || strings.ContainsFunc(untrusted, func(r rune) bool { return r > 127 }) {
		return Target{}, false
	}
	name := parsed[0].Name
	return Target{Name: name, Port: port}, name != "" && name == strings.ToLower(strings.TrimSuffix(untrusted, "."))
}

// Host is the name or the address.
func (t Target) Host() string {
	if t.Name != "" {
		return t.Name
	}
	return t.Address.String()
}

// HostPort is what a dialler takes.
func (t Target) HostPort() string { return net.JoinHostPort(t.Host(), strconv.Itoa(int(t.Port))) }

// String is the shortest rule that allows the target.
func (t Target) String() string {
	if t.Port == 0 || isWebPort(t.Port) && t.Name != Localhost {
		return t.Host()
	}
	return t.HostPort()
}

func isWebPort(port uint16) bool { return port == 80 || port == 443 }

// Hosts is a list of rules in which a missing port covers them all.
type Hosts []policy.Rule

// Covers reports whether any rule is about the target, in any spelling of its address.
func (h Hosts) Covers(t Target) bool {
	return slices.ContainsFunc(h, func(r policy.Rule) bool {
		return (r.Port == 0 || r.Port == t.Port) && (r.CoversName(t.Name) || slices.ContainsFunc(spellings(t.Address), r.Addresses.Contains))
	})
}

// Rules is a policy's network section. It does not change once it is made.
type Rules struct {
	allow []policy.Rule
	deny  Hosts
	http  []httpRule
}

// New takes a valid policy.
func New(network policy.Network) (*Rules, error) {
	network = network.WithPresetPaths()
	allow, allowErr := policy.ParseRules(network.Allow...)
	deny, denyErr := policy.ParseRules(network.Deny...)
	r, err := &Rules{allow: allow, deny: deny}, errors.Join(allowErr, denyErr)
	for _, rule := range network.HTTP {
		hosts, hostErr := policy.ParseRules(rule.Host)
		r.http, err = append(r.http, httpRule{rule, hosts}), errors.Join(err, hostErr)
	}
	return r, err
}

// With returns the rules with one more target allowed.
func (r *Rules) With(t Target) *Rules {
	wider := *r
	wider.allow = append(slices.Clip(r.allow), policy.Rule{Name: t.Name, Addresses: netip.PrefixFrom(t.Address, t.Address.BitLen()), Port: t.Port})
	return &wider
}

// Allowed lists the rules that allow something, each with a port.
func (r *Rules) Allowed() []policy.Rule {
	var all []policy.Rule
	for _, rule := range r.allow {
		if rule.Port == 0 {
			rule.Port = 80
			all = append(all, rule)
			rule.Port = 443
		}
		all = append(all, rule)
	}
	return all
}

func (r *Rules) allows(port uint16, test func(policy.Rule) bool) bool {
	return slices.ContainsFunc(r.allow, func(rule policy.Rule) bool {
		return (port == 0 || rule.Port == port || rule.Port == 0 && isWebPort(port)) && test(rule) // guard: the rule for a port
	})
}

// NamesPort reports whether a rule for a target's name spells its port out.
func (r *Rules) NamesPort(t Target) bool {
	return slices.ContainsFunc(r.allow, func(rule policy.Rule) bool { return rule.Port == t.Port && rule.CoversName(t.Name) })
}

// Refusal says what was refused, and what would allow it.
type Refusal struct {
	Target, Hint string
	// Unlisted is true if only a missing rule stands in the way, so that the user may be asked.
	Unlisted bool
}

func (r *Refusal) Error() string {
	if r.Hint == "" {
		return "denied " + r.Target
	}
	return "denied " + r.Target + " (allow it with " + r.Hint + ")"
}

func denied(t Target) *Refusal {
	return &Refusal{Target: t.String(), Hint: "network.deny without a rule for " + t.String()}
}

// Check judges a target before anything is looked up. Port 0 asks whether a name
// is allowed on any port. own lists this host's addresses.
func (r *Rules) Check(t Target, own []netip.Addr) *Refusal {
	switch {
	case r.deny.Covers(t): // guard: deny wins by name
		return denied(t)
	case t.Name == "":
		return r.CheckAddress(t, t.Address, own)
	case r.allows(t.Port, func(rule policy.Rule) bool { return rule.CoversName(t.Name) }): // guard: the rule for a name
		return nil
	}
	return &Refusal{Target: t.String(), Hint: "--allow-net " + t.String(), Unlisted: true}
}

// CheckAddress judges an address that a checked target leads to.
func (r *Rules) CheckAddress(t Target, address netip.Addr, own []netip.Addr) *Refusal {
	at := Target{Address: address.Unmap().WithZone(""), Port: t.Port}
	if r.deny.Covers(at) {
		return denied(at)
	}
	class, className := classify(address, own)
	if r.allows(t.Port, func(rule policy.Rule) bool {
		return rule.Addresses.Contains(at.Address) && (class < guarded || rule.Addresses.IsSingleIP()) // guard: guarded addresses
	}) {
		return nil
	}
	exact := t.Name != "" && r.allows(t.Port, func(rule policy.Rule) bool { return !rule.Wildcard && rule.Name == t.Name })
	switch {
	case t.Name == "":
		return &Refusal{Target: at.String(), Hint: "--allow-net " + at.String(), Unlisted: class < guarded} // guard: the rule for an address
	case class == public, class == private && exact, t.Name == Localhost && exact && at.Address.IsLoopback(): // guard: private addresses
		return nil
	}
	needed := at
	if class == private {
		needed = t
	}
	return &Refusal{Target: t.String() + " at " + at.Host() + " (" + className + ")", Hint: "--allow-net " + needed.String()}
}

// Malformed refuses a name that ParseHost did not take.
func Malformed(name string) *Refusal {
	return &Refusal{Target: "the malformed name " + strconv.QuoteToASCII(name)}
}

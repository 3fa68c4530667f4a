package rules

import (
	"net/netip"
	"slices"
)

// class says what it takes to reach an address. A higher one takes more.
type class int

const (
	public class = iota
	// private needs an exact name or an address rule, never a wildcard.
	private
	// guarded needs a rule for that one address.
	guarded
)

func prefixes(texts ...string) []netip.Prefix {
	parsed := make([]netip.Prefix, len(texts))
	for i, text := range texts {
		parsed[i] = netip.MustParsePrefix(text)
	}
	return parsed
}

var ranges = []struct {
	class    class
	name     string
	prefixes []netip.Prefix
}{
	{guarded, "a metadata service", prefixes("169.254.169.254/32", "100.100.100.200/32", "168.63.129.16/32", "192.0.0.192/32", "fd00:ec2::/32", "fd20:ce::/32")},
	// Linux takes the unspecified address for loopback.
	{guarded, "loopback", prefixes("127.0.0.0/8", "0.0.0.0/8", "::/127")},
	{guarded, "link-local", prefixes("169.254.0.0/16", "fe80::/10")},
	{guarded, "multicast", prefixes("224.0.0.0/4", "255.255.255.255/32", "ff00::/8")},
	{private, "private", prefixes(
		"10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "192.0.0.0/24", "198.18.0.0/15", "240.0.0.0/4",
		"fc00::/7", "fec0::/10", "64:ff9b:1::/48",
	)},
}

var (
	// endInIPv4 lists the compatible, translated and NAT64 forms.
	endInIPv4 = prefixes("::/96", "::ffff:0:0:0/96", "64:ff9b::/96", "64:ff9b:1::/48")
	sixToFour = netip.MustParsePrefix("2002::/16")
	teredo    = netip.MustParsePrefix("2001::/32")
)

func inAny(list []netip.Prefix, address netip.Addr) bool {
	return slices.ContainsFunc(list, func(p netip.Prefix) bool { return p.Contains(address) })
}

// spellings returns an address, and each IPv4 address that a gateway could make of it.
func spellings(address netip.Addr) []netip.Addr {
	address = address.Unmap().WithZone("")
	all, b := []netip.Addr{address}, address.As16()
	if address.Is4() || address.IsLoopback() || address.IsUnspecified() { // guard: IPv4 inside IPv6
		return all
	}
	isISATAP := b[8]&^3 == 0 && b[9] == 0 && b[10] == 0x5e && b[11] == 0xfe
	if inAny(endInIPv4, address) || isISATAP {
		all = append(all, netip.AddrFrom4([4]byte(b[12:])))
	}
	if sixToFour.Contains(address) {
		all = append(all, netip.AddrFrom4([4]byte(b[2:6])))
	}
	if teredo.Contains(address) {
		all = append(all, netip.AddrFrom4([4]byte(b[4:8])), netip.AddrFrom4([4]byte{^b[12], ^b[13], ^b[14], ^b[15]}))
	}
	return all
}

// classify returns the highest class among an address's spellings, and its name.
func classify(address netip.Addr, own []netip.Addr) (highest class, name string) {
	for _, spelling := range spellings(address) {
		for _, r := range ranges {
			if r.class > highest && inAny(r.prefixes, spelling) {
				highest, name = r.class, r.name
			}
		}
		if highest < guarded && slices.Contains(own, spelling) { // guard: this host's addresses
			highest, name = guarded, "this host"
		}
	}
	return highest, name
}

package policy

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/net/idna"
)

const ruleForms = `a rule is a host, host:port, *.host, an IP or CIDR with an optional port, localhost:PORT or a preset such as @pypi`

// Rule is one network rule. It has either a Name or Addresses.
type Rule struct {
	// Name is in lower-case ASCII, with no dot at its end.
	Name string
	// Wildcard makes the rule cover the names below Name, and not Name itself.
	Wildcard  bool
	Addresses netip.Prefix
	// Port is 0 if the rule names none.
	Port uint16
}

// ParseRules reads the rules of a list such as Network.Allow, presets included.
func ParseRules(list ...string) ([]Rule, error) {
	var rules []Rule
	for _, item := range list {
		if hosts, ok := presets[word(item)]; ok {
			for host := range strings.FieldsSeq(hosts) {
				rules = append(rules, Rule{Name: host})
			}
			continue
		}
		rule, err := parseRule(item)
		if err != nil {
			return nil, fmt.Errorf("%s %w", describe(item), err)
		}
		rules = append(rules, rule)
	}
	return rules, nil
}

// String spells the rule as a policy would.
func (r Rule) String() string {
	host := r.Name
	switch {
	case r.Wildcard:
		host = "*." + host
	case r.Addresses.IsSingleIP():
		host = r.Addresses.Addr().String()
	case r.Addresses.IsValid():
		host = r.Addresses.String()
	}
	if r.Port == 0 {
		return host
	}
	return net.JoinHostPort(host, strconv.Itoa(int(r.Port)))
}

// CoversName reports whether the rule is about a name, whatever the port. The
// name must be spelt as Rule.Name is.
func (r Rule) CoversName(name string) bool {
	if r.Wildcard {
		return strings.HasSuffix(name, "."+r.Name)
	}
	return r.Name != "" && name == r.Name
}

// overlaps reports whether some destination could match both rules. A missing
// port means any port in r, and 80 and 443 in allowed.
func (r Rule) overlaps(allowed Rule) bool {
	samePort := r.Port == 0 || r.Port == allowed.Port || allowed.Port == 0 && (r.Port == 80 || r.Port == 443)
	sameName := r.Name != "" && r.Name == allowed.Name && r.Wildcard == allowed.Wildcard ||
		r.Wildcard && r.CoversName(allowed.Name) || allowed.Wildcard && allowed.CoversName(r.Name)
	return samePort && (sameName || r.Addresses.Overlaps(allowed.Addresses))
}

func networkRule(item, _ string) (string, error) {
	if _, ok := presets[word(item)]; ok {
		return word(item), nil
	}
	rule, err := parseRule(item)
	return rule.String(), err
}

func parseRule(item string) (Rule, error) {
	text := strings.TrimSpace(item)
	rule, err := parseDestination(text)
	switch {
	case err == nil:
		return rule, nil
	case text == "":
		return rule, errors.New("is empty; " + ruleForms)
	case strings.HasPrefix(text, "@"):
		return rule, fmt.Errorf("is not a preset; the presets are %s", strings.Join(slices.Sorted(maps.Keys(presets)), ", "))
	case text == "*" || strings.HasPrefix(text, "*:"):
		return rule, errors.New("would allow every host; name them, or a domain as in *.example.com")
	case strings.ContainsAny(text, ", "):
		return rule, errors.New("is more than one rule; give each its own flag or list item")
	}
	if meant, ok := meantRule(text); ok {
		return rule, fmt.Errorf("is not a rule; write %q", meant)
	}
	return rule, fmt.Errorf("%w; %s", err, ruleForms)
}

// meantRule guesses the rule behind a URL, a git remote, or another tool's way
// to write a domain.
func meantRule(text string) (Rule, bool) {
	user, rest, _ := strings.Cut(text, "@")
	switch host, _, _ := strings.Cut(rest, ":"); {
	case strings.HasPrefix(text, "."):
		text = "//*" + text
	case user == "git":
		text = "ssh://" + host
	case !strings.Contains(text, "://"):
		text = "//" + text
	}
	address, err := url.Parse(text)
	if err != nil {
		return Rule{}, false
	}
	rule, err := parseDestination(address.Host)
	if rule.Port == 0 {
		rule.Port = map[string]uint16{"ssh": 22, "postgres": 5432, "postgresql": 5432, "mysql": 3306, "redis": 6379}[address.Scheme]
	}
	// After an address, a path is more likely a bad prefix length.
	return rule, err == nil && (address.Scheme != "" || rule.Name != "")
}

func parseDestination(text string) (rule Rule, err error) {
	if host, port, err := net.SplitHostPort(text); err == nil {
		if rule.Port, err = parsePort(port); err != nil {
			return rule, err
		}
		text = host
	} else if strings.HasPrefix(text, "[") && strings.HasSuffix(text, "]") {
		text = text[1 : len(text)-1]
	}
	if address, err := netip.ParseAddr(text); err == nil && address.Zone() == "" {
		rule.Addresses = netip.PrefixFrom(address.Unmap(), address.Unmap().BitLen())
		return rule, nil
	}
	if prefix, err := netip.ParsePrefix(text); err == nil && !prefix.Addr().Is4In6() {
		rule.Addresses = prefix.Masked()
		return rule, nil
	}
	text, rule.Wildcard = strings.CutPrefix(text, "*.")
	if strings.ContainsFunc(text, func(r rune) bool { return r > 127 }) {
		text, err = idna.Lookup.ToASCII(text)
	}
	rule.Name = strings.ToLower(strings.TrimSuffix(text, "."))
	if err != nil || !isHostName(rule.Name) {
		return rule, errors.New("is not a host name or an address")
	}
	return rule, nil
}

func parsePort(text string) (uint16, error) {
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil || port == 0 {
		return 0, errors.New("needs a port from 1 to 65535")
	}
	return uint16(port), nil
}

func isHostName(name string) bool {
	const longestName, longestLabel = 253, 63
	labels := strings.Split(name, ".")
	for _, label := range labels {
		if label == "" || len(label) > longestLabel || strings.Trim(label, "abcdefghijklmnopqrstuvwxyz0123456789-_") != "" {
			return false
		}
	}
	// C libraries read 127.1 and 0x7f000001 as addresses, so those are not names.
	last := labels[len(labels)-1]
	return len(name) <= longestName && strings.Trim(last, "0123456789") != "" && !strings.HasPrefix(last, "0x")
}

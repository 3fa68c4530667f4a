package policy

import (
	"fmt"
	"slices"
)

// nowhere is a name that no resolver has. A secret whose hosts are all left out is kept for it, and so stays sealed.
const nowhere = "sealed.invalid"

// AllowOnly returns a copy of p that reaches no more than some rules name. It refuses a rule that p does not allow.
func (p *Policy) AllowOnly(items ...string) (*Policy, error) {
	wanted, err := ParseRules(items...)
	if err != nil {
		return nil, err
	}
	whole, narrow := p.Network.WithPresetPaths(), p.Clone()
	allowed, _ := ParseRules(whole.Allow...) // the policy is valid
	narrow.Network.Allow, narrow.Network.HTTP = nil, nil
	for _, w := range wanted {
		before := len(narrow.Network.Allow)
		for _, r := range allowed {
			if common, covers := r.limit(w); covers { // guard: a request cannot widen the network
				narrow.Network.Allow = append(narrow.Network.Allow, common.String())
			}
		}
		if len(narrow.Network.Allow) == before {
			return nil, fmt.Errorf("%s is beyond what network.allow has", w)
		}
	}
	kept, _ := ParseRules(narrow.Network.Allow...)
	isLeftOut := func(host string) bool {
		rules, _ := ParseRules(host)
		return slices.ContainsFunc(rules, func(r Rule) bool { return !slices.ContainsFunc(kept, r.overlaps) })
	}
	narrow.Network.HTTP = slices.DeleteFunc(slices.Clone(whole.HTTP), func(r HTTPRule) bool { return isLeftOut(r.Host) })
	for name, secret := range narrow.Secrets {
		if secret.Hosts = slices.DeleteFunc(slices.Clone(secret.Hosts), isLeftOut); len(secret.Hosts) == 0 {
			secret.Hosts, narrow.Network.Allow = []string{nowhere}, append(narrow.Network.Allow, nowhere)
		}
		narrow.Secrets[name] = secret
	}
	narrow.Network.Allow = slices.Compact(slices.Sorted(slices.Values(narrow.Network.Allow)))
	return narrow, nil
}

// limit returns the part of a wanted rule that r allows, if r covers its hosts. Addresses must be the same, because a narrower range can
// allow more: a private address needs a rule of its own.
func (r Rule) limit(wanted Rule) (Rule, bool) {
	coversHosts := r.Name == wanted.Name && r.Wildcard == wanted.Wildcard && r.Addresses == wanted.Addresses || r.Wildcard && r.CoversName(wanted.Name)
	if wanted.Port == 0 {
		wanted.Port = r.Port
	}
	return wanted, coversHosts && (wanted.Port == r.Port || r.Port == 0 && (wanted.Port == 80 || wanted.Port == 443))
}

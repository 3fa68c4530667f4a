package e2b

import (
	"encoding/json"
	"net/http"
	"slices"

	"box/cmd/internal/serve/web"
	"box/policy"
)

// network is what a request says of a sandbox's.
type network struct {
	Internet *bool    `json:"allow_internet_access,omitempty"`
	AllowOut []string `json:"allowOut,omitempty"`
	DenyOut  []string `json:"denyOut,omitempty"`
	// Public is false if the sandbox's ports need its traffic token. MaskHost replaces the Host that its servers see.
	Public   *bool  `json:"allowPublicTraffic,omitempty"`
	MaskHost string `json:"maskRequestHost,omitempty"`
	// These are refused.
	Rules       map[string]json.RawMessage `json:"rules,omitempty"`
	EgressProxy map[string]json.RawMessage `json:"egressProxy,omitempty"`
	DNSServers  []string                   `json:"dnsServers,omitempty"`
	HTTPSPorts  []int                      `json:"httpsPorts,omitempty"`
}

// narrow returns the ceiling, less what the request leaves out. E2B allows whatever is not denied, so only denying all makes AllowOut the whole list.
func (n network) narrow(ceiling *policy.Policy) (*policy.Policy, error) {
	if len(n.Rules)+len(n.EgressProxy)+len(n.DNSServers)+len(n.HTTPSPorts) > 0 {
		return nil, unsupported("a network's rules, egressProxy, dnsServers or httpsPorts")
	}
	const everything = "0.0.0.0/0"
	p, err := ceiling.AllowOnly(n.AllowOut...)
	if err != nil {
		return nil, web.Errorf(http.StatusForbidden, "allowOut: %v", err)
	}
	denied := slices.Clone(n.DenyOut)
	if (n.Internet == nil || *n.Internet) && !slices.Contains(denied, everything) {
		p = ceiling.Clone()
	} else {
		denied = slices.DeleteFunc(denied, func(rule string) bool { return rule == everything || rule == "::/0" })
	}
	err = p.Set("network.deny", denied, "", "the request")
	if err == nil {
		err = p.Validate()
	}
	if err != nil {
		return nil, web.Errorf(http.StatusBadRequest, "denyOut: %v", err)
	}
	return p, nil
}

func unsupported(what string) error {
	return web.Errorf(http.StatusNotImplemented, "box does not support %s", what)
}

package netns

import (
	"slices"

	"box/policy"
	"box/receipt"
	"box/sandbox/internal/net/gateway"
	"box/sandbox/internal/net/secrets"
)

// SetRules gives a running jail other rules, and publishes the ports that are new.
// Connections that are open, and ports that are published, stay so.
func (n *Network) SetRules(next policy.Network) error {
	n.changing.Lock()
	defer n.changing.Unlock()
	config := *n.config.Load()
	if len(next.Allow) > 0 {
		if err := n.inside.do(addStandIns); err != nil {
			return err
		}
	}
	if err := n.publish(next.Publish); err != nil {
		return err
	}
	if n.throughout != nil {
		if err := n.ListenThroughout(next); err != nil {
			return err
		}
	}
	config.Network = next
	n.reconfigure(&config)
	return nil
}

// SetSecrets replaces the sealed values, from each connection's next request on.
func (n *Network) SetSecrets(sealed secrets.Secrets) {
	n.changing.Lock()
	defer n.changing.Unlock()
	config := *n.config.Load()
	config.Host.Secrets = sealed
	n.reconfigure(&config)
}

func (n *Network) reconfigure(config *gateway.Config) {
	n.config.Store(config)
	callWithin(n.startedGateway(false), gateway.Reconfigure, config)
}

// Denied lists the refusals that are in no receipt yet.
func (n *Network) Denied() []receipt.Denial {
	all := &n.records
	all.mu.Lock()
	defer all.mu.Unlock()
	if len(all.open) == 0 {
		return nil
	}
	// The oldest record has all that the others have.
	return slices.Clone(all.open[0].Denied)
}

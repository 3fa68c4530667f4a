package keeper

import (
	"context"
	"fmt"

	"box/sandbox/internal/egress"
	"box/sandbox/internal/seal"
)

// prepareTrust gives the jail the authorities that it needs beyond the system's:
// the caller's own, and box's where box stands in for a server.
func (k *keeper) prepareTrust() (err error) {
	extra := k.Host.Authorities
	if len(k.Host.Secrets) > 0 || len(k.Policy.Network.HTTP) > 0 {
		if k.authority, err = seal.NewAuthority(); err != nil {
			return fmt.Errorf("make the run's certificate authority: %w", err)
		}
		extra = append(k.authority.PEM(), extra...)
	}
	if len(extra) > 0 {
		bundle := string(seal.Bundle(extra))
		k.View.AddOwnFile("authorities.pem", bundle, seal.BundleVariables)
		// For the clients that read no variable.
		k.View.Cover(seal.SystemBundle(), bundle)
		k.View.AddOwnFile("extra-authorities.pem", string(extra), seal.ExtraVariables)
	}
	return nil
}

func (j *jail) openGateway() (err error) {
	j.gateway, err = egress.Open(j.container.pid, egress.Config{
		Network: j.Policy.Network, Host: j.Host, Authority: j.authority, Session: j.neighbourhood,
		CanAsk: func() bool { return j.askers.latest() != nil },
		Ask: func(ctx context.Context, target string) bool {
			return j.askers.latest().ask(ctx, "let the command connect to "+target)
		},
	})
	if err == nil && j.unassisted {
		if err = j.gateway.ListenThroughout(); err != nil {
			return fmt.Errorf("open the allowed ports: %w", err)
		}
	}
	return err
}

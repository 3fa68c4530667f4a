package supervisor

import (
	"context"
	"fmt"

	"box/sandbox/internal/net/gateway"
	"box/sandbox/internal/net/netns"
	"box/sandbox/internal/net/secrets"
)

// prepareTrust gives the jail the certificate authorities that it needs beyond the system's:
// the caller's own, and box's if the gateway is to decrypt TLS for a secret, a login or an HTTP rule.
func (sup *supervisor) prepareTrust() (err error) {
	extra := sup.Host.Authorities
	if len(sup.Host.Secrets) > 0 || len(sup.Policy.Network.WithPresetPaths().HTTP) > 0 || sup.ForAgent {
		if sup.authority, err = secrets.NewAuthority(); err != nil {
			return fmt.Errorf("make the run's certificate authority: %w", err)
		}
		extra = append(sup.authority.PEM(), extra...)
	}
	if len(extra) > 0 {
		bundle := string(secrets.Bundle(extra))
		sup.Plan.AddOwnFile("authorities.pem", bundle, secrets.BundleVariables)
		// For the clients that read no variable.
		sup.Plan.Cover(secrets.SystemBundle(), bundle)
		sup.Plan.AddOwnFile("extra-authorities.pem", string(extra), secrets.ExtraVariables)
	}
	return nil
}

func (j *jail) openGateway() (err error) {
	j.gateway, err = netns.Open(j.init.Pid, netns.Config{
		Gateway: gateway.Config{Network: j.Policy.Network, Host: j.Host, Authority: j.authority},
		Root:    &j.gatewayRoot, Session: j.sessionDir, GuestPort: j.guestPort(), Failed: j.helperFailed,
		CanAsk: func() bool { return j.askers.latest() != nil },
		Ask: func(ctx context.Context, target string) bool {
			return j.askers.latest().ask(ctx, "let the command connect to "+target)
		},
	})
	if err == nil && j.unassisted {
		if err = j.gateway.ListenThroughout(j.Policy.Network); err != nil {
			return fmt.Errorf("open the allowed ports: %w", err)
		}
	}
	return err
}

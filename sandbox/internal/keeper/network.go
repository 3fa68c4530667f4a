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
		k.View.AddOwnFile("authorities.pem", string(seal.Bundle(extra)), seal.BundleVariables)
		k.View.AddOwnFile("extra-authorities.pem", string(extra), seal.ExtraVariables)
	}
	return nil
}

func (s *supervision) openGateway() (err error) {
	config := egress.Config{Network: s.Policy.Network, Host: s.Host, Authority: s.authority, Record: egress.NewRecord()}
	if s.Policy.Network.Ask && s.CanAsk {
		config.Ask = func(ctx context.Context, target string) bool { return s.ask(ctx, "let the command connect to "+target) }
	}
	s.gateway, err = egress.Open(s.container.pid, config)
	return err
}

// question waits for the user.
type question struct {
	text   string
	answer chan bool
}

// ask may be called from any goroutine.
func (s *supervision) ask(ctx context.Context, text string) bool {
	q := question{text, make(chan bool, 1)}
	for questions := s.questions; ; questions = nil {
		select {
		case questions <- q:
		case yes := <-q.answer:
			return yes
		case <-ctx.Done():
			return false
		}
	}
}

// Package serve is the server of `box serve`: it listens, lets in only those who belong, and hands each request to one of two APIs.
package serve

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"

	"box/cmd/internal/serve/e2b"
	"box/cmd/internal/serve/fusion"
	"box/cmd/internal/serve/web"
	"box/policy"
)

// Options say what a Server offers, and to whom.
type Options struct {
	Listen string
	// Domain is one more name that the server goes by. Sandboxes' ports are names below it, or else below localhost.
	Domain string
	Key    string
	// Any address but a loopback one needs the two files, or PlainHTTP.
	CertFile, KeyFile string
	PlainHTTP         bool
	// Policy is the most that any request gets.
	Policy *policy.Policy
	// Templates maps a name to a box.
	Templates              map[string]string
	Jobs, Queue, Sandboxes int
}

// Server listens from Open until Serve returns.
type Server struct {
	Options
	listener  net.Listener
	address   netip.AddrPort
	sandboxes *e2b.API
	runner    *fusion.API
}

// Open listens, and takes over the sandboxes that an earlier server at this address left.
func Open(ctx context.Context, options Options) (*Server, error) {
	s := &Server{Options: options}
	if err := s.listen(); err != nil {
		return nil, err
	}
	ceiling, err := s.ceiling()
	if err == nil {
		s.runner, err = fusion.Open(ctx, ceiling, s.Jobs, s.Queue)
	}
	if err == nil {
		domain := fmt.Sprint(cmp.Or(s.Domain, "localhost"), ":", s.address.Port())
		s.sandboxes, err = e2b.Open(ctx, e2b.Options{Address: s.address.String(), Domain: domain, Ceiling: ceiling, Templates: s.Templates, Most: s.Sandboxes})
	}
	if err != nil {
		s.runner.Close()
		return nil, errors.Join(err, s.listener.Close())
	}
	return s, nil
}

func (s *Server) listen() error {
	wanted, err := net.ResolveTCPAddr("tcp", s.Listen)
	if err != nil {
		return fmt.Errorf("--listen: %w; the form is ADDRESS:PORT", err)
	}
	var secure *tls.Config
	if s.CertFile != "" || s.KeyFile != "" {
		pair, err := tls.LoadX509KeyPair(s.CertFile, s.KeyFile)
		if err != nil {
			return fmt.Errorf("--tls-cert and --tls-key: %w", err)
		}
		secure = &tls.Config{Certificates: []tls.Certificate{pair}, MinVersion: tls.VersionTLS12, NextProtos: []string{"h2", "http/1.1"}}
	} else if !wanted.IP.IsLoopback() && !s.PlainHTTP { // guard: another address needs TLS
		return fmt.Errorf("%s is not a loopback address, so the key would cross the network in the clear; give --tls-cert and --tls-key, or --plain-http", s.Listen)
	}
	listener, err := net.ListenTCP("tcp", wanted)
	if err != nil {
		return fmt.Errorf("%w; choose another address with --listen", err)
	}
	s.address = listener.Addr().(*net.TCPAddr).AddrPort()
	s.address = netip.AddrPortFrom(s.address.Addr().Unmap(), s.address.Port())
	if s.listener = bounded(listener); secure != nil {
		s.listener = tls.NewListener(s.listener, secure)
	}
	return nil
}

// ceiling returns the policy of every jail. All that a sandbox serves is reached through this server, so denying its port keeps them apart too.
func (s *Server) ceiling() (*policy.Policy, error) {
	p := s.Policy.Clone()
	if len(p.Network.Publish) > 0 {
		return nil, errors.New("sandboxes cannot share a published port; leave network.publish out, and use getHost")
	}
	p.Network.Ask, p.Filesystem.Changes, p.Filesystem.NoWorkspace = false, policy.Hold, p.Filesystem.ImageWorkspace == ""
	port := s.address.Port()
	own := []string{fmt.Sprint("localhost:", port), fmt.Sprint("0.0.0.0/0:", port), fmt.Sprint("[::/0]:", port)}
	if err := p.Set("network.deny", own, "", "box serve"); err != nil { // guard: no sandbox reaches the server
		return nil, err
	}
	return p, p.Validate()
}

// URL is what clients on this machine are given.
func (s *Server) URL() string {
	scheme, host := "http://", s.address.String()
	if s.CertFile != "" {
		scheme = "https://"
	}
	if s.Domain != "" || s.address.Addr().IsUnspecified() {
		host = fmt.Sprint(cmp.Or(s.Domain, "localhost"), ":", s.address.Port())
	}
	return scheme + host
}

// Serve answers until ctx ends. The commands that are running then end, and the sandboxes stay.
func (s *Server) Serve(ctx context.Context) error {
	defer s.runner.Close()
	defer s.sandboxes.Close()
	return serveUntil(ctx, s.listener, web.Handler(s.route))
}

// Package gateway is the process that is a jail's only way out. The jail has no route: the gateway
// answers its DNS with stand-in addresses, takes the connections that the supervisor accepts
// on those, and dials the real ones. It has the host's network, and no files or capabilities.
package gateway

import (
	"context"
	"crypto/x509"
	"net"
	"net/netip"
	"os"
	"os/signal"
	"sync"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/jail/helper"
	"box/sandbox/internal/net/dns"
	"box/sandbox/internal/net/http"
	"box/sandbox/internal/net/rules"
	"box/sandbox/internal/net/secrets"
	"box/sandbox/internal/net/tcp"
	"box/sandbox/internal/wire"
)

type gateway struct {
	tcp.Server
	inspector  *http.Server
	resolver   dns.Resolver
	supervisor supervisor
	cancel     context.CancelFunc
}

// Main is the life of a gateway process. It returns when the supervisor hangs up.
func Main() {
	// At the end of a login session, the command still has its time to clean up.
	signal.Ignore(unix.SIGTERM, unix.SIGINT, unix.SIGHUP)
	peer := helper.Gateway.Connect()
	helper.Must(helper.Gateway.Confine(helper.Grants{})) // guard: the gateway is confined
	g := sync.OnceValue(func() *gateway { return configure(peer) })
	Resolve.Answer(peer, func(query []byte) []byte { return g().resolver.Reply(query) })
	Judge.Answer(peer, func(to netip.AddrPort) tcp.Verdict { return g().Judge(to) })
	Take.Handle(peer, func(route Route, files []*os.File) bool { return g().take(route, files) })
	Reconfigure.Do(peer, func(config *Config) { g().adopt(config) })
	Flush.Do(peer, func(wire.None) {
		tcp.AwaitSplices()
		g().supervisor.flush()
	})
	Close.Do(peer, func(hurry bool) {
		g().Drain(hurry, g().cancel)
		g().supervisor.flush()
	})
	peer.Serve()
}

func configure(peer *wire.Peer) *gateway {
	config := Configure.Try(peer, false)
	if config == nil {
		helper.Must(wire.ErrGone)
	}
	g := &gateway{supervisor: supervisor{peer: peer, asks: config.Network.Ask}}
	g.Context, g.cancel = context.WithCancel(context.Background())
	g.Supervisor, g.Proxies, g.TargetAt = &g.supervisor, config.Host.Proxies, g.resolver.TargetAt
	g.Roots = sync.OnceValue(func() *x509.CertPool { return secrets.Roots(config.Host.Authorities) })
	g.inspector = http.NewServer(&g.Server, config.Authority)
	g.Inspector = g.inspector
	g.resolver.Check, g.resolver.Deny = g.CheckName, g.Deny
	g.adopt(config)
	return g
}

func (g *gateway) adopt(config *Config) {
	allowed, err := rules.New(config.Network)
	helper.Must(err)
	g.SetRules(allowed)
	g.inspector.SetSecrets(config.Host.Secrets)
}

// take reports false if the supervisor is to reset the connection.
func (g *gateway) take(route Route, files []*os.File) bool {
	defer wire.CloseAll(files)
	var ends []*net.TCPConn
	for _, file := range files {
		if conn, err := net.FileConn(file); err == nil {
			ends = append(ends, conn.(*net.TCPConn))
		}
	}
	switch {
	case route == Outbound && len(ends) == 1:
		g.Serve(ends[0])
	case route != Outbound && len(ends) == 2:
		g.Join(ends[0], ends[1], route == Published)
	default:
		g.Warn("a connection was reset, because the gateway has too many open files")
		for _, end := range ends {
			_ = end.Close()
		}
		return false
	}
	return true
}

package gateway

import (
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"os"
	"time"

	"box/sandbox/internal/net/rules"
)

const (
	// greetingTime and maxGreeting bound a TLS hello, or a request's headers.
	greetingTime = 10 * time.Second
	maxGreeting  = 64 << 10
	// sniffTime is how long a secret's host waits, on another port than 443, to see whether it is TLS.
	sniffTime    = time.Second
	tlsHandshake = 0x16
)

// errLeft is a client that closed before it said anything.
var errLeft = errors.New("the client left")

// serve takes one connection from the command to its end.
func (g *Gateway) serve(v *visit) {
	c := &client{visit: v, target: g.targetOf(v.destination())}
	c.named = c.target
	err := g.permit(c.target) // guard: each connection is judged
	if err == nil {
		err = g.greet(c)
	}
	if err == nil && g.inspects(c) {
		err = g.web().serve(c)
	} else if err == nil {
		err = g.passThrough(c)
	}
	if err != nil {
		g.refuse(v, err)
	}
}

// client is a visit whose first bytes may have been read.
type client struct {
	*visit
	// target is what box dials. named is what the client calls it, which differs
	// only if it dialled an address.
	target, named rules.Target
	isTLS         bool
	greeting      bytes.Buffer
}

// Read gives the greeting again first.
func (c *client) Read(into []byte) (int, error) {
	if c.greeting.Len() > 0 {
		return c.greeting.Read(into)
	}
	return c.visit.Read(into)
}

func (g *Gateway) hasSecrets(target rules.Target) bool {
	return len(g.Host.Secrets) > 0 && len(g.web().secretsFor(target)) > 0
}

func (g *Gateway) inspects(c *client) bool {
	return c.target.Port == 80 || g.rules.Load().Restricts(c.named) || g.rules.Load().Restricts(c.target) || c.isTLS && g.hasSecrets(c.named)
}

// greet reads the TLS hello where there must or may be one, and follows its name.
func (g *Gateway) greet(c *client) error {
	required := c.target.Port == 443 || g.rules.Load().Restricts(c.target)
	if c.target.Port == 80 || !required && !g.hasSecrets(c.target) {
		return nil
	}
	patience := sniffTime
	if required {
		patience = greetingTime
	}
	_ = c.SetReadDeadline(time.Now().Add(patience))
	defer c.SetReadDeadline(time.Time{}) //nolint:errcheck // the next read fails too
	_, err := io.CopyN(&c.greeting, c.visit, 1)
	if err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
		return errLeft
	}
	var name string
	if c.isTLS = err == nil && c.greeting.Bytes()[0] == tlsHandshake; c.isTLS {
		_ = c.SetReadDeadline(time.Now().Add(greetingTime))
		rest := io.TeeReader(io.LimitReader(c.visit, maxGreeting), &c.greeting)
		if name, c.isTLS = serverName(io.MultiReader(bytes.NewReader([]byte{tlsHandshake}), rest)); !c.isTLS && required {
			return &rules.Refusal{Target: c.target.HostPort() + " with a malformed TLS hello"}
		}
	}
	if name == "" && c.target.Port == 443 && c.target.Name != "" && c.target.Name != rules.Localhost { // guard: TLS without a name
		// The server may be shared, and would choose the site by what box cannot see.
		return &rules.Refusal{Target: c.target.HostPort() + " without a TLS server name"}
	}
	if name == "" { // guard: the TLS server name
		return nil
	}
	c.target, c.named, err = g.follow(c.target, name)
	return err
}

// follow judges the name that a client gave on a connection. That name is then
// the one to dial, unless the client chose an address.
func (g *Gateway) follow(dialled rules.Target, untrusted string) (target, named rules.Target, err error) {
	named, ok := rules.ParseHost(untrusted, dialled.Port)
	switch {
	case !ok:
		return dialled, named, malformed(untrusted)
	case named == dialled || dialled.Name == rules.Localhost && named.Address.IsLoopback():
		return dialled, dialled, nil
	case dialled.Name == "":
		return dialled, named, g.permit(named)
	}
	return named, named, g.permit(named)
}

// serverName lets crypto/tls read a hello, and stops it before it answers.
func serverName(hello io.Reader) (name string, ok bool) {
	_ = tls.Server(listenOnly{Reader: hello}, &tls.Config{GetConfigForClient: func(info *tls.ClientHelloInfo) (*tls.Config, error) {
		name, ok = info.ServerName, true
		return nil, io.EOF
	}}).Handshake()
	return name, ok
}

type listenOnly struct {
	net.Conn
	Reader io.Reader
}

func (l listenOnly) Read(into []byte) (int, error) { return l.Reader.Read(into) }
func (listenOnly) Write([]byte) (int, error)       { return 0, io.ErrClosedPipe }

func (g *Gateway) passThrough(c *client) error {
	server, err := g.dial(c.ctx, c.target, true)
	if err != nil {
		return err
	}
	defer server.Close() //nolint:errcheck // the relay has dealt with its failures
	if _, err := c.greeting.WriteTo(server); err == nil {
		c.greeting = bytes.Buffer{}
		g.relay(c.visit, c.TCPConn, server)
	}
	return nil
}

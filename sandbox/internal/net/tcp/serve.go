package tcp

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
	// GreetingTime bounds the wait for a TLS hello, or for a request's headers.
	GreetingTime = 10 * time.Second
	// MaxGreeting bounds their size.
	MaxGreeting = 64 << 10
	// sniffTime is how long to wait for a TLS hello on a connection to a secret's host, on another port than 443.
	sniffTime    = time.Second
	tlsHandshake = 0x16
)

// errLeft is a client that closed before it said anything.
var errLeft = errors.New("the client left")

// serve takes one connection from the command to its end.
func (s *Server) serve(conn *Conn) {
	c := &Client{Conn: conn, Target: s.targetOf(conn.destination())}
	c.Named = c.Target
	err := s.permit(c.Target) // guard: each connection is judged
	if err == nil {
		err = s.greet(c)
	}
	if err == nil && s.inspects(c) {
		err = s.Inspector.Serve(c)
	} else if err == nil {
		err = s.passThrough(c)
	}
	if err != nil {
		s.refuse(conn, err)
	}
}

// Client is a connection whose first bytes may have been read.
type Client struct {
	*Conn
	// Target is what box dials. Named is what the client calls it, which differs
	// only if it dialled an address.
	Target, Named rules.Target
	IsTLS         bool
	greeting      bytes.Buffer
}

// Read gives the greeting again first.
func (c *Client) Read(into []byte) (int, error) {
	if c.greeting.Len() > 0 {
		return c.greeting.Read(into)
	}
	return c.Conn.Read(into)
}

func (s *Server) inspects(c *Client) bool {
	return c.Target.Port == 80 || s.Rules.Load().Restricts(c.Named) || s.Rules.Load().Restricts(c.Target) || c.IsTLS && s.Inspector.HasSecrets(c.Named)
}

// greet reads the TLS hello where there must or may be one, and judges its server name.
func (s *Server) greet(c *Client) error {
	required := c.Target.Port == 443 || s.Rules.Load().Restricts(c.Target)
	if c.Target.Port == 80 || !required && !s.Inspector.HasSecrets(c.Target) {
		return nil
	}
	patience := sniffTime
	if required {
		patience = GreetingTime
	}
	_ = c.SetReadDeadline(time.Now().Add(patience))
	defer c.SetReadDeadline(time.Time{}) //nolint:errcheck // the next read fails too
	_, err := io.CopyN(&c.greeting, c.Conn, 1)
	if err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
		return errLeft
	}
	var name string
	if c.IsTLS = err == nil && c.greeting.Bytes()[0] == tlsHandshake; c.IsTLS {
		_ = c.SetReadDeadline(time.Now().Add(GreetingTime))
		rest := io.TeeReader(io.LimitReader(c.Conn, MaxGreeting), &c.greeting)
		if name, c.IsTLS = serverName(io.MultiReader(bytes.NewReader([]byte{tlsHandshake}), rest)); !c.IsTLS && required {
			return &rules.Refusal{Target: c.Target.HostPort() + " with a malformed TLS hello"}
		}
	}
	if name == "" && c.Target.Port == 443 && c.Target.Name != "" && c.Target.Name != rules.Localhost { // guard: TLS without a name
		// The server may be shared, and would choose the site by what box cannot see.
		refusal := &rules.Refusal{Target: c.Target.HostPort() + " without a TLS server name"}
		if c.speaksSSH() {
			if refusal.Hint = "--allow-net " + c.Target.HostPort(); s.Rules.Load().NamesPort(c.Target) {
				return nil
			}
		}
		return refusal
	}
	if name == "" { // guard: the TLS server name
		return nil
	}
	c.Target, c.Named, err = s.Follow(c.Target, name)
	return err
}

// speaksSSH reports whether the client begins as SSH does, which no web server takes for a request. Port 443 is its usual way through a firewall.
func (c *Client) speaksSSH() bool {
	const banner = "SSH-2.0-"
	_, _ = io.CopyN(&c.greeting, c.Conn, int64(max(len(banner)-c.greeting.Len(), 0))) // less is no banner
	return bytes.HasPrefix(c.greeting.Bytes(), []byte(banner))
}

// Follow judges the name that a client gave on a connection. That name is then
// the one to dial, unless the client chose an address.
func (s *Server) Follow(dialled rules.Target, untrusted string) (target, named rules.Target, err error) {
	named, ok := rules.ParseHost(untrusted, dialled.Port)
	switch {
	case !ok:
		return dialled, named, rules.Malformed(untrusted)
	case named == dialled || dialled.Name == rules.Localhost && named.Address.IsLoopback():
		return dialled, dialled, nil
	case dialled.Name == "":
		return dialled, named, s.permit(named)
	}
	return named, named, s.permit(named)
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

func (s *Server) passThrough(c *Client) error {
	server, err := s.Dial(c.Context, c.Target, true)
	if err != nil {
		return err
	}
	defer server.Close() //nolint:errcheck // the relay has dealt with its failures
	if _, err := c.greeting.WriteTo(server); err == nil {
		c.greeting = bytes.Buffer{}
		s.relay(c.Conn, c.TCPConn, server)
	}
	return nil
}

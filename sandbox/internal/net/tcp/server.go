// Package tcp is the gateway's core: it judges each connection from the jail, reads its TLS
// server name, dials the real server and relays the bytes.
//
// The wall is that each accepted connection is judged here. Seeing the command's
// connect calls only tells box where to listen and what to record.
package tcp

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"box/sandbox/internal/net/rules"
	"box/sandbox/internal/wire"
)

const (
	// MaxConnections is how many a jail may have at once.
	MaxConnections = 2048
	// FlushTime is how long a connection has to be made once the command has ended.
	FlushTime = time.Second
	// UploadTime is how long it then has to send the rest.
	UploadTime = 30 * time.Second
)

// Supervisor keeps the receipt's records, and knows what the gateway cannot see.
type Supervisor interface {
	// Deny lists a refusal. counts is false for the IPv6 twin of an IPv4 attempt, so that the pair counts once.
	Deny(refusal *rules.Refusal, counts bool)
	Warn(warning string)
	// HasRoomFor refuses a destination that a receipt could not list. Reached does the same, and else records a connection.
	HasRoomFor(rules.Target) error
	Reached(rules.Target) (Meter, error)
	// OnlyHostServes reports whether the host has a server on a port, and the jail has none.
	OnlyHostServes(port uint16) bool
	// Ask puts a destination to the user. CanAsk reports whether the policy says so, and there is a user now.
	Ask(target string) bool
	CanAsk() bool
}

// Inspector takes over the connections in which box must see each request.
type Inspector interface {
	HasSecrets(rules.Target) bool
	Serve(*Client) error
}

// Server serves one jail's connections, until its Context ends.
type Server struct {
	Supervisor
	Inspector Inspector
	Context   context.Context
	Rules     atomic.Pointer[rules.Rules]
	Proxies   Proxies
	Roots     func() *x509.CertPool
	// TargetAt returns what the command means by an address in its jail.
	TargetAt func(netip.AddrPort) rules.Target

	answers     answers
	connections atomic.Int64
	// sending counts the connections that may still hold bytes from the command.
	// relaying counts those of them that are passing bytes on.
	sending, relaying atomic.Int64
	halfClosed        halfClosed
}

// Drain waits until what the command sent has left, calls cancel, and waits for the connections to end.
func (s *Server) Drain(hurry bool, cancel func()) {
	Await(FlushTime, func() bool { return s.sending.Load() == 0 })
	if !hurry {
		Await(UploadTime, func() bool { return s.relaying.Load() == 0 })
	}
	if s.relaying.Load() > 0 {
		s.Warn("a server had not taken all that the command sent, and its connection was reset")
	}
	cancel()
	Await(FlushTime, func() bool { return s.connections.Load() == 0 })
}

// Await returns when a test holds, or after a time.
func Await(patience time.Duration, done func() bool) {
	for began := time.Now(); !done() && time.Since(began) < patience; {
		time.Sleep(200*time.Microsecond + time.Since(began)/16)
	}
}

// Serve judges and serves a connection from the command, in the background.
func (s *Server) Serve(conn *net.TCPConn) { s.take(conn, s.serve) }

// Join relays between a jail and the host's or a peer's end, which no rule governs.
func (s *Server) Join(accepted, dialled *net.TCPConn, isInbound bool) {
	command, server := accepted, dialled
	if isInbound {
		command, server = dialled, accepted
	}
	s.take(accepted, func(c *Conn) { s.relay(c, command, &Upstream{Conn: server, Count: func(_, _ int64) {}}) }, dialled)
}

// take serves a connection in the background, within MaxConnections. It closes the others with it.
func (s *Server) take(conn *net.TCPConn, serve func(*Conn), others ...*net.TCPConn) {
	s.sending.Add(1)
	c := &Conn{TCPConn: conn, sent: sync.OnceFunc(func() { s.sending.Add(-1) })}
	c.Context, c.end = context.WithCancel(s.Context)
	go func() {
		defer s.connections.Add(-1)
		defer s.halfClosed.remove(c)
		defer c.sent()
		defer c.end()
		for _, end := range append(others, conn) {
			defer wire.CloseWith(c.Context, end)()
		}
		if s.connections.Add(1) > MaxConnections && !s.Evict() {
			s.refuse(c, &rules.Refusal{Target: fmt.Sprintf("a connection beyond %d at once", MaxConnections)})
			return
		}
		serve(c)
	}()
}

// Conn is one accepted connection.
type Conn struct {
	*net.TCPConn
	// sent is called once all that the command wrote to it has been passed on.
	sent    func()
	Context context.Context
	end     context.CancelFunc
}

func (c *Conn) destination() netip.AddrPort {
	address := c.LocalAddr().(*net.TCPAddr).AddrPort()
	return netip.AddrPortFrom(address.Addr().Unmap(), address.Port())
}

// refuse records why a connection ends, and resets it.
func (s *Server) refuse(c *Conn, cause error) {
	s.Note(cause)
	_ = c.SetLinger(0)
}

// Note records a refusal as a denial, and any other failure as a warning.
func (s *Server) Note(cause error) {
	if refusal := (*rules.Refusal)(nil); errors.As(cause, &refusal) {
		s.Deny(refusal, true)
	} else if s.Context.Err() == nil && !errors.Is(cause, errLeft) {
		s.Warn(cause.Error())
	}
}

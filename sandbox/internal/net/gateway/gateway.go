// Package gateway is the process that is a jail's only way out. The jail has no route: the gateway
// answers its DNS with stand-in addresses, takes the connections that the supervisor accepts
// on those, and dials the real ones. It has the host's network, and no files or capabilities.
//
// The wall is that each accepted connection is judged here. Seeing the command's
// connect calls only tells box where to listen and what to record.
package gateway

import (
	"context"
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

// Gateway serves one jail.
type Gateway struct {
	Config
	ctx    context.Context
	cancel context.CancelFunc

	rules   atomic.Pointer[rules.Rules]
	names   nameTable
	answers answers
	records records
	web     func() *web

	connections atomic.Int64
	// sending counts the connections that may still hold bytes from the command.
	// relaying counts those of them that are passing bytes on.
	sending, relaying atomic.Int64
	halfClosed        halfClosed
}

func newGateway(config *Config, supervisor *wire.Peer) (*Gateway, error) {
	if config == nil {
		return nil, errors.New("the supervisor did not start the gateway")
	}
	g := &Gateway{Config: *config, records: records{supervisor: supervisor}}
	g.ctx, g.cancel = context.WithCancel(context.Background())
	g.web = sync.OnceValue(g.newWeb)
	allowed, err := rules.New(config.Network)
	g.rules.Store(allowed)
	return g, err
}

func (g *Gateway) close(hurry bool) {
	Await(FlushTime, func() bool { return g.sending.Load() == 0 })
	if !hurry {
		Await(UploadTime, func() bool { return g.relaying.Load() == 0 })
	}
	if g.relaying.Load() > 0 {
		g.records.warn("a server had not taken all that the command sent, and its connection was reset")
	}
	g.cancel()
	Await(FlushTime, func() bool { return g.connections.Load() == 0 })
	g.records.flush()
}

// Await returns when a test holds, or after a time.
func Await(patience time.Duration, done func() bool) {
	for began := time.Now(); !done() && time.Since(began) < patience; {
		time.Sleep(200*time.Microsecond + time.Since(began)/16)
	}
}

// visit serves a connection in the background. Any other end is closed with it.
func (g *Gateway) visit(conn *net.TCPConn, serve func(*visit), others ...*net.TCPConn) {
	g.sending.Add(1)
	v := &visit{TCPConn: conn, sent: sync.OnceFunc(func() { g.sending.Add(-1) })}
	v.ctx, v.end = context.WithCancel(g.ctx)
	go func() {
		defer g.connections.Add(-1)
		defer g.halfClosed.remove(v)
		defer v.sent()
		defer v.end()
		for _, end := range append(others, conn) {
			defer wire.CloseWith(v.ctx, end)()
		}
		if g.connections.Add(1) > MaxConnections && !g.halfClosed.evict() {
			g.refuse(v, &rules.Refusal{Target: fmt.Sprintf("a connection beyond %d at once", MaxConnections)})
			return
		}
		serve(v)
	}()
}

// visit is one accepted connection.
type visit struct {
	*net.TCPConn
	// sent says that it holds nothing more from the command.
	sent func()
	ctx  context.Context
	end  context.CancelFunc
}

func (v *visit) destination() netip.AddrPort {
	address := v.LocalAddr().(*net.TCPAddr).AddrPort()
	return netip.AddrPortFrom(address.Addr().Unmap(), address.Port())
}

// refuse records why a connection ends, and resets it.
func (g *Gateway) refuse(v *visit, cause error) {
	g.note(cause)
	_ = v.SetLinger(0)
}

// note records a refusal as a denial, and any other failure as a warning.
func (g *Gateway) note(cause error) {
	if refusal := (*rules.Refusal)(nil); errors.As(cause, &refusal) {
		g.records.deny(refusal)
	} else if g.ctx.Err() == nil && !errors.Is(cause, errLeft) {
		g.records.warn(cause.Error())
	}
}

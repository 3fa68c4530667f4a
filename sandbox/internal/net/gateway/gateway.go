// Package gateway is a jail's only way out. The jail has no route: the gateway
// answers its DNS with stand-in addresses, listens on those from inside the
// jail's network namespace, and dials the real ones from the host's.
//
// The wall is that each accepted connection is judged here. Seeing the command's
// connect calls only tells the gateway where to listen and what to record.
package gateway

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"box/policy"
	"box/sandbox/internal/net/rules"
	"box/sandbox/internal/net/secrets"
)

const (
	maxConnections = 2048
	// When the command has ended, a connection has flushTime to be made, and uploadTime to send the rest.
	flushTime, uploadTime = time.Second, 30 * time.Second
)

// Host is what a gateway needs from the caller's environment.
type Host struct {
	Secrets secrets.Secrets
	Proxies Proxies
	// Authorities holds the caller's own, in PEM.
	Authorities []byte
}

// Config describes a gateway.
type Config struct {
	Network policy.Network
	Host    Host
	// Authority is needed if the policy has secrets or HTTP rules.
	Authority *secrets.Authority
	// Session is the folder of the jail's peers, or nil.
	Session *os.File
	// Ask puts a destination to the user, and waits. CanAsk reports whether there is one now.
	CanAsk func() bool
	Ask    func(ctx context.Context, target string) bool
}

// Gateway serves one network namespace.
type Gateway struct {
	Config
	ctx    context.Context
	cancel context.CancelFunc

	inside    *namespace
	rules     atomic.Pointer[rules.Rules]
	names     nameTable
	listeners listeners
	loopback  loopbackServers
	answers   answers
	records   records
	web       func() *web

	// peerSocket is where the same agent's other jails connect, and ownSocket its name.
	peerSocket *net.UnixListener
	ownSocket  string

	connections atomic.Int64
	// sending counts the connections that may still hold bytes from the command.
	// relaying counts those of them that are passing bytes on.
	sending, relaying atomic.Int64
	halfClosed        halfClosed
	// lowestPort is the lowest that the command can bind.
	lowestPort uint16
}

// Open starts a gateway in the network namespace of a process.
func Open(pid int, config Config) (*Gateway, error) {
	g := &Gateway{Config: config, loopback: loopbackServers{pid: pid}, lowestPort: 1024}
	g.ctx, g.cancel = context.WithCancel(context.Background())
	g.web = sync.OnceValue(g.newWeb)
	allowed, err := rules.New(config.Network)
	if err != nil {
		return nil, err
	}
	g.rules.Store(allowed)
	if g.inside, err = openNamespace(pid); err != nil {
		return nil, fmt.Errorf("open the jail's network: %w", err)
	}
	if err = g.inside.do(g.startResolver); err != nil { // guard: the network namespace (3)
		err = fmt.Errorf("start the jail's resolver: %w", err)
	} else {
		err = errors.Join(g.publish(), g.listenForPeers())
	}
	if err != nil {
		g.Close(true)
		return nil, err
	}
	return g, nil
}

// Flush waits until the bytes that are being spliced have been counted.
func (g *Gateway) Flush() { await(2*burstTime, func() bool { return len(splicing) == 0 }) }

// Close ends every connection, once what the command sent has left. Call it
// when the jail's processes are gone. In a hurry, it waits only a moment.
func (g *Gateway) Close(hurry bool) {
	if g.peerSocket != nil {
		_ = g.peerSocket.Close()
	}
	await(flushTime, func() bool { return g.sending.Load() == 0 && !g.listeners.haveWaiting() })
	if !hurry {
		await(uploadTime, func() bool { return g.relaying.Load() == 0 })
	}
	if g.relaying.Load() > 0 {
		g.records.warn("a server had not taken all that the command sent, and its connection was reset")
	}
	g.cancel()
	await(flushTime, func() bool { return g.connections.Load() == 0 })
	g.inside.close()
}

func await(patience time.Duration, done func() bool) {
	for began := time.Now(); !done() && time.Since(began) < patience; {
		time.Sleep(200*time.Microsecond + time.Since(began)/16)
	}
}

// closeAtEnd closes something with the gateway, unless the result is called first.
func (g *Gateway) closeAtEnd(c interface{ Close() error }) (closeNow func()) {
	return closeWith(g.ctx, c)
}

func closeWith(ctx context.Context, c interface{ Close() error }) (closeNow func()) {
	stop := context.AfterFunc(ctx, func() { _ = c.Close() })
	return func() {
		stop()
		_ = c.Close()
	}
}

// accept serves a listener until it is closed.
func (g *Gateway) accept(listener *net.TCPListener, serve func(*visit), accepted func()) {
	for {
		conn, err := listener.AcceptTCP()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			time.Sleep(10 * time.Millisecond) // out of descriptors, until some connection ends
			continue
		}
		g.sending.Add(1)
		v := &visit{TCPConn: conn, sent: sync.OnceFunc(func() { g.sending.Add(-1) })}
		v.ctx, v.end = context.WithCancel(g.ctx)
		accepted()
		go func() {
			defer g.connections.Add(-1)
			defer g.halfClosed.remove(v)
			defer v.sent()
			defer v.end()
			defer closeWith(v.ctx, conn)()
			if g.connections.Add(1) > maxConnections && !g.halfClosed.evict() {
				g.refuse(v, &rules.Refusal{Target: fmt.Sprintf("a connection beyond %d at once", maxConnections)})
				return
			}
			serve(v)
		}()
	}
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

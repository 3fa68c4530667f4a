package netns

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"box/policy"
	"box/sandbox/internal/net/dns"
	"box/sandbox/internal/net/gateway"
	"box/sandbox/internal/net/rules"
	"box/sandbox/internal/net/tcp"
	"box/sandbox/internal/wire"
)

const (
	// listenerTimeout is how long a listener waits for a connection that was announced.
	listenerTimeout = 5 * time.Second
	// maxRoutes bounds the addresses, outside the stand-ins, that the command can dial.
	maxRoutes = 10_000
)

// listeners take the command's connections, inside the jail. While one is open, the command cannot
// bind its port on 0.0.0.0, so each opens at a connect call and closes once that connection has come.
type listeners struct {
	mu     sync.Mutex
	open   map[netip.AddrPort]*listener
	routed map[netip.Addr]bool
}

type listener struct {
	*net.TCPListener
	due   int
	timer *time.Timer
}

// expect makes sure that something listens at an address that the command is about to dial.
func (n *Network) expect(address netip.AddrPort) error {
	all := &n.listeners
	all.mu.Lock()
	defer all.mu.Unlock()
	if d := all.open[address]; d != nil {
		d.due++
		d.timer.Reset(listenerTimeout)
		return nil
	}
	if all.open == nil {
		all.open, all.routed = map[netip.AddrPort]*listener{}, map[netip.Addr]bool{}
	}
	if len(all.open) >= tcp.MaxConnections {
		return fmt.Errorf("more than %d connections are being made at once", tcp.MaxConnections)
	}
	d := &listener{due: 1}
	err := n.inside.do(func() (err error) {
		if err = all.route(address.Addr()); err == nil {
			d.TCPListener, err = n.listen(address)
		}
		return err
	})
	if err != nil {
		return err
	}
	closeNow := n.closeAtEnd(d)
	arrived := func(count int) {
		all.mu.Lock()
		defer all.mu.Unlock()
		// A listener on a port that the command cannot bind anyway stays until its timeout.
		if d.due -= min(count, d.due); all.open[address] == d && d.due == 0 && (count > 1 || address.Port() >= n.lowestPort) {
			delete(all.open, address)
			d.timer.Stop()
			closeNow()
		}
	}
	all.open[address], d.timer = d, time.AfterFunc(listenerTimeout, func() { arrived(math.MaxInt) })
	go n.accept(d.TCPListener, n.outbound, func() { arrived(1) })
	return nil
}

// route makes an address local to the jail. It must run in the jail's namespace.
func (all *listeners) route(address netip.Addr) error {
	if address.IsLoopback() || dns.StandIns.Contains(address) || all.routed[address] {
		return nil
	}
	if len(all.routed) >= maxRoutes {
		return fmt.Errorf("the command has dialled more than %d addresses", maxRoutes)
	}
	all.routed[address] = true
	return makeLocal(netip.PrefixFrom(address, address.BitLen()))
}

func (all *listeners) isRouted(address netip.Addr) bool {
	all.mu.Lock()
	defer all.mu.Unlock()
	return all.routed[address]
}

func (all *listeners) haveOn(port uint16) bool {
	all.mu.Lock()
	defer all.mu.Unlock()
	return slices.ContainsFunc(slices.Collect(maps.Keys(all.open)), func(at netip.AddrPort) bool { return at.Addr().IsLoopback() && at.Port() == port })
}

// haveWaiting reports whether a connection has arrived and is not yet accepted.
func (all *listeners) haveWaiting() (waiting bool) {
	all.mu.Lock()
	defer all.mu.Unlock()
	for _, d := range all.open {
		wire.Control(d, func(fd int) {
			ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
			waiting = waiting || ready > 0
		})
	}
	return waiting
}

// listen must run in the jail's namespace. If the command's own server has the port, it tries again with
// TCP_REPAIR, which lets a socket share any port. On loopback it does not, so that server gets the connection.
func (n *Network) listen(address netip.AddrPort) (*net.TCPListener, error) {
	var listener net.Listener
	var err error
	for _, repair := range []int{unix.TCP_REPAIR_OFF, unix.TCP_REPAIR_ON} {
		config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) error {
			return raw.Control(func(fd uintptr) {
				_ = unix.SetsockoptInt(int(fd), unix.SOL_IP, unix.IP_FREEBIND, 1)
				// The host's default may pace packets, which on loopback only costs time.
				_ = unix.SetsockoptString(int(fd), unix.SOL_TCP, unix.TCP_CONGESTION, "reno")
				if repair == unix.TCP_REPAIR_ON {
					_ = unix.SetsockoptInt(int(fd), unix.SOL_TCP, unix.TCP_REPAIR, repair)
				}
			})
		}}
		config.SetMultipathTCP(false)
		if listener, err = config.Listen(n.ctx, "tcp", address.String()); err == nil {
			return listener.(*net.TCPListener), nil
		}
		if !errors.Is(err, unix.EADDRINUSE) || address.Addr().IsLoopback() {
			break
		}
	}
	return nil, err
}

// endRepair turns TCP_REPAIR off on a connection that inherited it from its listener.
func endRepair(conn *net.TCPConn) {
	wire.Control(conn, func(fd int) {
		if on, _ := unix.GetsockoptInt(fd, unix.SOL_TCP, unix.TCP_REPAIR); on != 0 {
			_ = unix.SetsockoptInt(fd, unix.SOL_TCP, unix.TCP_REPAIR, unix.TCP_REPAIR_OFF_NO_WP)
			_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1)
		}
	})
}

// outbound routes a connection from the command.
func (n *Network) outbound(conn *net.TCPConn) (gateway.Route, *os.File) {
	endRepair(conn)
	if to := conn.LocalAddr().(*net.TCPAddr); to.IP.IsLoopback() {
		if server, found := n.askPeers(peerQuery{Port: uint16(to.Port), Connect: true}); found {
			return gateway.ToPeer, server
		}
	}
	return gateway.Outbound, nil
}

// ListenThroughout serves a jail whose connect calls box cannot see. It takes
// every allowed port, on all addresses, for as long as the jail lasts.
func (n *Network) ListenThroughout(network policy.Network) error {
	allowed, err := rules.New(network)
	if err != nil {
		return err
	}
	if n.throughout == nil {
		n.throughout = map[uint16]bool{}
	}
	return n.inside.do(func() error {
		for _, rule := range allowed.Allowed() {
			if rule.Addresses.IsValid() && !rule.Addresses.Addr().IsLoopback() {
				if err := makeLocal(rule.Addresses); err != nil {
					return fmt.Errorf("route %s: %w", rule.Addresses, err)
				}
			}
			if n.throughout[rule.Port] {
				continue
			}
			listener, err := n.listen(netip.AddrPortFrom(netip.IPv4Unspecified(), rule.Port))
			if err != nil {
				return err
			}
			n.throughout[rule.Port] = true
			n.closeAtEnd(listener)
			go n.accept(listener, n.outbound, func() {})
		}
		return nil
	})
}

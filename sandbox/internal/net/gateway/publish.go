package gateway

import (
	"fmt"
	"net"
	"os"
	"slices"
)

// publish listens on the host's loopback, and leads each connection into the jail.
func (g *Gateway) publish() error {
	for _, ports := range slices.Compact(slices.Sorted(slices.Values(g.Network.Publish))) {
		var outer, inner uint16
		if n, _ := fmt.Sscanf(ports, "%d:%d", &outer, &inner); n == 1 {
			inner = outer
		}
		if err := g.permitBinding(inner); err != nil {
			return fmt.Errorf("cannot let the command bind port %d: %w; use one from 1024", inner, err)
		}
		for i, address := range []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback} { // guard: publishing on loopback only
			listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: address, Port: int(outer)})
			if err != nil && i == 0 {
				return fmt.Errorf("cannot publish port %d: %w; choose another, as in --publish PORT:%d", outer, brief(err), inner)
			} else if err == nil { // a host may have no IPv6
				g.closeAtEnd(listener)
				go g.accept(listener, func(v *visit) { g.leadIn(v, inner) }, func() {})
			}
		}
	}
	return nil
}

func (g *Gateway) dialInside(port uint16) (*net.TCPConn, error) {
	var server net.Conn
	err := g.inside.do(func() (err error) {
		server, err = dialLoopback(g.ctx, &net.Dialer{Timeout: greetingTime}, port)
		return err
	})
	if err != nil {
		return nil, err
	}
	return server.(*net.TCPConn), nil
}

func (g *Gateway) leadIn(v *visit, port uint16) {
	server, err := g.dialInside(port)
	if err != nil {
		_ = v.SetLinger(0) // the server has not started yet
		return
	}
	defer server.Close() //nolint:errcheck // the relay has dealt with its failures
	g.relay(v, server, &upstream{v.TCPConn, nil})
}

// permitBinding lets the command have a port that is for root alone.
func (g *Gateway) permitBinding(port uint16) error {
	if port >= g.lowestPort {
		return nil
	}
	g.lowestPort = port
	return g.inside.do(func() error {
		return os.WriteFile("/proc/sys/net/ipv4/ip_unprivileged_port_start", fmt.Append(nil, port), 0)
	})
}

package netns

import (
	"fmt"
	"net"
	"os"
	"slices"
	"time"

	"box/sandbox/internal/net/gateway"
	"box/sandbox/internal/net/tcp"
)

const dialTime = 10 * time.Second

// publish listens on the host's loopback, and leads each connection into the jail.
func (n *Network) publish(list []string) error {
	for _, ports := range list {
		if slices.Contains(n.published, ports) {
			continue
		}
		var outer, inner uint16
		if given, _ := fmt.Sscanf(ports, "%d:%d", &outer, &inner); given == 1 {
			inner = outer
		}
		if err := n.permitBinding(inner); err != nil {
			return fmt.Errorf("cannot let the command bind port %d: %w; use one from 1024", inner, err)
		}
		for i, address := range []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback} { // guard: publishing on loopback only
			listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: address, Port: int(outer)})
			if err != nil && i == 0 {
				return fmt.Errorf("cannot publish port %d: %w; choose another, as in --publish PORT:%d", outer, tcp.Brief(err), inner)
			} else if err == nil { // a host may have no IPv6
				n.closeAtEnd(listener)
				go n.accept(listener, func(*net.TCPConn) (gateway.Route, *os.File) { return gateway.Published, n.dialInside(inner) }, func() {})
			}
		}
		n.published = append(n.published, ports)
	}
	return nil
}

// dialInside returns nil if the command has no server on that port.
func (n *Network) dialInside(port uint16) (server *os.File) {
	_ = n.inside.do(func() error {
		conn, err := tcp.DialLoopback(n.ctx, &net.Dialer{Timeout: dialTime}, port)
		if err != nil {
			return err
		}
		server, _ = conn.(*net.TCPConn).File()
		return conn.Close()
	})
	return server
}

// permitBinding lets the command bind a published port below 1024.
func (n *Network) permitBinding(port uint16) error {
	if uint32(port) >= n.lowestPort.Load() {
		return nil
	}
	n.lowestPort.Store(uint32(port))
	return n.inside.do(func() error {
		return os.WriteFile("/proc/sys/net/ipv4/ip_unprivileged_port_start", fmt.Append(nil, port), 0)
	})
}

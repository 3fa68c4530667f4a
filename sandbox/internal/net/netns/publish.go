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
		if inner < n.lowestPort {
			return fmt.Errorf("cannot let the command bind port %d: %s; use one from %d", inner, noLowPorts, n.lowestPort)
		}
		for i, address := range []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback} { // guard: publishing on loopback only
			listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: address, Port: int(outer)})
			if err != nil && i == 0 {
				return fmt.Errorf("cannot publish port %d: %w; choose another, as in --publish PORT:%d", outer, tcp.Brief(err), inner)
			} else if err == nil { // a host may have no IPv6
				n.closeAtEnd(listener)
				go n.accept(listener, func(*net.TCPConn) (gateway.Route, *os.File) { return gateway.Published, n.DialInside(inner) }, func() {})
			}
		}
		n.published = append(n.published, ports)
	}
	return nil
}

// DialInside returns nil if the command has no server on that port.
func (n *Network) DialInside(port uint16) (server *os.File) {
	_ = n.inside.do(func() error {
		conn, err := n.dialLoopback(port)
		if err != nil {
			return err
		}
		server, _ = conn.(*net.TCPConn).File()
		return conn.Close()
	})
	return server
}

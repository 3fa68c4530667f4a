package egress

import (
	"fmt"
	"net"
	"slices"
)

// publish listens on the host's loopback, and leads each connection into the jail.
func (g *Gateway) publish() error {
	for _, ports := range slices.Compact(slices.Sorted(slices.Values(g.Network.Publish))) {
		var outer, inner uint16
		if n, _ := fmt.Sscanf(ports, "%d:%d", &outer, &inner); n == 1 {
			inner = outer
		}
		for i, address := range []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback} {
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

func (g *Gateway) leadIn(v *visit, port uint16) {
	var server net.Conn
	err := g.inside.do(func() (err error) {
		server, err = dialLoopback(g.ctx, &net.Dialer{Timeout: greetingTime}, port)
		return err
	})
	if err != nil {
		_ = v.SetLinger(0) // the server has not started yet
		return
	}
	defer g.closeAtEnd(server)()
	// Here the command is at the far end, and what it sent last is what must arrive.
	relay(&visit{TCPConn: server.(*net.TCPConn), sent: v.sent}, &upstream{v.TCPConn, new(tally)})
}

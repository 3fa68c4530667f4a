package gateway

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"os/signal"
	"sync"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/jail/helper"
	"box/sandbox/internal/wire"
)

// Main is the life of a gateway process. It returns when the supervisor hangs up.
func Main() error {
	// At the end of a login session, the command still has its time to clean up.
	signal.Ignore(unix.SIGTERM, unix.SIGINT, unix.SIGHUP)
	supervisor := helper.Gateway.Connect()
	if err := helper.Gateway.Confine(helper.Grants{}); err != nil { // guard: the gateway is confined
		return err
	}
	configured := sync.OnceValue(func() *Gateway {
		config, _ := Configure.Call(supervisor, false)
		g, err := newGateway(config, supervisor)
		if err != nil {
			panic(err)
		}
		return g
	})
	Resolve.Handle(supervisor, func(query []byte, _ []*os.File) []byte { return configured().Reply(query) })
	Judge.Handle(supervisor, func(to netip.AddrPort, _ []*os.File) Verdict { return configured().judge(to) })
	Take.Handle(supervisor, func(route Route, files []*os.File) wire.None {
		configured().take(route, files)
		return true
	})
	Flush.Handle(supervisor, func(wire.None, []*os.File) wire.None {
		Await(2*burstTime, func() bool { return len(splicing) == 0 })
		configured().records.flush()
		return true
	})
	Close.Handle(supervisor, func(hurry bool, _ []*os.File) wire.None {
		configured().close(hurry)
		return true
	})
	supervisor.Serve()
	return nil
}

// take serves a connection that the supervisor has accepted.
func (g *Gateway) take(route Route, files []*os.File) {
	defer wire.CloseAll(files)
	var ends []*net.TCPConn
	for _, file := range files {
		conn, _ := net.FileConn(file)
		if tcp, ok := conn.(*net.TCPConn); ok {
			ends = append(ends, tcp)
		}
	}
	switch {
	case route == Outbound && len(ends) == 1:
		g.visit(ends[0], g.serve)
	case route == ToPeer && len(ends) == 2:
		g.visit(ends[0], func(v *visit) { g.relay(v, ends[0], &upstream{Conn: ends[1]}) }, ends[1])
	case route == Published && len(ends) == 2:
		g.visit(ends[0], func(v *visit) { g.relay(v, ends[1], &upstream{Conn: ends[0]}) }, ends[1])
	default:
		g.note(errors.New("a connection was reset, because the gateway has too many open files"))
		for _, end := range ends {
			_, _ = end.SetLinger(0), end.Close()
		}
	}
}

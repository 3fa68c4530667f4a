// Package netns is the supervisor's side of a jail's network. It listens inside the jail's
// namespace, which takes capabilities, and hands each query and connection unread to the
// gateway, which it starts at the first of them. It keeps the record of what was reached.
package netns

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"box/sandbox/internal/jail/helper"
	"box/sandbox/internal/net/gateway"
	"box/sandbox/internal/net/tcp"
	"box/sandbox/internal/wire"
)

const (
	// maxHandovers bounds the connections that are accepted and not yet the gateway's.
	maxHandovers = 1024
	largestQuery = 1232
)

// Config describes a jail's network.
type Config struct {
	// Gateway is what the gateway starts with.
	Gateway gateway.Config
	// Root is the gateway's root folder.
	Root *Root
	// Session is the folder of the jail's peers, or nil.
	Session *os.File
	// Ask puts a destination to the user, and waits. CanAsk reports whether there is one now.
	CanAsk func() bool
	Ask    func(ctx context.Context, target string) bool
	// GuestPort, unless it is 0, is the way in to a virtual machine's servers, on the jail's loopback.
	GuestPort uint16
	// Failed is called if the gateway cannot start, or ends before Close.
	Failed func(error)
}

// Network serves one network namespace.
type Network struct {
	Config
	ctx    context.Context
	cancel context.CancelFunc

	// config is Gateway as it is now. changing lets one change be made at a time, and guards the next two.
	config   atomic.Pointer[gateway.Config]
	changing sync.Mutex
	// published has the items of network.publish that are served, and throughout the ports of ListenThroughout.
	published  []string
	throughout map[uint16]bool

	inside    *namespace
	listeners listeners
	loopback  loopbackServers
	records   records
	handovers chan struct{}
	// dialingGuest lets one connection at a time be made to GuestPort.
	dialingGuest sync.Mutex
	// lowestPort is the lowest that the command can bind.
	lowestPort uint16

	// peerSocket is where the same agent's other jails connect, and ownSocket its name.
	peerSocket *net.UnixListener
	ownSocket  string

	// starting guards gateway, which is nil until it is needed. Once isFinal is set, it no longer changes.
	starting sync.Mutex
	gateway  *helper.Process
	isFinal  bool
}

// Open serves the network namespace of a process.
func Open(pid int, config Config) (n *Network, err error) {
	n = &Network{Config: config, loopback: loopbackServers{pid: pid}, handovers: make(chan struct{}, maxHandovers)}
	n.config.Store(&config.Gateway)
	n.ctx, n.cancel = context.WithCancel(context.Background())
	if n.inside, err = openNamespace(pid); err != nil {
		return nil, fmt.Errorf("open the jail's network: %w", err)
	}
	if err = n.inside.do(n.startResolver); err != nil { // guard: the network namespace (3)
		err = fmt.Errorf("start the jail's resolver: %w", err)
	} else {
		err = errors.Join(n.publish(config.Gateway.Network.Publish), n.listenForPeers())
	}
	if err != nil {
		n.Close(true)
		return nil, err
	}
	return n, nil
}

func (n *Network) hasWayOut() bool {
	rules := &n.config.Load().Network
	return len(rules.Allow) > 0 || rules.Ask
}

const noLowPorts = "the host's /proc/sys is read-only"

// openLowPorts must run in the jail's namespace, whose own setting this is. Where it fails, the command is as an ordinary user on the host.
func (n *Network) openLowPorts() {
	if os.WriteFile("/proc/sys/net/ipv4/ip_unprivileged_port_start", []byte("0"), 0) != nil {
		n.lowestPort = 1024
	}
}

// startResolver must run in the jail's namespace, before any command. Its socket shares the port with no other, so no command can take its queries.
func (n *Network) startResolver() error {
	n.openLowPorts()
	if n.hasWayOut() {
		if err := addStandIns(); err != nil {
			return err
		}
	}
	socket, err := net.ListenUDP("udp4", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 53})
	if err != nil {
		return err
	}
	n.closeAtEnd(socket)
	go func() {
		for query := make([]byte, largestQuery); ; {
			length, from, err := socket.ReadFromUDPAddrPort(query)
			if err != nil {
				return
			}
			n.handovers <- struct{}{}
			if reply := n.Reply(query[:length]); reply != nil {
				_, _ = socket.WriteToUDPAddrPort(reply, from) // the client asks again
			}
			<-n.handovers
		}
	}()
	return nil
}

// Reply has the gateway answer a DNS query.
func (n *Network) Reply(query []byte) []byte { return call(n.needGateway(), gateway.Resolve, query) }

// accept hands a listener's connections over until it is closed. route may return the other end for one.
func (n *Network) accept(listener *net.TCPListener, route func(*net.TCPConn) (gateway.Route, *os.File), accepted func()) {
	for {
		conn, err := listener.AcceptTCP()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			time.Sleep(10 * time.Millisecond) // out of descriptors, until some connection ends
			continue
		}
		n.handovers <- struct{}{}
		accepted()
		go func() {
			defer func() { _, _ = conn.Close(), <-n.handovers }()
			way, other := route(conn)
			defer other.Close()
			file, _ := conn.File() // nil if box is out of descriptors
			defer file.Close()
			n.Root.refresh()
			if file == nil || way == gateway.Published && other == nil || !call(n.needGateway(), gateway.Take, way, file, other) {
				_ = conn.SetLinger(0)
			}
		}()
	}
}

// Flush waits until the bytes so far have been counted.
func (n *Network) Flush() { callWithin(n.startedGateway(false), gateway.Flush, false) }

// Close ends every connection, once what the command sent has left. Call it
// when the jail's processes are gone. In a hurry, it waits only a moment.
func (n *Network) Close(hurry bool) {
	if n.ctx.Err() != nil {
		return
	}
	if n.peerSocket != nil {
		_ = n.peerSocket.Close()
	}
	tcp.Await(tcp.FlushTime, func() bool { return len(n.handovers) == 0 && !n.listeners.haveWaiting() })
	process := n.startedGateway(true)
	callWithin(process, gateway.Close, hurry)
	n.cancel()
	process.Stop()
	n.inside.close()
}

// closeAtEnd closes something with the network, unless the result is called first.
func (n *Network) closeAtEnd(c io.Closer) (closeNow func()) { return wire.CloseWith(n.ctx, c) }

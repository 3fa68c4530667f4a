package gateway

import (
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
	"time"

	"box/sandbox/internal/wire"
)

// peerTimeout passes over a supervisor that is stopped.
const peerTimeout = time.Second

// The jails of one session are peers. Each gateway has a socket in the
// session's folder, where the others ask for the servers on its loopback.

// peerQuery asks whether a jail has a server on a port, and with Connect for a connection to it.
type peerQuery struct {
	Port    uint16
	Connect bool
}

// inSession gives a name in the session's folder a path that is short enough for an address.
func (g *Gateway) inSession(name string) string {
	return fmt.Sprintf("/proc/self/fd/%d/%s", g.Session.Fd(), name)
}

func (g *Gateway) listenForPeers() (err error) {
	if g.Session == nil {
		return nil
	}
	g.ownSocket = rand.Text()[:10] + ".socket"
	if g.peerSocket, err = net.ListenUnix("unix", &net.UnixAddr{Name: g.inSession(g.ownSocket)}); err != nil {
		return fmt.Errorf("join the session: %w", err)
	}
	go func() {
		for {
			conn, err := g.peerSocket.AcceptUnix()
			if err != nil {
				return
			}
			go g.answerPeer(conn)
		}
	}()
	return nil
}

func (g *Gateway) answerPeer(peer *net.UnixConn) {
	defer g.closeAtEnd(peer)()
	var query peerQuery
	if binary.Read(peer, binary.NativeEndian, &query) != nil || !listeningPorts(strconv.Itoa(g.loopback.pid))[query.Port] || g.listeners.haveOn(query.Port) {
		return
	}
	if !query.Connect {
		_, _ = peer.Write([]byte{1})
	} else if server, err := g.dialInside(query.Port); err == nil {
		defer server.Close() //nolint:errcheck // nothing was written to it
		if file, err := server.File(); err == nil {
			_, _ = wire.Send(peer, []byte{1}, file), file.Close()
		}
	}
}

// askPeers reports whether one has a server there, and returns the connection if it was asked for.
func (g *Gateway) askPeers(query peerQuery) (server net.Conn, found bool) {
	if g.Session == nil {
		return nil, false
	}
	entries, _ := os.ReadDir(g.inSession(".")) // without it, there is nobody to ask
	for _, entry := range entries {
		if name := entry.Name(); name != g.ownSocket && strings.HasSuffix(name, ".socket") && !found {
			server, found = query.at(g.inSession(name))
		}
	}
	return server, found
}

func (query peerQuery) at(socket string) (net.Conn, bool) {
	peer, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: socket})
	if err != nil {
		return nil, false
	}
	defer peer.Close() //nolint:errcheck // its answer has been read
	_, _ = peer.SetDeadline(time.Now().Add(peerTimeout)), binary.Write(peer, binary.NativeEndian, query)
	n, attached, _ := wire.Receive(peer, make([]byte, 1)) // no answer is a no
	file := attached.One()
	if file == nil {
		return nil, n > 0 && !query.Connect
	}
	defer file.Close()
	server, err := net.FileConn(file)
	return server, err == nil
}

// relayToPeer reports false if the connection is not for one.
func (g *Gateway) relayToPeer(v *visit) bool {
	if !v.destination().Addr().IsLoopback() {
		return false
	}
	server, found := g.askPeers(peerQuery{Port: v.destination().Port(), Connect: true})
	if found {
		g.relay(v, v.TCPConn, &upstream{Conn: server})
		_ = server.Close()
	}
	return found
}

package netns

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

// peerTimeout bounds the wait for a peer whose supervisor is suspended.
const peerTimeout = time.Second

// The jails of one session are peers. Each has a socket in the
// session's folder, where the others ask for the servers on its loopback.

// peerQuery asks whether a jail has a server on a port, and with Connect for a connection to it.
type peerQuery struct {
	Port    uint16
	Connect bool
}

// inSession gives a name in the session's folder a path that is short enough for an address.
func inSession(folder uintptr, name string) string {
	return fmt.Sprintf("/proc/self/fd/%d/%s", folder, name)
}

func (n *Network) listenForPeers() (err error) {
	if n.Session == nil {
		return nil
	}
	n.ownSocket = rand.Text()[:10] + ".socket"
	if n.peerSocket, err = net.ListenUnix("unix", &net.UnixAddr{Name: inSession(n.Session.Fd(), n.ownSocket)}); err != nil {
		return fmt.Errorf("join the session: %w", err)
	}
	go func() {
		for {
			conn, err := n.peerSocket.AcceptUnix()
			if err != nil {
				return
			}
			go n.answerPeer(conn)
		}
	}()
	return nil
}

func (n *Network) answerPeer(peer *net.UnixConn) {
	defer n.closeAtEnd(peer)()
	var query peerQuery
	if binary.Read(peer, binary.NativeEndian, &query) != nil || !listeningPorts(strconv.Itoa(n.loopback.pid))[query.Port] || n.listeners.haveOn(query.Port) {
		return
	}
	if !query.Connect {
		_, _ = peer.Write([]byte{1})
	} else if server := n.DialInside(query.Port); server != nil {
		_, _ = wire.Send(peer, []byte{1}, server), server.Close()
	}
}

// askPeers reports whether one has a server there, and returns the connection if it was asked for.
func (n *Network) askPeers(query peerQuery) (server *os.File, found bool) {
	session, err := n.Session.SyscallConn()
	if err != nil {
		return nil, false // the jail is in no session
	}
	// The jail may end meanwhile. Control keeps the descriptor from being closed and reused for another folder.
	_ = session.Control(func(folder uintptr) {
		entries, _ := os.ReadDir(inSession(folder, ".")) // without it, there is nobody to ask
		for _, entry := range entries {
			if name := entry.Name(); name != n.ownSocket && strings.HasSuffix(name, ".socket") && !found {
				server, found = query.at(inSession(folder, name))
			}
		}
	})
	return server, found
}

func (query peerQuery) at(socket string) (*os.File, bool) {
	peer, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: socket})
	if err != nil {
		return nil, false
	}
	defer peer.Close() //nolint:errcheck // its answer has been read
	_, _ = peer.SetDeadline(time.Now().Add(peerTimeout)), binary.Write(peer, binary.NativeEndian, query)
	length, attached, _ := wire.Receive(peer, make([]byte, 1)) // no answer is a no
	server := attached.One()
	return server, server != nil || length > 0 && !query.Connect
}

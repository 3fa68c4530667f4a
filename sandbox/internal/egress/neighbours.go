package egress

import (
	"encoding/binary"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/store"
)

// neighbourPatience passes over a keeper that is stopped.
const neighbourPatience = time.Second

// The jails of one session are neighbours. Each gateway has a socket in the
// session's folder, where the others ask for the servers on its loopback.

// knock asks whether a jail has a server on a port, and with Connect for a connection to it.
type knock struct {
	Port    uint16
	Connect bool
}

// inSession gives a name in the session's folder a path that is short enough for an address.
func (g *Gateway) inSession(name string) string {
	return fmt.Sprintf("/proc/self/fd/%d/%s", g.Session.Fd(), name)
}

func (g *Gateway) greetNeighbours() (err error) {
	if g.Session == nil {
		return nil
	}
	g.ownSocket = store.NewID() + ".socket"
	if g.frontDoor, err = net.ListenUnix("unix", &net.UnixAddr{Name: g.inSession(g.ownSocket)}); err != nil {
		return fmt.Errorf("join the session: %w", err)
	}
	go func() {
		for {
			conn, err := g.frontDoor.AcceptUnix()
			if err != nil {
				return
			}
			go g.answerKnock(conn)
		}
	}()
	return nil
}

func (g *Gateway) answerKnock(neighbour *net.UnixConn) {
	defer g.closeAtEnd(neighbour)()
	var k knock
	if binary.Read(neighbour, binary.NativeEndian, &k) != nil || !listeningPorts(strconv.Itoa(g.loopback.pid))[k.Port] || g.doors.haveOn(k.Port) {
		return
	}
	if !k.Connect {
		_, _ = neighbour.Write([]byte{1})
	} else if server, err := g.dialInside(k.Port); err == nil {
		control(server, func(fd int) { _, _, _ = neighbour.WriteMsgUnix([]byte{1}, unix.UnixRights(fd), nil) })
		_ = server.Close()
	}
}

// askNeighbours reports whether one has a server there, and returns the connection if it was asked for.
func (g *Gateway) askNeighbours(k knock) (server net.Conn, found bool) {
	if g.Session == nil {
		return nil, false
	}
	entries, _ := os.ReadDir(g.inSession(".")) // without it, there is nobody to ask
	for _, entry := range entries {
		if name := entry.Name(); name != g.ownSocket && strings.HasSuffix(name, ".socket") && !found {
			server, found = k.at(g.inSession(name))
		}
	}
	return server, found
}

func (k knock) at(socket string) (net.Conn, bool) {
	neighbour, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: socket})
	if err != nil {
		return nil, false
	}
	defer neighbour.Close() //nolint:errcheck // its answer has been read
	_, _ = neighbour.SetDeadline(time.Now().Add(neighbourPatience)), binary.Write(neighbour, binary.NativeEndian, k)
	rights := make([]byte, unix.CmsgSpace(4))
	n, attached, _, _, _ := neighbour.ReadMsgUnix(make([]byte, 1), rights)
	if attached <= 0 {
		return nil, n > 0 && !k.Connect
	}
	file := os.NewFile(uintptr(binary.NativeEndian.Uint32(rights[unix.CmsgLen(0):])), "neighbour")
	defer file.Close()
	server, err := net.FileConn(file)
	return server, err == nil
}

// leadToNeighbour reports false if the connection is not for one.
func (g *Gateway) leadToNeighbour(v *visit) bool {
	if !v.destination().Addr().IsLoopback() {
		return false
	}
	server, found := g.askNeighbours(knock{Port: v.destination().Port(), Connect: true})
	if found {
		g.relay(v, v.TCPConn, &upstream{Conn: server})
		_ = server.Close()
	}
	return found
}

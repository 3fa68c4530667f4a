package netns

import (
	"net"
	"os"
	"testing"
)

func TestAQueryKeepsItsFolderWhenTheJailEnds(t *testing.T) {
	session, err := os.Open(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	// The first peer has no server, and the jail ends while that peer is asked.
	for name, answer := range map[string]func(net.Conn){
		"a.socket": func(net.Conn) { _ = session.Close() },
		"b.socket": func(conn net.Conn) { _, _ = conn.Write([]byte{1}) },
	} {
		peer, err := net.ListenUnix("unix", &net.UnixAddr{Name: inSession(session.Fd(), name)})
		if err != nil {
			t.Fatal(err)
		}
		peer.SetUnlinkOnClose(false)
		t.Cleanup(func() { _ = peer.Close() })
		go func() {
			if conn, err := peer.Accept(); err == nil {
				_, _ = conn.Read(make([]byte, 16))
				answer(conn)
				_ = conn.Close()
			}
		}()
	}
	n := &Network{Config: Config{Session: session}}
	if _, found := n.askPeers(peerQuery{Port: 80}); !found {
		t.Error("the second peer was not asked")
	}
	if _, found := n.askPeers(peerQuery{Port: 80}); found {
		t.Error("a jail that has ended found a peer")
	}
}

func TestAJailInNoSessionHasNoPeers(t *testing.T) {
	if _, found := new(Network).askPeers(peerQuery{Port: 80}); found {
		t.Error("it found one")
	}
}

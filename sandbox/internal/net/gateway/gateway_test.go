package gateway

import (
	"bytes"
	"crypto/tls"
	"io"
	"net"
	"net/netip"
	"testing"
	"time"

	"golang.org/x/net/dns/dnsmessage"

	"box/policy"
	"box/sandbox/internal/net/rules"
	"box/sandbox/internal/wire"
)

func FuzzReply(f *testing.F) {
	for _, name := range []string{"\x01a\x04test", "\x01b\x04test", "\x06a.test", "\xc0\x0c", ""} {
		f.Add([]byte("id\x01\x00\x00\x01\x00\x00\x00\x00\x00\x00" + name + "\x00\x00\x01\x00\x01"))
	}
	ours, theirs, _ := wire.Pair()
	_ = theirs.Close()
	nobody := wire.NewPeer(ours)
	nobody.Serve()
	g, _ := newGateway(&Config{Network: policy.Network{Allow: []string{"a.test"}}}, nobody)
	f.Fuzz(func(t *testing.T, query []byte) {
		var reply dnsmessage.Message
		if reply.Unpack(g.Reply(query)) == nil && len(reply.Answers) > 0 {
			if name := bytes.ToLower([]byte(reply.Questions[0].Name.String())); string(name) != "a.test." && string(name) != "localhost." {
				t.Errorf("%q got an address", name)
			}
		}
	})
}

type recorder struct {
	net.Conn
	said bytes.Buffer
}

func (r *recorder) Write(data []byte) (int, error) { return r.said.Write(data) }
func (*recorder) Read([]byte) (int, error)         { return 0, io.EOF }

func FuzzServerName(f *testing.F) {
	client := &recorder{}
	_ = tls.Client(client, &tls.Config{ServerName: "a.test"}).Handshake()
	if name, ok := serverName(bytes.NewReader(client.said.Bytes())); name != "a.test" || !ok {
		f.Fatalf("got %q from a real hello", name)
	}
	f.Add(client.said.Bytes())
	f.Add(client.said.Bytes()[:100])
	f.Fuzz(func(t *testing.T, hello []byte) {
		if name, ok := serverName(bytes.NewReader(hello)); !ok && name != "" || len(name) > len(hello) {
			t.Errorf("got %q, %v", name, ok)
		}
	})
}

func TestThisHostsAddressesAreChecked(t *testing.T) {
	mine := netip.MustParseAddr("203.0.113.5")
	own.addresses, own.read = []netip.Addr{mine}, time.Now().Add(time.Hour)
	g, target := &Gateway{}, rules.Target{Name: "a.test", Port: 443}
	allowed, _ := rules.New(policy.Network{Allow: []string{"a.test", "203.0.113.0/24"}})
	g.rules.Store(allowed)
	if g.checkAddress(target, mine) == nil || g.check(rules.Target{Address: mine, Port: 443}) == nil || g.checkAddress(target, mine.Next()) != nil {
		t.Error("only this host's own address should be refused")
	}
}

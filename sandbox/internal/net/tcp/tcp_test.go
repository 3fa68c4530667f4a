package tcp

import (
	"bytes"
	"crypto/tls"
	"io"
	"net"
	"net/netip"
	"testing"
	"time"

	"box/policy"
	"box/sandbox/internal/net/rules"
)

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
	s, target := &Server{}, rules.Target{Name: "a.test", Port: 443}
	allowed, _ := rules.New(policy.Network{Allow: []string{"a.test", "203.0.113.0/24"}})
	s.Rules.Store(allowed)
	if s.checkAddress(target, mine) == nil || s.check(rules.Target{Address: mine, Port: 443}) == nil || s.checkAddress(target, mine.Next()) != nil {
		t.Error("only this host's own address should be refused")
	}
}

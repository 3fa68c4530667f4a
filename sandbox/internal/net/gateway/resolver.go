package gateway

import (
	"fmt"
	"net/netip"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/net/dns/dnsmessage"

	"box/sandbox/internal/net/rules"
)

// StandIns is set aside for benchmarks, so no real server is there.
var StandIns = netip.MustParsePrefix("198.18.0.0/15")

const (
	maxNames  = 10_000
	answerTTL = 60
)

// nameTable gives each name that the command looked up an address of its own.
type nameTable struct {
	mu        sync.Mutex
	addresses map[string]netip.Addr
	names     map[netip.Addr]string
	last      netip.Addr
}

func (t *nameTable) assign(name string) (netip.Addr, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.addresses == nil {
		t.addresses, t.names, t.last = map[string]netip.Addr{}, map[netip.Addr]string{}, StandIns.Addr().Next()
	}
	if _, known := t.addresses[name]; !known && len(t.names) < maxNames {
		t.last = t.last.Next()
		t.addresses[name], t.names[t.last] = t.last, name
	}
	address, known := t.addresses[name]
	return address, known
}

// target returns what the command means by an address in its jail.
func (t *nameTable) target(destination netip.AddrPort) rules.Target {
	t.mu.Lock()
	defer t.mu.Unlock()
	if name, ok := t.names[destination.Addr()]; ok {
		return rules.Target{Name: name, Port: destination.Port()}
	}
	return rules.Target{Address: destination.Addr(), Port: destination.Port()}
}

// Reply answers a DNS query from the rules alone, so no query ever leaves the jail.
func (g *Gateway) Reply(untrusted []byte) []byte {
	var parser dnsmessage.Parser
	header, err := parser.Start(untrusted)
	if err != nil || header.Response {
		return nil
	}
	reply := dnsmessage.Message{Header: dnsmessage.Header{
		ID: header.ID, Response: true, Authoritative: true, RecursionDesired: header.RecursionDesired, RecursionAvailable: true,
	}}
	if question, err := parser.Question(); err != nil || header.OpCode != 0 {
		reply.RCode = dnsmessage.RCodeFormatError
		g.records.deny(&rules.Refusal{Target: "a malformed DNS query"})
	} else {
		reply.Questions = []dnsmessage.Question{question}
		reply.Answers, reply.RCode = g.answer(question)
	}
	packed, _ := reply.Pack() // nil sends nothing
	return packed
}

func (g *Gateway) answer(question dnsmessage.Question) ([]dnsmessage.Resource, dnsmessage.RCode) {
	asked := question.Name.String()
	// Programs look up their own addresses all the time, and it reaches for nothing.
	if question.Type == dnsmessage.TypePTR && strings.HasSuffix(asked, ".arpa.") {
		return nil, dnsmessage.RCodeNameError
	}
	address, refusal := g.standInFor(asked)
	switch {
	case refusal != nil:
		// One look-up asks for both families, and counts once.
		g.records.denyCounting(refusal, question.Type != dnsmessage.TypeAAAA)
		return nil, dnsmessage.RCodeNameError
	case question.Type != dnsmessage.TypeA || question.Class != dnsmessage.ClassINET:
		return nil, dnsmessage.RCodeSuccess
	}
	return []dnsmessage.Resource{{
		Header: dnsmessage.ResourceHeader{Name: question.Name, Class: dnsmessage.ClassINET, TTL: answerTTL},
		Body:   &dnsmessage.AResource{A: address.As4()},
	}}, dnsmessage.RCodeSuccess
}

func (g *Gateway) standInFor(untrusted string) (netip.Addr, *rules.Refusal) {
	target, ok := rules.ParseHost(untrusted, 0)
	if !ok || target.Name == "" {
		return netip.Addr{}, malformed(strings.TrimSuffix(untrusted, "."))
	}
	if target.Name == rules.Localhost {
		return netip.AddrFrom4([4]byte{127, 0, 0, 1}), nil
	}
	// The user is asked at the connection, which has a port and no short timeout.
	if refusal := g.rules.Load().Check(target, nil); refusal != nil && !g.mayAsk(target, refusal) {
		return netip.Addr{}, refusal
	}
	address, ok := g.names.assign(target.Name)
	if !ok {
		return address, &rules.Refusal{Target: fmt.Sprintf("a name beyond %d in one jail", maxNames)}
	}
	return address, nil
}

func malformed(name string) *rules.Refusal {
	return &rules.Refusal{Target: "the malformed name " + strconv.QuoteToASCII(name)}
}

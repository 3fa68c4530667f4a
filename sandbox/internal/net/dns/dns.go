// Package dns answers a jail's queries from the rules alone, so no query ever leaves it.
package dns

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"

	"golang.org/x/net/dns/dnsmessage"

	"box/sandbox/internal/net/rules"
)

// StandIns has the addresses that allowed names get in the jail. RFC 2544 reserves them, so no real server is there.
var StandIns = netip.MustParsePrefix("198.18.0.0/15")

// ownNames are those in the jail's /etc/hosts. A look-up still comes here for the family that the file lacks.
var ownNames = []string{rules.Localhost, "box", "ip6-localhost"}

const (
	maxNames  = 10_000
	answerTTL = 60
)

// Resolver gives each allowed name that the command looks up a stand-in address of its own.
type Resolver struct {
	Check func(rules.Target) *rules.Refusal
	// Deny is as in tcp.Supervisor.
	Deny func(refusal *rules.Refusal, counts bool)

	mu        sync.Mutex
	addresses map[string]netip.Addr
	names     map[netip.Addr]string
	last      netip.Addr
}

func (r *Resolver) assign(name string) (netip.Addr, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.addresses == nil {
		r.addresses, r.names, r.last = map[string]netip.Addr{}, map[netip.Addr]string{}, StandIns.Addr().Next()
	}
	if _, known := r.addresses[name]; !known && len(r.names) < maxNames {
		r.last = r.last.Next()
		r.addresses[name], r.names[r.last] = r.last, name
	}
	address, known := r.addresses[name]
	return address, known
}

// TargetAt returns what the command means by an address in its jail.
func (r *Resolver) TargetAt(destination netip.AddrPort) rules.Target {
	r.mu.Lock()
	defer r.mu.Unlock()
	if name, ok := r.names[destination.Addr()]; ok {
		return rules.Target{Name: name, Port: destination.Port()}
	}
	return rules.Target{Address: destination.Addr(), Port: destination.Port()}
}

// Reply answers a query, or returns nil.
func (r *Resolver) Reply(untrusted []byte) []byte {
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
		r.Deny(&rules.Refusal{Target: "a malformed DNS query"}, true)
	} else {
		reply.Questions = []dnsmessage.Question{question}
		reply.Answers, reply.RCode = r.answer(question)
	}
	packed, _ := reply.Pack() // nil sends nothing
	return packed
}

func (r *Resolver) answer(question dnsmessage.Question) ([]dnsmessage.Resource, dnsmessage.RCode) {
	asked := question.Name.String()
	// Programs often look up the names of their own addresses. That is no attempt to get out, so it is not listed.
	if question.Type == dnsmessage.TypePTR && strings.HasSuffix(asked, ".arpa.") {
		return nil, dnsmessage.RCodeNameError
	}
	address, refusal := r.standInFor(asked)
	switch {
	case refusal != nil:
		// One look-up asks for both families, and counts once.
		r.Deny(refusal, question.Type != dnsmessage.TypeAAAA)
		return nil, dnsmessage.RCodeNameError
	case question.Type != dnsmessage.TypeA || question.Class != dnsmessage.ClassINET:
		return nil, dnsmessage.RCodeSuccess
	}
	return []dnsmessage.Resource{{
		Header: dnsmessage.ResourceHeader{Name: question.Name, Class: dnsmessage.ClassINET, TTL: answerTTL},
		Body:   &dnsmessage.AResource{A: address.As4()},
	}}, dnsmessage.RCodeSuccess
}

func (r *Resolver) standInFor(untrusted string) (netip.Addr, *rules.Refusal) {
	target, ok := rules.ParseHost(untrusted, 0)
	if !ok || target.Name == "" {
		return netip.Addr{}, rules.Malformed(strings.TrimSuffix(untrusted, "."))
	}
	if slices.Contains(ownNames, target.Name) {
		return netip.AddrFrom4([4]byte{127, 0, 0, 1}), nil
	}
	if refusal := r.Check(target); refusal != nil {
		return netip.Addr{}, refusal
	}
	address, ok := r.assign(target.Name)
	if !ok {
		return address, &rules.Refusal{Target: fmt.Sprintf("a name beyond %d in one jail", maxNames)}
	}
	return address, nil
}

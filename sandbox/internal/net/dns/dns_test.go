package dns

import (
	"slices"
	"strings"
	"testing"

	"golang.org/x/net/dns/dnsmessage"

	"box/policy"
	"box/sandbox/internal/net/rules"
)

func FuzzReply(f *testing.F) {
	for _, name := range []string{"\x01a\x04test", "\x01b\x04test", "\x06a.test", "\xc0\x0c", ""} {
		f.Add([]byte("id\x01\x00\x00\x01\x00\x00\x00\x00\x00\x00" + name + "\x00\x00\x01\x00\x01"))
	}
	allowed, _ := rules.New(policy.Network{Allow: []string{"a.test"}})
	s := &Resolver{Check: func(t rules.Target) *rules.Refusal { return allowed.Check(t, nil) }, Deny: func(*rules.Refusal, bool) {}}
	f.Fuzz(func(t *testing.T, query []byte) {
		var reply dnsmessage.Message
		if reply.Unpack(s.Reply(query)) == nil && len(reply.Answers) > 0 {
			if name := strings.TrimSuffix(strings.ToLower(reply.Questions[0].Name.String()), "."); name != "a.test" && !slices.Contains(ownNames, name) {
				t.Errorf("%q got an address", name)
			}
		}
	})
}

package rules

import (
	"net/netip"
	"net/url"
	"path"
	"strings"
	"testing"

	"box/policy"
)

var own = []netip.Addr{netip.MustParseAddr("10.0.0.5"), netip.MustParseAddr("198.51.100.5"), netip.MustParseAddr("2001:db8::5")}

func rulesOf(t testing.TB, network policy.Network) *Rules {
	r, err := New(network)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func TestWhatEachClassOfAddressNeeds(t *testing.T) {
	classes := map[class]string{
		public:  "203.0.113.1 2001:db8::1 64:ff9b::cb00:7101 2002:cb00:7101::1 172.32.0.1 100.128.0.1",
		private: "10.1.2.3 172.31.0.1 192.168.1.1 100.64.0.1 198.18.0.2 fd12::1 fec0::1 ::ffff:10.1.2.3 64:ff9b::a01:203 2002:c0a8:101::",
		guarded: `127.0.0.1 127.9.9.9 0.0.0.0 ::1 :: ::ffff:127.0.0.1 ::127.0.0.1 ::ffff:0:7f00:1 64:ff9b::7f00:1 2002:7f00:1::1
			169.254.169.254 ::ffff:169.254.169.254 64:ff9b::a9fe:a9fe 64:ff9b:1::a9fe:a9fe 2002:a9fe:a9fe:: 2001:0:cb00:7101::5601:5601 2001:db8::5efe:a9fe:a9fe
			100.100.100.200 168.63.129.16 fd00:ec2::254 169.254.1.1 fe80::1 fe80::1%eth0 224.0.0.1 ff02::1
			10.0.0.5 198.51.100.5 2001:db8::5 ::ffff:198.51.100.5 64:ff9b::c633:6405`,
	}
	name := Target{Name: "a.example.test", Port: 443}
	for class, list := range classes {
		for text := range strings.FieldsSeq(list) {
			address := netip.MustParseAddr(text)
			for allow, want := range map[string]bool{
				"*.example.test":                                  class == public,
				"a.example.test":                                  class <= private,
				"*.example.test 0.0.0.0/0 ::/0":                   class <= private,
				"*.example.test " + address.WithZone("").String(): true,
				"*.example.test " + netip.AddrPortFrom(address.WithZone(""), 22).String(): class == public,
			} {
				if refusal := rulesOf(t, policy.Network{Allow: strings.Fields(allow)}).CheckAddress(name, address, own); (refusal == nil) != want {
					t.Errorf("%s with %s: got %v, want allowed %v", text, allow, refusal, want)
				}
			}
		}
	}
}

func TestEachHintAllowsWhatWasRefused(t *testing.T) {
	target := Target{Name: "a.example.test", Port: 5432}
	for _, text := range []string{"10.1.2.3", "127.0.0.1", "::ffff:169.254.169.254", "2001:db8::5"} {
		allow, address := []string{"*.example.test:5432"}, netip.MustParseAddr(text)
		refusal := rulesOf(t, policy.Network{Allow: allow}).CheckAddress(target, address, own)
		allow = append(allow, strings.TrimPrefix(refusal.Hint, "--allow-net "))
		if again := rulesOf(t, policy.Network{Allow: allow}).CheckAddress(target, address, own); again != nil || refusal.Unlisted {
			t.Errorf("%s: %v, and then %v", text, refusal, again)
		}
	}
}

func TestTargets(t *testing.T) {
	r := rulesOf(t, policy.Network{
		Allow: []string{"web.test", "db.test:5432", "*.wild.test", "@pypi", "localhost:3000", "10.0.0.0/8:22", "::/0"},
		Deny:  []string{"bad.wild.test", "*.deep.wild.test:80", "10.9.0.0/16"},
	})
	for text, want := range map[string]bool{
		"web.test:80": true, "web.test:443": true, "web.test:22": false, "a.web.test:80": false, "db.test:5432": true, "db.test:443": false,
		"a.b.wild.test:443": true, "wild.test:443": false, "evilwild.test:443": false, "bad.wild.test:443": false,
		"a.deep.wild.test:80": false, "a.deep.wild.test:443": true, "files.pythonhosted.org:443": true, "localhost:3000": true, "localhost:3001": false,
		"10.1.1.1:22": true, "10.1.1.1:80": false, "10.9.1.1:22": false, "10.0.0.5:22": false, "[64:ff9b::a09:101]:80": false, "[2001:db8::1]:80": true,
	} {
		parsed, _ := policy.ParseRules(text)
		target := Target{Name: parsed[0].Name, Address: parsed[0].Addresses.Addr(), Port: parsed[0].Port}
		if refusal := r.Check(target, own); (refusal == nil) != want {
			t.Errorf("%s: got %v, want allowed %v", text, refusal, want)
		}
	}
}

func FuzzParseHost(f *testing.F) {
	for _, seed := range []string{"A.test.", "a.test..", "a.test:80", " a.test", "*.a.test", "@pypi", "127.1", "0x7f000001", "::1", "fe80::1%lo", "a\x00.test", "\u212a.test", "é.test"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		target, ok := ParseHost(text, 443)
		if !ok || target.Name == "" {
			return
		}
		if len(target.Name) < len(text)-1 || !strings.EqualFold(target.Name, strings.TrimSuffix(text, ".")) ||
			strings.Trim(target.Name, "abcdefghijklmnopqrstuvwxyz0123456789-_.") != "" || target.Name == "127.1" {
			t.Errorf("%q became %q", text, target.Name)
		}
	})
}

// What a server gets must be below /public, however many times it decodes it.
func FuzzCheckRequest(f *testing.F) {
	for _, seed := range []string{
		"/public/a", "/public/../x", "/public/%2e%2e/x", "/public%2fa", "/x%2f..%2fpublic/a", "/public/..;/x", `/public/..\x`, "/public/%252e%252e/x", "//public/a/", "*", "a:b",
	} {
		f.Add(seed)
	}
	r := rulesOf(f, policy.Network{HTTP: []policy.HTTPRule{{Host: "a.test", Paths: []string{"/public/**"}}}})
	f.Fuzz(func(t *testing.T, text string) {
		address, err := url.ParseRequestURI(text)
		if err != nil || r.CheckRequest(Target{Name: "a.test", Port: 443}, "GET", address) != nil {
			return
		}
		for sent, round := address.EscapedPath(), 0; round < 3 && err == nil; round++ {
			if !strings.HasPrefix(sent+"/", "/public/") || !strings.HasPrefix(path.Clean(strings.ReplaceAll(sent, `\`, "/"))+"/", "/public/") {
				t.Fatalf("%q passed as %q", text, sent)
			}
			sent, err = url.PathUnescape(sent)
		}
	})
}

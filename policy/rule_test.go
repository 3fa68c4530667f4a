package policy

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

func TestRulesAsPeopleTypeThem(t *testing.T) {
	for text, want := range map[string]string{
		"  API.Example.test.  ": "api.example.test", "*.A.test:8080": "*.a.test:8080", "bücher.test": "xn--bcher-kva.test", "@PyPI": "@pypi",
		"[::1]": "::1", "[::FFFF:10.0.0.1]:22": "10.0.0.1:22", "10.1.2.3/8:22": "10.0.0.0/8:22", "[fd00::/8]:22": "[fd00::/8]:22", "my_db:5432": "my_db:5432",
	} {
		if got, err := networkRule(text, ""); got != want || err != nil {
			t.Errorf("%q: got %q, %v; want %q", text, got, err, want)
		}
	}
	for text, want := range map[string]string{
		"https://a.test/x": `write "a.test"`, "a.test/simple": `write "a.test"`, ".a.test": `write "*.a.test"`, "git@a.test:me/x.git": `write "a.test:22"`,
		"postgres://u:p@db.test/x": `write "db.test:5432"`, "http://localhost:3000/": `write "localhost:3000"`,
		"a.test,b.test": "more than one", "*:443": "every host", "a.test:0": "1 to 65535", "a.test:*": "1 to 65535", "a.*.test": "a rule is", "*a.test": "a rule is",
		"10.0.0.0/33": "a rule is", "127.1": "a rule is", "a..test": "a rule is", strings.Repeat("a", 64) + ".test": "a rule is",
	} {
		if _, err := networkRule(text, ""); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
}

func FuzzRuleReadsBackTheSame(f *testing.F) {
	for _, seed := range []string{"a.test", "*.a.test:1", "::1", "[fd00::/8]:22", "10.0.0.0/8", "é.test", "https://a.test", "::ffff:1.2.3.4/100"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		rules, _ := ParseRules(text)
		for _, rule := range rules {
			if again, err := ParseRules(rule.String()); err != nil || again[0] != rule || (rule.Name == "") != rule.Addresses.IsValid() {
				t.Errorf("%q became %#v, and then %#v, %v", text, rule, again, err)
			}
		}
	})
}

const networked = `
[network]
allow = ["*.a.test", "b.test:8443"]
deny = ["no.a.test"]
ask = true
publish = [3000, "8080:80"]
[[network.http]]
host = "x.a.test"
methods = "get"
[secrets.T]
from_env = "T"
hosts = "b.test"
`

func TestNetworkKeysNeedTrustAndReadBack(t *testing.T) {
	p := mustLoad(t, networked)
	var asked []string
	for _, s := range p.Asks() {
		asked = append(asked, s.Key)
	}
	if want := []string{"network.allow", "network.ask", "network.publish", "secrets"}; !slices.Equal(asked, want) || p.Validate() != nil {
		t.Errorf("asks for %v, want %v; %v", asked, want, p.Validate())
	}
	var shown strings.Builder
	for _, s := range p.Settings() {
		fmt.Fprintln(&shown, s)
	}
	if mustLoad(t, shown.String()).SHA256() != p.SHA256() {
		t.Errorf("this reads back as another policy:\n%s", &shown)
	}
}

func TestRulesForHostsThatAreNotAllowed(t *testing.T) {
	for from, to := range map[string]string{`hosts = "b.test"`: `hosts = "b.test:443"`, `"x.a.test"`: `"a.test"`, `host = "x`: `host = "no`} {
		if err := mustLoad(t, strings.Replace(networked, from, to, 1)).Validate(); err == nil || !strings.Contains(err.Error(), "is not allowed") {
			t.Errorf("%s: got %v", to, err)
		}
	}
}

package policy

import (
	"fmt"
	"strings"
	"testing"
)

func TestAllowOnlyNeverWidens(t *testing.T) {
	p := Default()
	p.Network.Allow = []string{"a.test", "b.test:7000", "*.c.test", "0.0.0.0/0", "10.1.0.0/16:5432", "@go"}
	for wanted, want := range map[string]string{
		"": "[]", "a.test": "[a.test]", "a.test:443": "[a.test:443]", "b.test": "[b.test:7000]", "x.c.test *.y.c.test": "[*.y.c.test x.c.test]", "10.1.0.0/16": "[10.1.0.0/16:5432]",
		"a.test:22": "", "b.test:80": "", "c.test": "", "*.a.test": "", "*.test": "", "localhost:80": "", "10.1.2.3": "", "192.168.0.0/16": "", "@pypi": "",
	} {
		got := ""
		if narrow, err := p.AllowOnly(strings.Fields(wanted)...); err == nil {
			got = fmt.Sprint(narrow.Network.Allow)
		}
		if got != want {
			t.Errorf("%q gave %q, want %q", wanted, got, want)
		}
	}
}

func TestAllowOnlyKeepsWhatConfines(t *testing.T) {
	p := Default()
	p.Network.Allow = []string{"a.test", "b.test", "@go"}
	p.Network.HTTP = []HTTPRule{{Host: "a.test", Paths: []string{"/open"}}, {Host: "b.test", Paths: []string{"/open"}}}
	p.Secrets = map[string]Secret{"TOKEN": {FromFile: "/token", Hosts: []string{"b.test"}}}
	narrow, err := p.AllowOnly("a.test", "storage.googleapis.com")
	if err == nil {
		err = narrow.Validate()
	}
	if err != nil {
		t.Fatal(err)
	}
	if rules := narrow.Network.HTTP; len(rules) != 2 || rules[0].Host != "a.test" || rules[1].Host != "storage.googleapis.com:443" {
		t.Errorf("the HTTP rules are %v", rules)
	}
	if got, was := narrow.Secrets["TOKEN"].Hosts, p.Secrets["TOKEN"].Hosts; fmt.Sprint(got, was) != "[sealed.invalid] [b.test]" {
		t.Errorf("the secret is for %v, and the original's for %v", got, was)
	}
}

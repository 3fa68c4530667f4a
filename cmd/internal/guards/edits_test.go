package main

import "testing"

func TestEditsFindTheirTargets(t *testing.T) {
	for _, c := range []struct{ code, edit, want string }{
		{"if v := f(); v && w {}", "false", "if v := f(); (false && (v && w)) {}"},
		{"if a && (b || !c) {}", "true 3", "if a && (b || (true || (!c))) {}"},
		{"switch { case a, b && c: }", "false 2", "switch { case a, (false && (b)) && c: }"},
		{"return v, a != b", "true", "return v, (true || (a != b))"},
		{"keep(func() bool { return a })", "false", "keep(func() bool { return (false && (a)) })"},
		{"ok := a || b", "false 1", "ok := (false && (a)) || b"},
		{"for range a { f() }", "skip", "if false { for range a { f() } }"},
		// These must be refused.
		{"if a && b {}", "true 3", ""},
		{"if a && b {}", "true one", ""},
		{"if a && b {}", "skip 1", ""},
		{"if a {}", "maybe", ""},
		{"switch { case a, b: }", "false", ""},
		{"return", "false", ""},
		{"", "skip", ""},
	} {
		const before, after = "package p\nfunc _() {\nif other {}\n", "\n}"
		got, err := restructure(before+c.code+after, line{"p.go", 3}, c.edit)
		if c.want == "" && err == nil || c.want != "" && got != before+c.want+after {
			t.Errorf("%q makes %q of %q, %v", c.edit, got, c.code, err)
		}
	}
}

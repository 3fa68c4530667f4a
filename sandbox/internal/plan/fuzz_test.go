package plan

import (
	"strings"
	"testing"

	"box/policy"
	"box/sandbox/internal/workspace/git"
)

func FuzzCallersGitConfig(f *testing.F) {
	f.Add("[user]\n\tname = \"A \\\"B\\\"\\n[http]\\nextraHeader = x\"\n[credential]\n\thelper = dummy\n")
	f.Add("[User \"x\"]\nEmail\n[pull]\nff=only ; note\n")
	f.Fuzz(func(t *testing.T, text string) {
		if lower := strings.ToLower(text); strings.Contains(lower, "include") || strings.Contains(lower, "/") {
			return // it could name any of the tester's files
		}
		config := &gitConfig{planner: &planner{policy: policy.Default()}, keys: strings.Fields(gitTool.keys)}
		settings, _ := git.Parse(text)
		copied := config.filter(settings, "/")
		settings, ok := git.Parse(copied)
		for _, s := range settings {
			if !matchesAny(strings.Fields(gitTool.keys+" "+gitTool.commands), plainKey(s.Name())) {
				t.Errorf("%s reaches the jail", s.Name())
			}
		}
		if !ok {
			t.Errorf("%q cannot be read", copied)
		}
	})
}

func FuzzSettings(f *testing.F) {
	for _, c := range settingsCases {
		f.Add(c.text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, format := range []format{lines, sections, yaml, tables, elements} {
			format(text, &filter{keys: []string{"*"}}) // it must not panic
			// XML keeps its root element.
			if copied, _ := format(text, &filter{}); copied != "" && copied[0] != '<' {
				t.Errorf("with no known key, %q reaches the jail", copied)
			}
		}
	})
}

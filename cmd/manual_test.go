package cmd

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"box/policy"
)

// These tests read every page. The scripts named manual run the examples.

func eachMatch(t *testing.T, pattern string, check func(page string, groups []string)) {
	pages, _ := filepath.Glob("../docs/*.md")
	found := 0
	for _, page := range append(pages, "../README.md") {
		text, err := os.ReadFile(page)
		if err != nil {
			t.Fatal(err)
		}
		for _, groups := range regexp.MustCompile(pattern).FindAllStringSubmatch(string(text), -1) {
			check(page, groups[1:])
			found++
		}
	}
	if found == 0 {
		t.Errorf("no page has %s", pattern)
	}
}

func TestManualNamesRealCommandsAndFlags(t *testing.T) {
	root, subcommand, flag := newRoot(), regexp.MustCompile(`^[a-z]+$`), regexp.MustCompile(`^\[?(--?[a-z][a-z-]*)`)
	root.InitDefaultCompletionCmd()
	known := offered(root)
	checkLine := func(page, line string) {
		own, _, _ := strings.Cut(line, " -- ")
		words := strings.Fields(own)
		c, rest, _ := root.Find(words)
		if c.HasSubCommands() && len(rest) > 0 && subcommand.MatchString(rest[0]) {
			t.Errorf("%s: `box %s` is no command", page, line)
		}
		for _, word := range words {
			if name := flag.FindStringSubmatch(word); name != nil && !isCobras(name[1]) && !slices.Contains(known, c.CommandPath()+" "+name[1]) {
				t.Errorf("%s: `%s` has no flag %s", page, c.CommandPath(), name[1])
			}
		}
	}
	eachMatch(t, "`box ([^`|&]+)", func(page string, groups []string) { checkLine(page, groups[0]) })
	eachMatch(t, "(?ms)^```(?:sh|console|yaml)\n(.*?)^```", func(page string, groups []string) {
		for _, line := range regexp.MustCompile(`(?m)^[^#\n]*?\bbox ([a-z][^#|&\n]*)`).FindAllStringSubmatch(groups[0], -1) {
			checkLine(page, line[1])
		}
	})
}

func isCobras(flag string) bool { return flag == "--help" || flag == "--version" }

func TestManualsPoliciesAreValid(t *testing.T) {
	eachMatch(t, "(?ms)^```toml\n(.*?)^```", func(page string, groups []string) {
		file := t.TempDir() + "/sandbox.toml"
		err := os.WriteFile(file, []byte(groups[0]), 0o644)
		var p *policy.Policy
		if err == nil {
			p, err = policy.Load(file)
		}
		if err == nil {
			err = p.Validate()
		}
		if err != nil {
			t.Errorf("%s: %v", page, err)
		}
	})
}

func TestManualsLinksLeadToHeadings(t *testing.T) {
	eachMatch(t, `\]\(([\w/.-]+\.md|)(?:#([\w-]+))?\)`, func(page string, groups []string) {
		target := page
		if groups[0] != "" {
			target = filepath.Join(filepath.Dir(page), groups[0])
		}
		text, err := os.ReadFile(target)
		heading := regexp.MustCompile(`(?im)^#+ ` + strings.ReplaceAll(groups[1], "-", `\W+`) + `$`)
		if err != nil || groups[1] != "" && !heading.MatchString(strings.ReplaceAll(string(text), "'", "")) {
			t.Errorf("%s: the link to %s#%s leads nowhere", page, groups[0], groups[1])
		}
	})
}

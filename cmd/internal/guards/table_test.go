package main

import (
	"cmp"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

const top = "../../.."

func mustRead(t *testing.T, pattern string) (text string) {
	files, _ := filepath.Glob(top + "/" + pattern)
	for _, file := range files {
		content, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		text += string(content)
	}
	return text
}

// shortName is a script's name, or else the test's.
func shortName(g guard) string {
	test, below, _ := strings.Cut(g.Test, "/")
	if test == "TestScripts" || test == "TestNetwork" {
		return below
	}
	return test
}

func TestEachGuardStillMatchesTheCode(t *testing.T) {
	guards, err := readGuards(top)
	if err != nil || len(guards) == 0 {
		t.Fatalf("%d guards, %v", len(guards), err)
	}
	for _, g := range guards {
		if files, err := g.removed(); len(files) == 0 {
			t.Errorf("%s: nothing is removed: %v", g.name, err)
		}
		if _, err := regexp.Compile(g.Says); err != nil || g.Says == "" {
			t.Errorf("%s: says must be a pattern: %v", g.name, err)
		}
		name := shortName(g)
		if mustRead(t, "testdata/*/"+name+".txtar") == "" && !strings.Contains(mustRead(t, cmp.Or(g.Package, "cmd")+"/*_test.go"), "func "+name+"(") {
			t.Errorf("%s: there is no test %s", g.name, g.Test)
		}
	}
}

func TestThreatModelNamesOnlyTestsThatCatchAGuard(t *testing.T) {
	guards, err := readGuards(top)
	if err != nil {
		t.Fatal(err)
	}
	catching := map[string]bool{}
	for _, g := range guards {
		catching[shortName(g)] = true
	}
	_, promises, _ := strings.Cut(mustRead(t, "docs/threat-model.md"), "| Fails without it |\n|---|---|---|\n")
	promises, _, _ = strings.Cut(promises, "\n\n")
	for row := range strings.SplitSeq(promises, "\n") {
		cells := strings.Split(strings.Trim(row, "| "), " | ")
		for name := range strings.SplitSeq(cells[len(cells)-1], ", ") {
			if !catching[strings.Trim(name, "`")] {
				t.Errorf("no guard has the test %q, in the row %s", name, row)
			}
		}
	}
}

func TestSharesGiveEachGuardOneTurn(t *testing.T) {
	var guards []guard
	for _, name := range "abcdefg" {
		guards = append(guards, guard{name: string(name)})
	}
	var tried string
	for turn := 100; turn < 103; turn++ {
		for _, g := range share(guards, 3, turn) {
			tried += g.name
		}
		tried += " "
	}
	if want := "be cf adg "; tried != want {
		t.Errorf("three turns try %q, want %q", tried, want)
	}
}

package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/BurntSushi/toml"
)

// A guard is code that keeps a promise, with the way to remove it and the test that must then fail.
type guard struct {
	name string
	// Edits each are a word for restructure, or a text and its replacement. The first is for the line
	// that ends in "// guard: NAME", the second for the one with "// guard: NAME (2)", and so on.
	Edits []any
	// lines has the marked line of each edit.
	lines []line
	// Test is a test of ./cmd, or of Package, with its subtests.
	Test, Package string
	// Says matches the reason for which the test fails.
	Says string
	// Root is true for a promise about root. The rest are tried as an ordinary user.
	Root bool
}

// readGuards reads the tables of the checkout at top.
func readGuards(top string) ([]guard, error) {
	files, globErr := filepath.Glob(top + "/testdata/guards/*.toml")
	marked, err := readMarkers(top)
	if err := errors.Join(globErr, err); err != nil {
		return nil, err
	}
	var guards []guard
	for _, file := range files {
		var table map[string]guard
		read, err := toml.DecodeFile(file, &table)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", file, err)
		}
		if unknown := read.Undecoded(); len(unknown) > 0 {
			return nil, fmt.Errorf("%s: unknown key %s", file, unknown[0])
		}
		for _, key := range read.Keys() {
			if g := table[key[0]]; len(key) == 1 {
				g.name = strings.TrimSuffix(filepath.Base(file), ".toml") + ": " + key[0]
				if g.lines, err = marked.take(key[0], len(g.Edits)); err != nil {
					return nil, err
				}
				guards = append(guards, g)
			}
		}
	}
	for name, at := range marked {
		return nil, fmt.Errorf("%s: no table has the guard %q", at, name)
	}
	return guards, nil
}

// removed returns the files as they are without the guard, by their paths.
func (g guard) removed() (map[string]string, error) {
	files := map[string]string{}
	for i, at := range g.lines {
		text, err := os.ReadFile(at.file)
		if err == nil {
			files[at.file], err = edited(cmp.Or(files[at.file], string(text)), at, g.Edits[i])
		}
		if err != nil {
			return nil, err
		}
	}
	return files, nil
}

func edited(source string, at line, edit any) (string, error) {
	pair, _ := edit.([]any)
	if len(pair) != 2 {
		return restructure(source, at, fmt.Sprint(edit))
	}
	lines, old := strings.Split(source, "\n"), fmt.Sprint(pair[0])
	code, _, _ := strings.Cut(lines[at.index], marker)
	if count := strings.Count(code, old); count != 1 {
		return "", fmt.Errorf("%s has %q %d times, and must have it once", at, old, count)
	}
	lines[at.index] = strings.Replace(code, old, fmt.Sprint(pair[1]), 1)
	return strings.Join(lines, "\n"), nil
}

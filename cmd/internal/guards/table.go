package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/BurntSushi/toml"
)

// A guard is code that keeps a promise, with the way to remove it and the test that must then fail.
type guard struct {
	name string
	// Edits each hold a text and its replacement. The first is for the line that ends in
	// "// guard: NAME", the second for the one with "// guard: NAME (2)", and so on.
	Edits [][2]string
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
	files, err := filepath.Glob(top + "/testdata/guards/*.toml")
	if err != nil {
		return nil, err
	}
	marked, err := readMarkers(top)
	if err != nil {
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
	for i, edit := range g.Edits {
		at := g.lines[i]
		if _, read := files[at.file]; !read {
			text, err := os.ReadFile(at.file)
			if err != nil {
				return nil, err
			}
			files[at.file] = string(text)
		}
		lines := strings.Split(files[at.file], "\n")
		code, _, _ := strings.Cut(lines[at.index], marker)
		if count := strings.Count(code, edit[0]); count != 1 {
			return nil, fmt.Errorf("%s has %q %d times, and must have it once", at, edit[0], count)
		}
		lines[at.index] = strings.Replace(code, edit[0], edit[1], 1)
		files[at.file] = strings.Join(lines, "\n")
	}
	return files, nil
}

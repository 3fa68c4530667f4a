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
	// Edits each hold a file, a text that it has once, and the replacement.
	Edits [][3]string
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
				guards = append(guards, g)
			}
		}
	}
	return guards, nil
}

// removed returns the files as they are without the guard, by their paths.
func (g guard) removed(top string) (map[string]string, error) {
	files := map[string]string{}
	for _, edit := range g.Edits {
		path := filepath.Join(top, edit[0])
		if _, read := files[path]; !read {
			text, err := os.ReadFile(path)
			if err != nil {
				return nil, err
			}
			files[path] = string(text)
		}
		if count := strings.Count(files[path], edit[1]); count != 1 {
			return nil, fmt.Errorf("%s has %q %d times, and must have it once", edit[0], edit[1], count)
		}
		files[path] = strings.Replace(files[path], edit[1], edit[2], 1)
	}
	return files, nil
}

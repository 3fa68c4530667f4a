package main

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// marker ends a line of the source that is a guard. Names follow it, with "; " between them.
const marker = " // guard: "

type line struct {
	file  string
	index int
}

func (l line) String() string { return fmt.Sprintf("%s:%d", l.file, l.index+1) }

// markers holds the marked lines, by name.
type markers map[string]line

func readMarkers(top string) (markers, error) {
	found := markers{}
	return found, filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
		switch kind := filepath.Ext(path); {
		case err != nil:
			return err
		case entry.IsDir() && path != top && (entry.Name()[0] == '.' || entry.Name() == "guards" || entry.Name() == "testdata"):
			return fs.SkipDir
		case kind != ".go" && kind != ".c":
			return nil
		}
		text, err := os.ReadFile(path)
		for i, code := range strings.Split(string(text), "\n") {
			if _, names, isMarked := strings.Cut(code, marker); isMarked {
				for name := range strings.SplitSeq(names, "; ") {
					if other, twice := found[name]; twice {
						return fmt.Errorf("%s and %s both mark the guard %q", other, line{path, i}, name)
					}
					found[name] = line{path, i}
				}
			}
		}
		return err
	})
}

// take removes a guard's markers, and returns their lines.
func (m markers) take(name string, count int) (lines []line, err error) {
	for i := range count {
		key := name
		if i > 0 {
			key = fmt.Sprintf("%s (%d)", name, i+1)
		}
		at, found := m[key]
		if !found {
			return nil, fmt.Errorf("no line of the source ends in %q", marker+key)
		}
		delete(m, key)
		lines = append(lines, at)
	}
	return lines, nil
}

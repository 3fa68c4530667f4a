package agent

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/BurntSushi/toml"
	"github.com/hashicorp/go-envparse"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxSettings bounds one file of the user's. Claude Code's .claude.json grows with each project.
const maxSettings = 64 << 20

// setUp is the user's own set-up of an agent. Nothing in it comes from a project.
type setUp struct {
	*Agent
	folder string
	// configs has the parsed settings by file name, and main is the first of them, which may be empty.
	configs map[string]object
	main    object
	// variables has those of the environment, and those that the client would take from the user's files.
	variables map[string]string
	// host runs the user's own programs.
	host host
}

func (a *Agent) readSetUp() (s *setUp, err error) {
	s = &setUp{Agent: a, configs: map[string]object{}, variables: map[string]string{}}
	if s.folder, err = filepath.Abs(a.userFolder()); err != nil {
		return nil, err
	}
	first := strings.Fields(a.client.configs)[0]
	for _, file := range append(s.glob(a.client.configs), filepath.Join(s.folder, first)) {
		if s.configs[filepath.Base(file)], err = readConfig(file); err != nil {
			return nil, err
		}
	}
	s.main = s.configs[first]
	for _, file := range slices.Backward(s.glob(a.client.envFiles)) {
		data, err := readText(file)
		if err != nil {
			return nil, fmt.Errorf("%s cannot be read: %w", file, err)
		}
		// The clients skip what they cannot parse too, and no login or address has several lines.
		for line := range bytes.Lines(data) {
			more, _ := envparse.Parse(bytes.NewReader(line))
			maps.Copy(s.variables, more)
		}
	}
	for _, entry := range os.Environ() {
		if name, value, _ := strings.Cut(entry, "="); value != "" {
			s.variables[name] = value
		}
	}
	// Claude Code's settings can have variables, which win.
	for name, value := range table(s.main, "env") {
		if s.variables[name] = textAt(s.main, "env", name); s.variables[name] == "" {
			s.variables[name] = strings.Trim(compact(value), `"`)
		}
	}
	return s, nil
}

// glob returns the paths that a list of a client's names.
func (s *setUp) glob(list string) (paths []string) {
	for pattern := range strings.FieldsSeq(list) {
		dir := s.folder
		if rest, inHome := strings.CutPrefix(pattern, "~/"); inHome {
			dir, pattern = os.Getenv("HOME"), rest
		} else if rest, isBeside := strings.CutPrefix(pattern, "../"); isBeside {
			dir, pattern = filepath.Dir(dir), rest
		}
		names, _ := fs.Glob(os.DirFS(dir), pattern) // the patterns are valid
		for _, name := range names {
			paths = append(paths, filepath.Join(dir, name))
		}
	}
	return paths
}

// linksBelow lists the links that lead out of some folders, as dotfile managers make them. It looks at only so many folders, the nearest first.
func linksBelow(tops []string) (links []string) {
	const mostFolders = 500
	folders := slices.Clone(tops)
	for i := 0; i < min(len(folders), mostFolders); i++ {
		entries, _ := os.ReadDir(folders[i]) // a file has none
		for _, entry := range entries {
			path := filepath.Join(folders[i], entry.Name())
			if entry.IsDir() && entry.Name() != "node_modules" && entry.Name() != ".git" {
				folders = append(folders, path)
			} else if entry.Type() == fs.ModeSymlink {
				target, err := filepath.EvalSymlinks(path)
				if _, isInside := below(destination(folders[i]), target); err == nil && !isInside {
					links = append(links, path)
				}
			}
		}
	}
	return links
}

// readText returns nothing for a file that is not there, or is a folder, as a virtualenv named .env is.
func readText(path string) ([]byte, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return nil, err
	} else if info.Size() > maxSettings {
		return nil, fmt.Errorf("it is larger than %d MB", maxSettings>>20)
	}
	return io.ReadAll(transform.NewReader(file, unicode.BOMOverride(transform.Nop)))
}

// readConfig parses TOML or JSON, by the file's name. A file that is not there is empty.
func readConfig(path string) (object, error) {
	config := object{}
	data, err := readText(path)
	switch {
	case err != nil:
	case filepath.Ext(path) == ".toml":
		err = toml.Unmarshal(data, &config)
	// Few files have comments, and their parser is the slower one.
	case json.Unmarshal(data, &config) != nil:
		var d *document
		if d, err = parseDocument(data, true); err == nil {
			d.root.Standardize()
			err = json.Unmarshal(d.root.Pack(), &config)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("%s cannot be read, so box cannot tell its secrets from its settings: %w", path, err)
	}
	if config == nil {
		return object{}, nil
	}
	return config, nil
}

func encodeConfig(name string, config object) (string, error) {
	if filepath.Ext(name) == ".toml" {
		data, err := toml.Marshal(config)
		return string(data), err
	}
	var data strings.Builder
	encoder := json.NewEncoder(&data)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	err := encoder.Encode(config)
	return data.String(), err
}

// table returns the table at a path of keys, or nil.
func table(from object, path ...string) object {
	for _, key := range path {
		from, _ = from[key].(object)
	}
	return from
}

// textAt returns the string at a path of keys, or "".
func textAt(from object, path ...string) string {
	last := len(path) - 1
	text, _ := table(from, path[:last]...)[path[last]].(string)
	return text
}

// put sets the value at a path of keys, and makes the tables on the way.
func put(into object, value any, path ...string) {
	last := len(path) - 1
	for _, key := range path[:last] {
		if table(into, key) == nil {
			into[key] = object{}
		}
		into = table(into, key)
	}
	into[path[last]] = value
}

// only returns a table with some of another's keys.
func only(from object, keys ...string) object {
	kept := object{}
	for _, key := range keys {
		if value, has := from[key]; has {
			kept[key] = value
		}
	}
	return kept
}

// compact spells, as JSON, a value that was made here or parsed from JSON.
func compact(value any) string {
	data, _ := json.Marshal(value) // such values cannot fail
	return string(data)
}

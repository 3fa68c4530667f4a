package plan

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// addTable shows what the table of toolchains names. path is the caller's PATH.
func (pl *planner) addTable(path []string) {
	found := map[string]bool{}
	onPath := func(name string) bool {
		if _, known := found[name]; !known {
			found[name] = slices.ContainsFunc(path, func(dir string) bool { return isProgram(filepath.Join(dir, name)) })
		}
		return found[name]
	}
	places := pl.newPlaces()
	var pins []string
	for _, t := range toolchains {
		folder, isThere := places.locate(t)
		if isThere {
			pl.hideParts(folder, t.secret) // guard: a toolchain's credentials
		}
		isUsed := (isThere || t.prepare != nil) && (t.programs == "" || slices.ContainsFunc(strings.Fields(t.programs), onPath))
		inside := filepath.Join(pl.Home, t.folder)
		if isThere && isUsed {
			inside = pl.addToolchain(t, folder)
		} else if t.folder == "" {
			continue
		}
		if isUsed {
			pins = append(pins, strings.Fields(t.pins)...)
		}
		if isUsed && t.prepare != nil {
			t.prepare(pl, folder)
		}
		// A tool makes the caches that are missing, and it need not be on PATH: the project may bring it.
		for part := range strings.FieldsSeq(t.cache) {
			pl.Caches = append(pl.Caches, filepath.Join(inside, part))
		}
	}
	slices.Sort(pins)
	for _, file := range pl.filesAbove(slices.Compact(pins)...) {
		pl.addCallers(ReadOnly, file)
	}
}

// places finds the table's folders. Nearly all are in one of a few, and listing those is quicker than a call for each row.
type places struct {
	home   string
	env    map[string]string
	listed map[string][]string
}

func (pl *planner) newPlaces() places {
	p := places{pl.SpelledHome, make(map[string]string, len(pl.caller.Env)), map[string][]string{}}
	for _, entry := range pl.caller.Env {
		name, value, _ := strings.Cut(entry, "=")
		p.env[name] = value
	}
	return p
}

// locate returns a toolchain's folder on the host. One that a variable names counts as there, since the tool will make it.
func (p places) locate(t toolchain) (folder string, isThere bool) {
	if moved, _, _ := strings.Cut(p.env[t.variable], ":"); t.variable != "" && filepath.IsAbs(moved) {
		return filepath.Clean(moved), true
	}
	if t.folder == "" {
		return "", false
	}
	base, rest := p.home, t.folder
	for _, xdg := range xdgFolders {
		if below, ok := strings.CutPrefix(t.folder, xdg.usual); ok {
			if base, rest = p.env[xdg.variable], below; !filepath.IsAbs(base) {
				base = p.home + "/" + xdg.usual
			}
		}
	}
	folder = filepath.Join(base, rest)
	first, _, isDeeper := strings.Cut(rest, "/")
	if names := p.list(base); len(names) < maxListed && !slices.Contains(names, first) {
		return folder, false
	} else if len(names) < maxListed && !isDeeper {
		return folder, true
	}
	return folder, exists(folder)
}

// maxListed bounds the time that a crowded folder takes.
const maxListed = 200

func (p places) list(dir string) []string {
	if _, known := p.listed[dir]; !known {
		p.listed[dir] = namesIn(dir, maxListed)
	}
	return p.listed[dir]
}

// namesIn returns up to n of a folder's names, or with 0 all.
func namesIn(dir string, n int) []string {
	folder, err := os.OpenFile(dir, os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return nil
	}
	defer folder.Close()
	names, _ := folder.Readdirnames(n) // what cannot be listed shows nothing
	return names
}

// addToolchain returns the folder's place in the jail.
func (pl *planner) addToolchain(t toolchain, folder string) string {
	usual := filepath.Join(pl.Home, t.folder)
	pl.addParts(Cache, folder, t.cache)
	pl.addParts(ReadOnly, folder, t.read)
	if folder == filepath.Join(pl.SpelledHome, t.folder) {
		return usual
	}
	if t.variable != "" {
		pl.Fallbacks[t.variable] = folder
	} else {
		// The XDG variables are not passed, so the tool looks in the usual place.
		pl.wanted = append(pl.wanted, Mount{Kind: Link, Path: usual, Text: folder, rank: rankFiller})
	}
	target, _ := pl.followForToolchain(folder)
	if target == "" {
		return usual
	}
	// Outside home the folder may not exist in the jail, and the tool could not make its cache there.
	if t.cache != "" && !Within(target, pl.Home) {
		pl.add(Private, target, rankFiller)
	}
	return target
}

// filesAbove finds the files of some names in the folders above the workspace.
// It takes no link, since such a folder may be part of the repository.
func (pl *planner) filesAbove(names ...string) (files []string) {
	for dir := pl.Workspace; dir != "/" && dir != pl.Home; {
		dir = filepath.Dir(dir)
		for _, name := range names {
			if info, err := os.Lstat(filepath.Join(dir, name)); err == nil && info.Mode().IsRegular() { // guard: a pin is no link
				files = append(files, filepath.Join(dir, name))
			}
		}
	}
	return files
}

package plan

import (
	"cmp"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
)

// A Pointer is a place where a project names a folder outside itself.
type Pointer struct{ From, To string }

// A manifest is a kind of file that can name such folders. pattern's group is a path from the file's folder.
type manifest struct {
	name    string
	pattern *regexp.Regexp
}

// A pattern finds too much rather than too little, since only a folder that the host has and the jail lacks counts.
var manifests = sync.OnceValue(func() []manifest {
	path := regexp.MustCompile(`\bpath(?:\s*=>|\s*[=:])\s*["']?([./][^"'\s,}]*)`)
	return []manifest{
		{"go.mod", regexp.MustCompile(`=>\s*"?([./][^"\s]*)`)},
		{"go.work", regexp.MustCompile(`(?m)(?:^|\s)"?(\.\./[^"\s]*|/[^/"\s][^"\s]*)`)},
		{"package.json", regexp.MustCompile(`"(?:file|link|portal):([^"]+)"`)},
		{"composer.json", regexp.MustCompile(`"url"\s*:\s*"([./][^"*]*)`)},
		{"Cargo.toml", path}, {"pyproject.toml", path}, {"Gemfile", path}, {"pubspec.yaml", path}, {"mix.exs", path}, {"Package.swift", path},
	}
})

// Missing lists the folders that the project or the caller's variables point to, and that the jail lacks.
// The project is no reason to show them: a repository must not grant itself access.
func (pl *Plan) Missing(getenv func(string) string) (missing []Pointer) {
	if pl.Inside != "" {
		return nil
	}
	note := func(from, to string) {
		to = Destination(to)
		isNew := !slices.ContainsFunc(missing, func(p Pointer) bool { return Within(to, p.To) })
		if isNew && isDir(to) && pl.Lacks(to) && !pl.HasPlace(to) && !Within(to, pl.Workspace) && pl.Hint("--read", to) != "" && !pl.isPersonal(to) { // guard: no hint opens home's secrets
			missing = append(missing, Pointer{from, to})
		}
	}
	for _, m := range manifests() {
		for _, match := range m.pattern.FindAllStringSubmatch(readSmall(filepath.Join(pl.Workspace, m.name)), maxPointers) {
			if path := match[1]; filepath.IsAbs(path) {
				note(m.name, path)
			} else {
				note(m.name, pl.Workspace+"/"+path)
			}
		}
	}
	for _, venv := range []string{getenv("VIRTUAL_ENV"), pl.Workspace + "/.venv", pl.Workspace + "/venv"} {
		for _, folder := range editableInstalls(venv) {
			note("an editable install", folder)
		}
	}
	for _, name := range namesIn(pl.Workspace+"/node_modules", 10*maxPointers) {
		if _, err := os.Readlink(pl.Workspace + "/node_modules/" + name); err == nil {
			note("a link in node_modules", pl.Workspace+"/node_modules/"+name)
		}
	}
	for _, variable := range searchVariables {
		for _, folder := range filepath.SplitList(getenv(variable)) {
			if filepath.IsAbs(folder) && pl.Image == nil {
				note(variable, folder)
			}
		}
	}
	return missing
}

const maxPointers = 200

// isPersonal is true in home's dot-entries, where box should not suggest a grant on a repository's word.
func (pl *Plan) isPersonal(path string) bool { return strings.HasPrefix(path, pl.Home+"/.") }

// finderPaths matches the folders in the module by which setuptools finds an editable install.
var finderPaths = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`': '(/[^']+)'`) })

// editableInstalls lists the folders that a virtualenv adds to Python's search.
func editableInstalls(venv string) (folders []string) {
	if !filepath.IsAbs(venv) {
		return nil
	}
	for _, python := range namesIn(venv+"/lib", maxPointers) {
		site := filepath.Join(venv, "lib", python, "site-packages")
		for _, name := range namesIn(site, 10*maxPointers) {
			switch {
			case strings.HasSuffix(name, ".pth"):
				for line := range strings.Lines(readSmall(site + "/" + name)) {
					if filepath.IsAbs(line) {
						folders = append(folders, strings.TrimSpace(line))
					}
				}
			case strings.HasPrefix(name, "__editable__") && strings.HasSuffix(name, "_finder.py"):
				for _, match := range finderPaths().FindAllStringSubmatch(readSmall(site+"/"+name), maxPointers) {
					folders = append(folders, match[1])
				}
			}
		}
	}
	return folders[:min(len(folders), maxPointers)]
}

// addEditableInstalls shows the packages that the caller's active environment has from source folders, and
// not what lies beside them. An environment that a command could have written shows nothing.
func (pl *planner) addEditableInstalls() {
	spelled := cmp.Or(pl.caller.Getenv("VIRTUAL_ENV"), pl.caller.Getenv("CONDA_PREFIX"))
	if !filepath.IsAbs(spelled) {
		return
	}
	venv, found := pl.followForToolchain(spelled)
	mayBeWritten := func(m Mount) bool { return m.Kind == Writable && (Within(venv, m.Path) || Within(m.Path, venv)) }
	if !found || pl.inWorkspace(venv) || pl.Repository != nil && Within(venv, pl.Repository.Top) || slices.ContainsFunc(pl.wanted, mayBeWritten) { // guard: a project's editable install grants nothing
		return
	}
	for _, folder := range editableInstalls(venv) {
		packages := []string{folder}
		if !exists(folder + "/__init__.py") {
			packages = nil
			for _, name := range namesIn(folder, maxPointers) {
				packages = append(packages, filepath.Join(folder, name))
			}
		}
		for _, path := range packages {
			if !exists(path + "/__init__.py") { // guard: only an editable install's packages
				continue
			}
			// A link in another project is as little to be trusted as one in this.
			if target, found := pl.followForToolchain(path); found && target == filepath.Join(Destination(folder), strings.TrimPrefix(path, folder)) && !pl.inWorkspace(target) {
				pl.add(ReadOnly, target, rankToolchain)
				pl.hideParts(target, ".env .git")
			}
		}
	}
}

func readSmall(path string) string { return readStart(path, 256<<10) }

// readStart returns the start of a regular file, or "". It does not wait for a FIFO's writer.
func readStart(path string, most int64) string {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return ""
	}
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return ""
	}
	defer file.Close()
	// It may have been replaced meanwhile.
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return ""
	}
	text, _ := io.ReadAll(io.LimitReader(file, most))
	return string(text)
}

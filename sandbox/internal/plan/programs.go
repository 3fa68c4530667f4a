package plan

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// addToolchains shows the programs that the caller's PATH leads to, with what
// they need. It reads the caller's variables, never the policy's.
func (pl *planner) addToolchains(program string) {
	path := slices.DeleteFunc(filepath.SplitList(pl.caller.Getenv("PATH")), func(dir string) bool { return !filepath.IsAbs(dir) })
	for _, dir := range path {
		pl.addPathEntry(filepath.Clean(dir), program == "")
	}
	for _, venv := range []string{".venv", "venv"} {
		pl.addBaseInterpreter(filepath.Join(pl.Workspace, venv, "bin"))
	}
	pl.addTable(path)
	pl.addEditableInstalls()
	// Searching the system's folders for links would be slow, so only the command's own link is followed.
	if i := slices.IndexFunc(path, func(dir string) bool { return isProgram(filepath.Join(dir, program)) }); i >= 0 && !strings.Contains(program, "/") {
		pl.addLinkedProgram(filepath.Join(path[i], program))
	}
}

func (pl *planner) addParts(kind Kind, folder, parts string) {
	for part := range strings.FieldsSeq(parts) {
		if target, found := pl.followForToolchain(filepath.Join(folder, part)); found {
			if pl.add(kind, target, rankToolchain); kind == Cache {
				pl.Caches = append(pl.Caches, target)
			}
		}
	}
}

func (pl *planner) hideParts(folder, parts string) {
	for part := range strings.FieldsSeq(parts) {
		if target, _, err := resolve(filepath.Join(folder, part)); err == nil {
			pl.hide(target)
		}
	}
}

// followForToolchain resolves a path that nobody granted. It returns "" for one that would show
// too much, or that leads through a link in the workspace: a repository must not grant itself access.
func (pl *planner) followForToolchain(path string) (target string, found bool) {
	target, links, err := resolve(path)
	steered := slices.ContainsFunc(links, func(link Mount) bool { return pl.inWorkspace(link.Path) })
	if steered || pl.tooWide(target) { // guard: home on PATH; a link on PATH in the workspace
		return "", false
	}
	if err == nil {
		pl.wanted = append(pl.wanted, links...)
	}
	return target, err == nil
}

// sharedFolders hold other programs' data and sockets.
var sharedFolders = []string{"/tmp", "/var/tmp", "/var/lib", "/run/user", "/dev/shm"}

// tooWide reports a path that is, or is above, a folder with other programs' data or the caller's secrets.
func (pl *planner) tooWide(path string) bool {
	personal := []string{pl.Home + "/.local/share", pl.Home + "/.config", pl.Home + "/.cache", pl.Home + "/.local/state", pl.Home + "/.ssh"}
	return IsKernelPath(path) || slices.ContainsFunc(slices.Concat(sharedFolders, personal), func(dir string) bool { return Within(dir, path) })
}

func (pl *planner) inWorkspace(path string) bool {
	return Within(path, pl.Workspace) && !IsHomeDotEntry(pl.Homes, pl.relative(path))
}

func (pl *planner) addPathEntry(spelled string, searchSystem bool) {
	dir, found := pl.followForToolchain(spelled)
	if !found || !isDir(dir) || pl.searched[dir] {
		return
	}
	pl.searched[dir] = true
	if pl.inWorkspace(dir) {
		pl.addBaseInterpreter(dir)
		return
	}
	if !searchSystem && inSystem(dir) && !Within(dir, "/usr/local") {
		return
	}
	pl.addProgramFolder(dir)
	entries, _ := os.ReadDir(dir) // what cannot be listed shows nothing more
	isPlain := map[string]bool{}
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		if entry.Type() == fs.ModeSymlink {
			if !inSystem(dir) || !staysInSystem(path, isPlain) {
				pl.addLinkedProgram(path)
			}
		} else if (!inSystem(dir) || Within(dir, "/usr/local")) && looksLikeKey(entry) { // guard: a key among programs
			pl.hide(path)
		}
	}
}

// staysInSystem is a quick test for the hundreds of links among the system's programs, which lead
// into only a few folders. isPlain remembers which of those are the system's, with no link on the way.
func staysInSystem(link string, isPlain map[string]bool) bool {
	for range maxLinks {
		text, err := os.Readlink(link)
		if err != nil {
			return true
		} else if !filepath.IsAbs(text) {
			text = filepath.Dir(link) + "/" + text
		}
		dir, _ := filepath.Split(text)
		if _, known := isPlain[dir]; !known {
			target, links, _ := resolve(dir)
			isPlain[dir] = inSystem(target) && len(links) == 0
		}
		if link = filepath.Clean(text); !isPlain[dir] {
			return false
		}
	}
	return false
}

// looksLikeKey picks out a private file that someone keeps among their programs.
func looksLikeKey(entry fs.DirEntry) bool {
	info, err := entry.Info()
	if err != nil || !info.Mode().IsRegular() || info.Mode()&0o111 != 0 || strings.HasPrefix(entry.Name(), "activate") {
		return false
	}
	return info.Mode()&0o044 == 0 || strings.HasPrefix(entry.Name(), ".")
}

func (pl *planner) addProgramFolder(dir string) {
	if pl.seenBins[dir] || inSystem(dir) {
		return
	}
	pl.seenBins[dir] = true
	pl.addParts(ReadOnly, dir, ".")
	prefix := filepath.Dir(dir)
	if name := filepath.Base(dir); name != "bin" && name != "condabin" || Within(pl.Home, prefix) {
		return
	}
	if Within(prefix, "/opt") && prefix != "/opt" {
		pl.addParts(ReadOnly, prefix, ".")
	}
	l := layouts[slices.IndexFunc(layouts, func(l layout) bool { return l.marker == "." || exists(filepath.Join(prefix, l.marker)) })]
	pl.addParts(ReadOnly, prefix, l.read)
	pl.addParts(Cache, prefix, l.cache)
	pl.hideParts(prefix, l.secret) // guard: conda's credentials
	if l.marker == "pyvenv.cfg" {
		pl.addBaseInterpreter(dir)
	}
}

// addLinkedProgram shows the installation that a link among programs leads to.
func (pl *planner) addLinkedProgram(link string) {
	if !isProgram(link) {
		return
	}
	program, found := pl.followForToolchain(link)
	if !found || inSystem(program) || pl.inWorkspace(program) {
		return
	}
	dir := filepath.Dir(program)
	if above, _, ok := strings.Cut(program, "/node_modules/"); ok {
		pl.addParts(ReadOnly, above, "node_modules")
	} else if filepath.Base(dir) == "bin" || Within(dir, "/opt") && dir != "/opt" {
		pl.addProgramFolder(dir)
	} else {
		pl.add(ReadOnly, program, rankToolchain)
	}
}

// addBaseInterpreter shows the Python that a virtualenv was made from. The link
// may come from the repository, so it counts only if it leads to a real Python.
func (pl *planner) addBaseInterpreter(venvBin string) {
	python, links, err := resolve(filepath.Join(venvBin, "python"))
	if err != nil || filepath.Base(filepath.Dir(python)) != "bin" || pl.inWorkspace(python) {
		return
	}
	prefix := os.DirFS(filepath.Dir(filepath.Dir(python)))
	if library, _ := fs.Glob(prefix, "lib/p*3*/os.py"); len(library) > 0 { // guard: a virtualenv's link to no Python
		pl.wanted = append(pl.wanted, links...)
		pl.addProgramFolder(filepath.Dir(python))
	}
}

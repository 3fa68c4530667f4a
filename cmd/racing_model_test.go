package cmd_test

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// files is a model of a workspace. A folder's text is isFolder.
type files map[string]file

type file struct {
	mode fs.FileMode
	text string
}

const isFolder = "<folder>"

// openLog is open for writing on the host all along.
const openLog = "server.log"

// readFiles leaves out git's folder, the files that are made to be staged, and the deleted ones that FUSE keeps while they are open.
func readFiles(top string) (files, error) {
	all := files{}
	return all, fs.WalkDir(os.DirFS(top), ".", func(at string, entry fs.DirEntry, err error) error {
		if err != nil || at == "." || strings.HasPrefix(entry.Name(), ".fuse_hidden") {
			return err
		}
		if at == ".git" || at == "staged" {
			return fs.SkipDir
		}
		info, err := entry.Info()
		text := []byte(isFolder)
		if err == nil && !entry.IsDir() {
			text, err = os.ReadFile(filepath.Join(top, at))
		}
		if err == nil {
			all[at] = file{info.Mode().Perm(), string(text)}
		}
		return err
	})
}

// An action is one step of either side. It does nothing where it cannot be done.
type action struct {
	verb, path, to string
	// line is unique, so that no loss can look like another action's result.
	line string
	mode fs.FileMode
}

var (
	modelFolders = []string{"d", "e"}
	modelFiles   = []string{"a", "b", "d/a", "d/b", "e/a"}
	// The host's are blind, since its own read and write could lose what box applied between them.
	hostVerbs = strings.Fields("append append write save save remove chmod move-folder move-folder remove-folder make-folder log stage commit")
	runVerbs  = strings.Fields("append append edit edit write remove chmod move remove-folder make-folder stage commit commit")
)

func randomAction(random *rand.Rand, side string, serial int) action {
	pick := func(from []string) string { return from[random.IntN(len(from))] }
	a := action{verb: pick(runVerbs), path: pick(modelFiles), to: pick(modelFiles), line: fmt.Sprintf("%s%03d", side, serial), mode: 0o700 + fs.FileMode(serial%64)}
	if side == "host" {
		a.verb, a.mode = pick(hostVerbs), a.mode-0o100
	}
	switch {
	case strings.HasSuffix(a.verb, "-folder"):
		a.path, a.to = pick(modelFolders), pick(append(modelFolders, "spare"))
		if a.verb == "move-folder" && random.IntN(2) == 0 {
			a.path, a.to = a.to, a.path
		}
	case a.verb == "log" || a.verb == "append" && side == "run" && random.IntN(8) == 0:
		a.path = openLog
	}
	return a
}

func (f files) do(a action) {
	old, exists := f[a.path]
	fits := func(at string) bool { _, has := f[path.Dir(at)]; return has || path.Dir(at) == "." }
	if !exists {
		old.mode = 0o644
	}
	switch _, taken := f[a.to]; {
	case !fits(a.path):
	case a.verb == "append" || a.verb == "log" || a.verb == "edit" && exists:
		f[a.path] = file{old.mode, old.text + a.line + "\n"}
	case a.verb == "write":
		f[a.path] = file{old.mode, a.line + "\n"}
	case a.verb == "save":
		f[a.path] = file{0o644, a.line + "\n"}
	case a.verb == "make-folder" && !exists:
		f[a.path] = file{0o755, isFolder}
	case !exists:
	case a.verb == "chmod":
		f[a.path] = file{a.mode, old.text}
	case a.verb == "remove-empty-folder" && !slices.ContainsFunc(slices.Collect(maps.Keys(f)), func(at string) bool { return path.Dir(at) == a.path }):
		delete(f, a.path)
	case a.verb == "remove" || a.verb == "remove-folder":
		maps.DeleteFunc(f, func(at string, _ file) bool { return at == a.path || path.Dir(at) == a.path })
	case a.verb == "move" && fits(a.to) || a.verb == "move-folder" && !taken:
		for at, moved := range maps.Clone(f) {
			if at == a.path || path.Dir(at) == a.path {
				delete(f, at)
				f[a.to+at[len(a.path):]] = moved
			}
		}
	}
}

// script is the action as a command does it. One that works with git says whether it did.
func (a action) script() string {
	return map[string]string{
		"append": "echo $line >>$path", "write": "echo $line >$path", "remove": "rm $path", "move": "mv $path " + a.to,
		// An edit reads, takes its time, and saves by rename.
		"edit":  "cp -p $path .saving && sleep 0.02 && echo $line >>.saving && mv .saving $path || rm .saving",
		"chmod": fmt.Sprintf("chmod %o $path", a.mode), "remove-folder": "rm -r $path", "make-folder": "mkdir $path",
		"stage":  "echo $line >staged/$line && git add staged/$line && echo staged $line",
		"commit": "echo $line >staged/$line && git add staged/$line && git commit -qm $line && echo committed $line",
	}[a.verb]
}

// perform is the action as the host does it, each in as few system calls as a program would.
func (a action) perform(top string, log *os.File) error {
	at, text := filepath.Join(top, a.path), []byte(a.line+"\n")
	switch a.verb {
	case "log":
		_, err := log.Write(text)
		return err
	case "append":
		file, err := os.OpenFile(at, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
		if err == nil {
			_, err = file.Write(text)
			err = errors.Join(err, file.Close())
		}
		return err
	case "write":
		return os.WriteFile(at, text, 0o644)
	case "save":
		saving := filepath.Join(top, "staged", ".saving")
		return errors.Join(os.WriteFile(saving, text, 0o644), os.Rename(saving, at), os.RemoveAll(saving))
	case "remove":
		return os.Remove(at)
	case "chmod":
		return os.Chmod(at, a.mode)
	case "make-folder":
		return os.Mkdir(at, 0o755)
	case "remove-folder":
		return errors.Join(os.Rename(at, filepath.Join(top, "staged", ".trash")), os.RemoveAll(filepath.Join(top, "staged", ".trash")))
	}
	// Go refuses to rename onto a folder, as the model does.
	return os.Rename(at, filepath.Join(top, a.to))
}

// orders returns what each order of two sides' actions makes of a workspace.
func (f files) orders(host, run []action) (results []files) {
	if len(host)+len(run) == 0 {
		return []files{f}
	}
	if len(host) > 0 {
		next := maps.Clone(f)
		next.do(host[0])
		results = next.orders(host[1:], run)
	}
	if len(run) > 0 {
		next := maps.Clone(f)
		next.do(run[0])
		results = append(results, next.orders(host, run[1:])...)
	}
	return results
}

// withoutRemovalsOfEdited leaves out the host's removals of the files that the run edits. One that comes between an
// edit's read and its save is lost outside box too, and box sees it only once it watches the folder. See docs/conflicts.md.
func withoutRemovalsOfEdited(host, run []action) []action {
	return slices.DeleteFunc(slices.Clone(host), func(removal action) bool {
		return removal.verb == "remove" && slices.ContainsFunc(run, func(a action) bool { return a.verb == "edit" && a.path == removal.path })
	})
}

// withPaths returns some workspaces with a few paths as they are in another.
func withPaths(all []files, other files, paths []string) (changed []files) {
	for _, f := range all {
		f = maps.Clone(f)
		for _, at := range paths {
			f[at] = other[at]
		}
		changed = append(changed, f)
	}
	return changed
}

// isAmong requires each path to be as in one of some workspaces.
func (f files) isAmong(allowed []files) error {
	paths := maps.Clone(f)
	for _, other := range allowed {
		maps.Copy(paths, other)
	}
	for _, at := range slices.Sorted(maps.Keys(paths)) {
		var could []string
		for _, other := range allowed {
			could = append(could, fmt.Sprintf("%o %q", other[at].mode, other[at].text))
		}
		if is := fmt.Sprintf("%o %q", f[at].mode, f[at].text); !slices.Contains(could, is) {
			return fmt.Errorf("%s is %s, and no order gives that: %s", at, is, slices.Compact(slices.Sorted(slices.Values(could))))
		}
	}
	return nil
}

// Package git reads the few files of a git repository that box must understand.
// It never runs git, which would obey the repository's own configuration.
package git

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

const (
	maxSmallFile = 1 << 20
	maxLargeFile = 256 << 20
)

// Repository is where a work tree keeps its history. Its paths have no links.
type Repository struct {
	Top string
	// Dir holds this work tree's HEAD and index, and Common the objects and refs.
	Dir, Common string
}

// readFile returns nil for anything but a regular file within the limit.
func readFile(path string, limit int64) []byte {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() || info.Size() > limit {
		return nil
	}
	data, _ := io.ReadAll(io.LimitReader(file, limit))
	return data
}

// ReadFile is readFile for a file of any size that git would write.
func ReadFile(path string) []byte { return readFile(path, maxLargeFile) }

func readLine(path string) string { return strings.TrimSpace(string(readFile(path, maxSmallFile))) }

// from resolves a path that a file in dir gives, or returns "".
func from(dir, path string) string {
	if path == "" {
		return ""
	}
	if !filepath.IsAbs(path) {
		path = dir + "/" + path
	}
	resolved, _ := filepath.EvalSymlinks(path)
	return resolved
}

// LinkTarget returns the path in the content of a .git file, or "".
func LinkTarget(content []byte) string {
	if path, ok := strings.CutPrefix(strings.TrimSpace(string(content)), "gitdir: "); ok {
		return path
	}
	return ""
}

// Open returns the repository whose work tree starts at top, or nil. A .git file
// can name any folder on the host, so it counts only if that folder points back.
func Open(top string) *Repository {
	marker := filepath.Join(top, ".git")
	info, err := os.Lstat(marker)
	if top == "" || err != nil {
		return nil
	}
	if info.IsDir() {
		return &Repository{Top: top, Dir: marker, Common: marker}
	}
	dir := from(top, LinkTarget(readFile(marker, maxSmallFile)))
	if dir == "" || dir == top || strings.HasPrefix(dir, top+"/") {
		return nil
	}
	r := &Repository{Top: top, Dir: dir, Common: dir}
	if filepath.Base(filepath.Dir(dir)) == "worktrees" && from(dir, readLine(dir+"/gitdir")) == marker { // guard: a .git file that names a stranger's repository
		r.Common = filepath.Dir(filepath.Dir(dir))
	} else if submodule := Values(dir+"/config", "core.worktree"); len(submodule) != 1 || from(dir, submodule[0]) != top {
		return nil
	}
	if readLine(r.Common+"/HEAD") == "" {
		return nil
	}
	return r
}

// refs reads this work tree's refs by path, and follows links as git does.
func (r *Repository) refs() *Refs {
	return &Refs{read: func(file string) []byte {
		if file == "HEAD" {
			return ReadFile(r.Dir + "/HEAD")
		}
		return ReadFile(r.Common + "/" + file)
	}}
}

// Commit returns the id that HEAD leads to, or "". r may be nil.
func (r *Repository) Commit() string {
	if r == nil {
		return ""
	}
	return r.refs().Commit("HEAD")
}

// Context is Refs.Context for this work tree's index.
func (r *Repository) Context() string { return r.refs().Context("index") }

// TodoRunsCommands reports whether `git rebase --continue` would run a command from this list.
func TodoRunsCommands(todo []byte) bool {
	for line := range strings.Lines(string(todo)) {
		if words := strings.Fields(line); len(words) > 0 && (words[0] == "exec" || words[0] == "x") {
			return true
		}
	}
	return false
}

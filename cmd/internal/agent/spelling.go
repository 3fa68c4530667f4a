package agent

// A file tool need not write the path that its hook is shown. It may tidy, decode or complete it first.

import (
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// targets returns each file that some tool would take a path for, with no links. It fails if they are too many to check.
func targets(spelled, dir string) ([]string, error) {
	const most = 64
	var paths []string
	add := func(path string) {
		if !slices.Contains(paths, path) {
			paths = append(paths, path)
		}
	}
	bare := strings.ReplaceAll(spelled, "\x00", "")
	for _, path := range []string{bare, withoutMention(bare), strings.TrimPrefix(bare, "file://")} { // guard: a file tool drops an @
		if rest, inHome := strings.CutPrefix(path, "~/"); inHome {
			add(os.Getenv("HOME") + "/" + rest)
			// Some tools take ~ for a folder's name. That matters only if it is a link, or the path leaves it again.
			if _, err := os.Lstat(dir + "/~"); err != nil && !strings.Contains(rest, "..") && !strings.Contains(rest, "%") {
				continue
			}
		}
		if !filepath.IsAbs(path) {
			path = dir + "/" + path
		}
		add(path)
	}
	var found []string
	for i := 0; i < len(paths); i++ {
		if i == most {
			return nil, fmt.Errorf("blocked, because box cannot tell which file %.200s is", spelled)
		}
		// Some tools resolve ".." before any link is followed, and some leave it to the kernel.
		target := destination(paths[i])
		found = append(found, target)
		add(target)
		add(filepath.Clean(paths[i]))
		// Gemini CLI decodes percent signs, and does so again after it has followed the links.
		if decoded, err := url.PathUnescape(paths[i]); err == nil { // guard: a file tool decodes percent signs
			add(decoded)
		}
	}
	slices.Sort(found)
	return slices.Compact(found), nil
}

// withoutMention drops the @ with which a user names a file in a prompt.
func withoutMention(path string) string {
	if rest, found := strings.CutPrefix(path, "@"); found {
		return strings.TrimLeft(rest, `/\`)
	}
	return path
}

// pinPath gives Gemini CLI a file tool's relative path as the absolute one that was checked. Otherwise it may look
// for the name in other folders, or start from the repository that is open in the user's editor.
func (a *Agent) pinPath(p payload, dir string) (object, error) {
	path := strings.ReplaceAll(p.text("file_path"), "\x00", "")
	if path == "" || filepath.IsAbs(path) {
		return a.passes, nil
	}
	first, _, _ := strings.Cut(path, "/")
	if _, err := os.Stat(filepath.Join(dir, first)); err != nil {
		path = withoutMention(path)
	}
	path = filepath.Join(dir, path)
	if _, err := os.Stat(path); err != nil && p.Tool == "replace" && p.text("old_string") != "" { // guard: a file tool completes a name
		return nil, fmt.Errorf("blocked, because there is no %.200s; give the file's whole path", path)
	}
	return a.rewrite(p.inputWith("file_path", path)), nil
}

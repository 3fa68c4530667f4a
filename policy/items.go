package policy

import (
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"github.com/bmatcuk/doublestar/v4"
	seccomp "github.com/seccomp/libseccomp-golang"
)

// An itemRule checks one item of a list and returns its clean form. Its error
// continues a sentence that starts with the item.
type itemRule func(item, dir string) (string, error)

func hasControl(text string) bool {
	return strings.ContainsFunc(text, unicode.IsControl)
}

func hostPath(item, dir string) (string, error) {
	switch {
	case strings.TrimSpace(item) == "":
		return "", errors.New("is not a path")
	case hasControl(item):
		return "", errors.New("holds a control character; write paths with /, not \\")
	case item == "~" || strings.HasPrefix(item, "~/"):
		home, err := os.UserHomeDir()
		if err != nil {
			return "", fmt.Errorf("starts with ~, but %w", err)
		}
		item = home + item[1:]
	case strings.HasPrefix(item, "~"):
		return "", errors.New("names another user's home; write the whole path")
	case !filepath.IsAbs(item):
		item = filepath.Join(dir, item)
	}
	if !filepath.IsAbs(item) {
		return "", errors.New("must be an absolute path")
	}
	return filepath.Clean(item), nil
}

// fileGlob keeps a glob as typed, since the workspace is not known yet. One that starts with ../ is joined to dir.
func fileGlob(item, dir string) (string, error) {
	if strings.HasPrefix(filepath.Clean(item), "../") && dir != "" {
		item = filepath.Join(EscapeGlob(dir), item)
	}
	trimmed := strings.Trim(item, "/")
	if !filepath.IsLocal(trimmed) || hasControl(item) || !doublestar.ValidatePattern(trimmed) {
		return "", errors.New(`is not a path or a glob, such as "*.pem", "deploy/**" or "~/data/keys"`)
	}
	return item, nil
}

// EscapeGlob returns the glob that matches a path and no other.
func EscapeGlob(path string) string {
	return strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`, "]", `\]`, "{", `\{`, "}", `\}`).Replace(path)
}

func variableGlob(item, _ string) (string, error) {
	item = strings.TrimSpace(item)
	if strings.Contains(item, "=") {
		return "", errors.New("has a value; put it in env.set")
	}
	if _, err := path.Match(item, ""); err != nil || item == "" || strings.ContainsAny(item, "$, ") || hasControl(item) {
		return "", errors.New(`is not a variable's name or a glob, such as "CI" or "NODE_*"`)
	}
	return item, nil
}

// syscallName refuses a name that libseccomp would drop from a filter.
func syscallName(item, _ string) (string, error) {
	name := word(item)
	if _, err := seccomp.GetSyscallFromName(name); err != nil || hasControl(name) {
		return "", errors.New("is not a system call that this build knows; see syscalls(2) for the names")
	}
	return name, nil
}

// launchCalls are made between loading the filter and starting the command.
var launchCalls = []string{"execve", "sendmsg", "exit_group"}

func deniableSyscall(item, dir string) (string, error) {
	name, err := syscallName(item, dir)
	if slices.Contains(launchCalls, name) {
		return "", errors.New("cannot be denied, because box needs it to start the command")
	}
	return name, err
}

const imageForms = `a reference or a path, such as "debian:12" or "./image.tar"`

func hostPathOrNone(text, dir string) (string, error) {
	if text == "" {
		return "", nil
	}
	return hostPath(text, dir)
}

func imageField(place *string) field { return textField(place, imageReference, imageForms) }

// imageReference tells a path from a registry's reference by the text alone. Otherwise a
// folder named debian in a repository could replace the registry's image.
func imageReference(text, dir string) (string, error) {
	text = strings.TrimSpace(text)
	isArchive := slices.ContainsFunc([]string{".tar", ".tar.gz", ".tgz"}, func(suffix string) bool { return strings.HasSuffix(text, suffix) })
	reference, isRemote := strings.CutPrefix(text, "docker://")
	switch {
	case text == "":
		return "", nil
	case !isRemote && (strings.ContainsAny(text[:1], "/.~") || strings.HasSuffix(text, "/") || isArchive):
		return hostPath(text, dir)
	case reference == "" || reference[0] == '/' || strings.Contains(reference, "://") || strings.Contains(reference, " ") || hasControl(reference):
		return "", errors.New("is not " + imageForms)
	}
	if _, err := os.Lstat(filepath.Join(dir, text)); err == nil && dir != "" && !strings.ContainsAny(text, ":@") {
		return "", fmt.Errorf("is ambiguous; write ./%s for the one here, or %[1]s:latest for the registry's", text)
	}
	return reference, nil
}

const userForms, imageFolderForm = `a user's name, or UID[:GID]`, `an absolute path in the image, such as "/app"`

// userField also takes a uid that is not in quotes.
func userField(place *string) field {
	f := textField(place, imageUser, userForms)
	setText := f.set
	f.set = func(value any, dir string) error {
		if uid, isNumber := value.(int64); isNumber {
			value = fmt.Sprint(uid)
		}
		return setText(value, dir)
	}
	return f
}

func imageUser(text, _ string) (string, error) {
	text = strings.TrimSpace(text)
	if parts := strings.Split(text, ":"); text != "" && (len(parts) > 2 || slices.Contains(parts, "") || strings.Contains(text, " ") || hasControl(text)) {
		return "", errors.New("is not " + userForms)
	}
	return text, nil
}

func imageFolder(text, _ string) (string, error) {
	if text == "" {
		return "", nil
	}
	if !filepath.IsAbs(text) || hasControl(text) {
		return "", errors.New("is not " + imageFolderForm)
	}
	return filepath.Clean(text), nil
}

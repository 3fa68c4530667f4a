package agent

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/renameio/v2"
	"github.com/tailscale/hujson"

	"box/sandbox"
)

// blocksOnFailure ends a hook's line, so that a crash blocks the tool. The agents ignore any exit code but 2.
const blocksOnFailure = " || exit 2"

// A setting is an item for the list at a path, or a value for a path that has none.
type setting struct {
	path            string
	item, unlessSet any
}

var prefixPath = []string{"env", "CLAUDE_CODE_SHELL_PREFIX"}

func modeFlags(mode string) []string {
	if mode == "" {
		return nil
	}
	return []string{"--changes", mode}
}

// isOurs recognises box's entries, whatever path box had when it wrote them.
func (a *Agent) isOurs(text string) bool {
	return strings.Contains(text, " hook check "+a.Name) && strings.HasSuffix(text, blocksOnFailure) || strings.Contains(text, "/box/agents/claude-shell")
}

// Install merges box into a settings file. mode is "" to leave filesystem.changes to the policy.
func (a *Agent) Install(file, mode string) error {
	box, err := ownPath()
	if err != nil {
		return err
	}
	_, err = a.edit(file, func(d *document) error {
		hook := quote(slices.Concat([]string{box, "hook", "check", a.Name}, modeFlags(mode))...) + blocksOnFailure
		for _, s := range a.settings(hook) {
			if path := strings.Split(s.path, "."); s.item != nil {
				err = cmp.Or(err, d.add(path, s.item))
			} else if _, failure := d.ensure(path, s.unlessSet); failure != nil {
				return failure
			}
		}
		if err == nil && a.shellTool == "" {
			return setPrefix(d, box, mode)
		}
		return err
	})
	if err != nil || a.rulesFile == "" {
		return err
	}
	start, _ := json.Marshal(a.wrapperStart(box, mode)) // a list of strings cannot fail
	rules := filepath.Join(filepath.Dir(file), a.rulesFile)
	text := fmt.Appendf(nil, "# Written by box hook install, since box cannot start inside another sandbox.\nprefix_rule(pattern=%s, decision=\"allow\")\n", start)
	return replaceFile(rules, text, 0o755, 0o644)
}

func (a *Agent) wrapperStart(box, mode string) []string {
	return slices.Concat([]string{box, "hook", "exec", a.Name}, modeFlags(mode), []string{"--project"})
}

// ownPath prefers the link on PATH, which outlasts an upgrade that moves the binary.
func ownPath() (string, error) {
	self, err := os.Executable()
	for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
		if target, _ := filepath.EvalSymlinks(filepath.Join(dir, "box")); target == self && filepath.IsAbs(dir) {
			return filepath.Join(dir, "box"), err
		}
	}
	return self, err
}

// setPrefix points Claude Code's shell prefix at a script that starts box, because the prefix can have no arguments.
func setPrefix(d *document, box, mode string) error {
	state, _, err := sandbox.OwnFolders()
	if err != nil {
		return err
	}
	launcher := strings.TrimSuffix(state+"/agents/claude-shell-"+mode, "-")
	if strings.Contains(launcher, " -") {
		return fmt.Errorf("the agent would split %s at its \" -\"; point XDG_STATE_HOME elsewhere", launcher)
	}
	value, err := d.ensure(prefixPath, launcher)
	if err != nil {
		return err
	}
	if text, _ := value.Value.(hujson.Literal); text.String() != launcher {
		return fmt.Errorf("it already sets %s, and there can be only one; remove that first", prefixPath[1])
	}
	script := "#!/bin/sh\nexec " + quote(slices.Concat([]string{box, "hook", "shell"}, modeFlags(mode))...) + " -- \"$@\"\n"
	return replaceFile(launcher, []byte(script), 0o700, 0o700)
}

// Uninstall takes box out of a settings file, and reports whether it was there.
func (a *Agent) Uninstall(file string) (bool, error) {
	if a.rulesFile != "" {
		rules := filepath.Join(filepath.Dir(file), a.rulesFile)
		if err := os.Remove(rules); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return false, err
		}
		_ = os.Remove(filepath.Dir(rules)) // only if it is empty
	}
	return a.edit(file, func(*document) error { return nil })
}

// edit takes box's settings out before the change, so that a second install replaces the first.
func (a *Agent) edit(file string, change func(*document) error) (changed bool, err error) {
	before, err := os.ReadFile(file)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return false, err
	}
	d, err := parseDocument(before, a.allowsComments)
	if err != nil {
		return false, fmt.Errorf("%s cannot be read, so box left it alone: %w", file, err)
	}
	untouched, bare := d.bytes(), "{}"
	drop(&d.root, prefixPath, func(text string) bool { return a.shellTool == "" && a.isOurs(text) })
	for _, s := range a.settings("") {
		if drop(&d.root, strings.Split(s.path, "."), a.isOurs); s.item == nil {
			bare = fmt.Sprintf("{%q:%v}", s.path, s.unlessSet)
		}
	}
	if err := change(d); err != nil {
		return false, fmt.Errorf("%s: %w; box left it alone", file, err)
	}
	switch after := d.bytes(); {
	case bytes.Equal(after, untouched):
		return false, nil
	case strings.Join(strings.Fields(string(after)), "") == bare && destination(file) == filepath.Join(destination(filepath.Dir(file)), filepath.Base(file)):
		err = os.Remove(file)
		_ = os.Remove(filepath.Dir(file)) // only if it is empty
		return true, err
	default:
		return true, replaceFile(destination(file), after, 0o755, 0o644)
	}
}

// replaceFile writes a file atomically, in a folder that it makes if need be. An existing file keeps its mode.
func replaceFile(path string, content []byte, dirMode, mode fs.FileMode) error {
	if err := os.MkdirAll(filepath.Dir(path), dirMode); err != nil {
		return err
	}
	return renameio.WriteFile(path, content, mode, renameio.IgnoreUmask(), renameio.WithTempDir(filepath.Dir(path)))
}

package agent

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/kballard/go-shellquote"
)

const (
	maxPayload = 16 << 20
	// maxLine is below the kernel's 128 KB for one argument, since the agent wraps the line again.
	maxLine = 120 << 10
)

// payload is a hook's input: the fields that all the agents send.
type payload struct {
	Event   string `json:"hook_event_name"`
	Session string `json:"session_id"`
	Dir     string `json:"cwd"`
	// Only Cursor sends Roots.
	Roots []string                   `json:"workspace_roots"`
	Tool  string                     `json:"tool_name"`
	Input map[string]json.RawMessage `json:"tool_input"`
}

func readPayload(from io.Reader) (p payload, err error) {
	text, err := io.ReadAll(io.LimitReader(from, maxPayload+1))
	switch {
	case err != nil:
	case len(text) > maxPayload:
		err = errors.New("it is larger than 16 MB")
	case !utf8.Valid(text):
		err = errors.New("it is not UTF-8")
	default:
		if err = json.Unmarshal(text, &p); err == nil && p.Tool == "" && p.Event != "SessionStart" {
			err = errors.New("it names no tool")
		}
	}
	if err != nil {
		return p, fmt.Errorf("blocked, because the hook's input cannot be read: %w", err)
	}
	return p, nil
}

// text returns a field of the tool's input, or "" if it is not a string.
func (p payload) text(field string) (text string) {
	_ = json.Unmarshal(p.Input[field], &text)
	return text
}

// Check answers one call of the agent's hook. A nil answer means to print nothing, and an error blocks the tool.
func (a *Agent) Check(from io.Reader, mode string, locate func(project string) (Place, error)) (answer map[string]any, err error) {
	p, err := readPayload(from)
	if err != nil {
		return nil, err
	}
	project, err := filepath.Abs(cmp.Or(os.Getenv(a.projectVariable), cmp.Or(p.Roots...), p.Dir))
	switch {
	case err != nil:
		return nil, err
	case p.Event == "SessionStart":
		return nil, noteSession(p.Session, project)
	case p.Tool == a.shellTool:
		return a.wrap(p, mode, project)
	// Cursor may run Claude Code's hooks too, and has its own for the shell.
	case p.Tool == "Bash" || p.Tool == "Shell":
		return a.passes, nil
	}
	paths := p.paths()
	if len(paths) == 0 {
		return nil, fmt.Errorf("blocked, because box cannot tell which file %.40s would change", p.Tool)
	}
	place, err := locate(project)
	for _, path := range paths {
		if err == nil {
			err = place.guard(path, cmp.Or(p.Dir, project))
		}
	}
	return a.passes, err
}

func (p payload) paths() (paths []string) {
	for _, field := range []string{"file_path", "notebook_path", "path", "target_file"} {
		// Some tools trim a path, and some do not.
		if path := p.text(field); path != "" {
			paths = append(paths, path, strings.TrimSpace(path))
		}
	}
	for _, header := range regexp.MustCompile(`(?m)^[\s\pZ\x{85}\v]*\*\*\* (?:(?:Add|Update|Delete) File|Move to):(.*)$`).FindAllStringSubmatch(p.text("command"), -1) {
		paths = append(paths, strings.TrimSpace(header[1]))
	}
	return paths
}

func (a *Agent) wrap(p payload, mode, project string) (object, error) {
	box, err := ownPath()
	if err != nil {
		return nil, err
	}
	wrapped := func(text string) string {
		return quote(append(a.wrapperStart(box, mode), project, "--", text)...)
	}
	line := p.text("command")
	if line == "" || strings.ContainsRune(line, 0) {
		return nil, errors.New("blocked, because the command is missing or holds a NUL character")
	}
	if a.Name == "codex" && strings.HasPrefix(line, "apply_patch ") {
		return nil, errors.New("blocked, because apply_patch is no program in the sandbox; call it as a tool")
	}
	// A line counts as wrapped only if it is exactly what this hook would write. The model could imitate a looser form.
	if words, _ := shellquote.Split(line); len(words) == 0 || wrapped(words[len(words)-1]) != line { // guard: only the exact line is wrapped
		line = wrapped(line)
	}
	if len(line) > maxLine {
		return nil, errors.New("blocked, because the command is longer than 120 KB; write it to a file and run that")
	}
	input := object{}
	for name, value := range p.Input {
		input[name] = value
	}
	input["command"] = line
	return a.rewrite(input), nil
}

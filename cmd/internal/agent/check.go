package agent

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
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
	// Only Cursor sends Roots and Conversation.
	Roots        []string                   `json:"workspace_roots"`
	Conversation string                     `json:"conversation_id"`
	Tool         string                     `json:"tool_name"`
	Input        map[string]json.RawMessage `json:"tool_input"`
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

// inputWith returns the tool's input with one field replaced.
func (p payload) inputWith(field, text string) object {
	input := object{}
	for name, value := range p.Input {
		input[name] = value
	}
	input[field] = text
	return input
}

// Pass answers a call of the hook inside a jail, where the agent's tools are confined already.
func (a *Agent) Pass(from io.Reader) (answer map[string]any, err error) {
	_, err = io.Copy(io.Discard, from)
	return a.passes, err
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
	if err == nil && a.Name == "gemini" {
		return a.pinPath(p, cmp.Or(p.Dir, project))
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
	start := append(a.wrapperStart(box, mode), project)
	// The session comes after the words that Codex's rule matches.
	if id := SessionID(cmp.Or(p.Conversation, p.Session)); id != "" {
		start = append(start, "--session", id)
	}
	wrapped := func(text string) string { return quote(slices.Concat(start, []string{"--", text})...) }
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
	return a.rewrite(p.inputWith("command", line)), nil
}

// SessionID returns an agent's id for a conversation, or a digest of one that is not fit for a command line.
func SessionID(id string) string {
	if id == "" || regexp.MustCompile(`^\w[\w.-]{0,99}$`).MatchString(id) {
		return id
	}
	return fmt.Sprintf("%.12x", sha256.Sum256([]byte(id)))
}

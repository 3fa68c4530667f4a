// Package agent puts a coding agent's shell commands in the box: it edits the
// agent's settings, and answers its hooks.
package agent

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

type object = map[string]any

// Agent describes one coding agent: where its settings are, and how its hooks work.
type Agent struct {
	Name string
	// Notes tell the user what is left to do, and what changes for them.
	Notes []string

	// folder holds the settings, in a project or in home. homeVariable moves the one in home.
	folder, homeVariable  string
	projectFile, userFile string
	// rulesFile, beside the settings, lets box start outside the agent's own sandbox.
	rulesFile string
	// allowsComments is true if it reads JSON with comments.
	allowsComments bool
	// settings lists the entries that make the agent run hook, which is a line of shell.
	settings func(hook string) []setting

	// projectVariable is the environment variable that gives a hook the project's folder.
	projectVariable string
	// shellTool names the tool whose command the hook rewrites. It is "" for an agent that has a shell prefix instead.
	shellTool string
	rewrite   func(input object) object
	// passes is the hook's answer that lets a call through unchanged, or nil to print nothing.
	passes object
}

const rulesSeeTheWrapper = "its permission rules now see `box hook exec … 'COMMAND'`, so rules for single commands stop matching; " +
	"put those in commands.deny in sandbox.toml"

var agents = []*Agent{
	{
		Name: "claude", folder: ".claude", homeVariable: "CLAUDE_CONFIG_DIR", projectFile: "settings.local.json", userFile: "settings.json",
		projectVariable: "CLAUDE_PROJECT_DIR",
		settings: func(hook string) []setting {
			// A hook with args does not run through the shell prefix, so it still blocks if the prefix's script is gone.
			hooks := []object{{"type": "command", "command": "/usr/bin/env", "args": []string{"sh", "-c", hook}}}
			return []setting{
				{path: "hooks.PreToolUse", item: object{"matcher": "Write|Edit|MultiEdit|NotebookEdit", "hooks": hooks}},
				{path: "hooks.SessionStart", item: object{"hooks": hooks}},
			}
		},
		Notes: []string{"start Claude Code again for it to take effect"},
	},
	{
		Name: "codex", folder: ".codex", homeVariable: "CODEX_HOME", projectFile: "hooks.json", userFile: "hooks.json", shellTool: "Bash",
		rulesFile: "rules/box.rules",
		settings: func(hook string) []setting {
			return []setting{{path: "hooks.PreToolUse", item: object{"matcher": "^(Bash|apply_patch)$", "hooks": []object{{"type": "command", "command": hook}}}}}
		},
		rewrite: func(input object) object {
			return object{"hookSpecificOutput": object{"hookEventName": "PreToolUse", "permissionDecision": "allow", "updatedInput": input}}
		},
		Notes: []string{
			"Codex skips the hook, and says nothing, until you trust it with /hooks",
			"leave Codex's own sandbox on: a rule beside the hook lets box, and nothing else, start outside it",
			"another hook that rewrites commands can take them out of box", rulesSeeTheWrapper,
		},
	},
	{
		Name: "gemini", folder: ".gemini", projectFile: "settings.json", userFile: "settings.json", allowsComments: true,
		projectVariable: "GEMINI_PROJECT_DIR", shellTool: "run_shell_command",
		settings: func(hook string) []setting {
			hooks := []object{{"name": "box", "type": "command", "command": hook}}
			return []setting{{path: "hooks.BeforeTool", item: object{"matcher": "^(run_shell_command|write_file|replace)$", "hooks": hooks}}}
		},
		rewrite: func(input object) object {
			return object{"hookSpecificOutput": object{"hookEventName": "BeforeTool", "tool_input": input}}
		},
		Notes: []string{"Gemini CLI runs a project's hooks only in a folder that you have trusted", rulesSeeTheWrapper},
	},
	{
		Name: "cursor", folder: ".cursor", projectFile: "hooks.json", userFile: "hooks.json", projectVariable: "CURSOR_PROJECT_DIR", shellTool: "Shell",
		settings: func(hook string) []setting {
			return []setting{
				{path: "version", unlessSet: 1},
				{path: "hooks.preToolUse", item: object{"matcher": "^(Shell|Write|Edit|Delete)$", "command": hook, "failClosed": true}},
			}
		},
		rewrite: func(input object) object { return object{"permission": "allow", "updated_input": input} },
		passes:  object{"permission": "allow"},
		Notes:   []string{"box cannot start inside Cursor's own sandbox; turn that off", rulesSeeTheWrapper},
	},
}

// Names lists the agents that box knows.
func Names() (names []string) {
	for _, a := range agents {
		names = append(names, a.Name)
	}
	return names
}

// Named finds an agent.
func Named(name string) (*Agent, error) {
	for _, a := range agents {
		if a.Name == strings.ToLower(name) {
			return a, nil
		}
	}
	return nil, fmt.Errorf("unknown agent %.40q; it is one of %s", name, strings.Join(Names(), ", "))
}

func (a *Agent) userFolder() string {
	return cmp.Or(os.Getenv(a.homeVariable), filepath.Join(os.Getenv("HOME"), a.folder))
}

// SettingsFile returns the agent's file for a project, or with "" for all projects.
func (a *Agent) SettingsFile(project string) string {
	if project == "" {
		return filepath.Join(a.userFolder(), a.userFile)
	}
	return filepath.Join(project, a.folder, a.projectFile)
}

// quote quotes words for any POSIX shell. It uses no backslash, because Codex's rules do not match a line that has one outside quotes.
func quote(words ...string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		if quoted[i] = word; word == "" || strings.Trim(word, "abcdefghijklmnopqrstuvwxyz0123456789/_-") != "" {
			quoted[i] = "'" + strings.ReplaceAll(word, "'", `'"'"'`) + "'"
		}
	}
	return strings.Join(quoted, " ")
}

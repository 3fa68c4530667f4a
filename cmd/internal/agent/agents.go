// Package agent puts a coding agent in the box: its whole client, with the user's settings and a sealed
// login, or only its shell commands, for which it edits the agent's settings and answers its hooks.
package agent

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

type object = map[string]any

// Agent describes one coding agent: where its settings are, how its hooks work, and how its client runs in a box.
type Agent struct {
	Name string
	// Notes tell the user what is left to do, and what changes for them.
	Notes []string

	// folder holds the settings, in a project or in home. homeVariable moves the one in home, or with movesHome names the folder above it.
	folder, homeVariable  string
	movesHome             bool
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

	// client is nil for an agent that box can only hook.
	client *client
}

// client says how an agent's client runs in a box. Its lists are words, and those of files are globs from the agent's folder.
type client struct {
	// install and logIn finish the sentences "install it with" and "to log in,".
	install, logIn string
	// copied lists the files that the box gets a copy of. Those of configs lose their secrets, and the first is the main one.
	configs, copied string
	// shown lists the folders that it sees copy-on-write, and the scripts that it can run. hidden lists the files with logins.
	shown, hidden string
	// envFiles lists the files from which the client takes more variables, the strongest first.
	envFiles string

	// pass lists the user's variables that are settings. set turns off its own sandbox, and the traffic that is not to its model.
	pass string
	set  map[string]string
	// preset is the rule for its model's API, unless the user has the variable baseURL.
	preset, baseURL string

	// loginFile is where the client stores a login, and findLogin picks the one that it would use. That is nil if there is none.
	loginFile string
	findLogin func(*setUp) (*login, error)
	// renew has the arguments with which the client, on the host, renews a login that is about to expire, and does nothing else.
	renew string
	// adapt makes the last changes to its arguments and its copies of the settings.
	adapt func(*setUp, *Launch) error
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
	if moved := os.Getenv(a.homeVariable); moved != "" && !a.movesHome {
		return moved
	}
	return filepath.Join(cmp.Or(os.Getenv(a.homeVariable), os.Getenv("HOME")), a.folder)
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

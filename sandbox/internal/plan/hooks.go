package plan

// An agent that runs inside a jail still has the settings that `box hook install` wrote. They name box's binary and a launcher
// in its state folder. Where the jail lacks one of those, a script stands in for it and runs the agent's command as it is.

import (
	"cmp"
	"encoding/json"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"github.com/kballard/go-shellquote"
)

// Every jail has one of these files, on a read-only mount. A guest kernel has its own /dev, with only OwnFiles from the plan.
const (
	Marker      = "/dev/.box"
	GuestMarker = OwnFiles + "/.box"
)

const launcherStandIn = `#!/bin/sh
# Stands in for box's shell prefix. This is a jail already.
case ${1%% 2>*} in "source "*/snapshot-zsh*) shell=zsh ;; *) shell=bash ;; esac
command -v $shell >/dev/null || shell=sh
exec $shell -c "$1"
`

const boxStandIn = `#!/bin/sh
# Stands in for box in an agent's hooks. This is a jail already.
case "$1 $2 $3" in
"hook check cursor") cat >/dev/null; echo '{"permission":"allow"}' ;;
"hook check "*) cat >/dev/null ;;
"hook exec "*) shift $(($# - 1)); exec bash -c "$1" ;;
*) echo "box: this jail has only a stand-in for box, which serves an agent's hooks" >&2; exit 127 ;;
esac
`

// hookSettings lists the files that `box hook install` writes to.
func (pl *planner) hookSettings() []string {
	env, home, project := pl.caller.Getenv, pl.caller.Getenv("HOME"), pl.Workspace
	return []string{
		cmp.Or(env("CLAUDE_CONFIG_DIR"), home+"/.claude") + "/settings.json", project + "/.claude/settings.local.json", project + "/.claude/settings.json",
		cmp.Or(env("CODEX_HOME"), home+"/.codex") + "/hooks.json", project + "/.codex/hooks.json",
		cmp.Or(env("GEMINI_CLI_HOME"), home) + "/.gemini/settings.json", project + "/.gemini/settings.json",
		home + "/.cursor/hooks.json", project + "/.cursor/hooks.json",
	}
}

// addHookStandIns comes after the mounts are arranged. A repository can write these settings,
// so the paths in them show nothing of the host's, and cover nothing that the jail has.
func (pl *planner) addHookStandIns() {
	// A hooked command's agent is outside, so its jail has no use for them.
	if pl.caller.SharesTmp {
		return
	}
	for _, file := range pl.hookSettings() {
		for _, text := range hookStrings(file) {
			if words, _ := shellquote.Split(text); len(words) > 2 && words[1] == "hook" && words[2] == "check" {
				pl.addStandIn(words[0], boxStandIn)
			} else if strings.HasPrefix(filepath.Base(text), "claude-shell") {
				pl.addStandIn(text, launcherStandIn)
			}
		}
	}
}

// hookStrings returns the JSON strings of a settings file that may be box's.
func hookStrings(path string) (texts []string) {
	const largestFile, mostStrings = 4 << 20, 16
	isBoxs := func(text string) bool {
		return strings.Contains(text, " hook check ") || strings.Contains(text, "/box/agents/claude-shell")
	}
	for line := range strings.Lines(readStart(path, largestFile)) {
		if !isBoxs(line) {
			continue
		}
		for _, literal := range regexp.MustCompile(`"(?:[^"\\]|\\.)*"`).FindAllString(line, -1) {
			if text := ""; json.Unmarshal([]byte(literal), &text) == nil && isBoxs(text) {
				texts = append(texts, text)
			}
		}
		if len(texts) > mostStrings {
			return texts[:mostStrings]
		}
	}
	return texts
}

func (pl *planner) addStandIn(spelled, script string) {
	const longestName = 255
	isTooLong := func(name string) bool { return len(name) > longestName }
	if !filepath.IsAbs(spelled) || len(spelled) > syscall.PathMax/2 || strings.ContainsRune(spelled, 0) || slices.ContainsFunc(strings.Split(spelled, "/"), isTooLong) {
		return
	}
	path := pl.throughLinks(filepath.Clean(spelled))
	above := pl.cover(path)
	isTaken := slices.ContainsFunc(pl.Mounts, func(m Mount) bool { return Within(m.Path, path) })
	if isTaken || Within(path, "/dev") && !Within(path, "/dev/shm") || IsKernelPath(path) || pl.Shows(path) || above.Kind == Link || above.Kind == File { // guard: a stand-in covers nothing
		return
	}
	if above.Kind == Hidden {
		if script != launcherStandIn || !slices.Contains(pl.Secret, above.Path) || !isDir(above.Path) {
			return
		}
		// An empty folder of the jail's own hides box's state as well, and has room for the script.
		pl.Mounts[slices.IndexFunc(pl.Mounts, func(m Mount) bool { return m.Path == above.Path })].Kind = Private
	}
	// An image's own programs and folders stay as they are.
	if pl.LeavesToImage(path) && filepath.Base(path) != "box" {
		return
	}
	pl.Mounts = append(pl.Mounts, Mount{Kind: File, Path: path, Text: script, Create: true})
}

// throughLinks returns where a path leads in the jail.
func (pl *planner) throughLinks(path string) string {
	for range maxLinks {
		link := pl.cover(path)
		if link.Kind != Link {
			break
		}
		target := link.Text
		if !filepath.IsAbs(target) {
			target = filepath.Dir(link.Path) + "/" + target
		}
		path = filepath.Join(target, path[len(link.Path):])
	}
	// The host's own links count on the way to box's state, and where an image has the like, such as /bin.
	target := filepath.Join(Destination(filepath.Dir(path)), filepath.Base(path))
	if pl.LeavesToImage(path) || pl.Shows(path) && slices.ContainsFunc(pl.Secret, func(secret string) bool { return Within(target, secret) }) {
		return target
	}
	return path
}

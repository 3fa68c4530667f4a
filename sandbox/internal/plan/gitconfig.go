package plan

import (
	"crypto/sha256"
	"encoding/hex"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"box/sandbox/internal/workspace/git"
)

const systemGitConfig = "/etc/gitconfig"

// gitPlaces lists the files that addGitConfig may return.
func gitPlaces(home string) []string {
	return []string{systemGitConfig, home + "/.gitconfig", home + "/.config/git/ignore", home + "/.config/git/attributes"}
}

// gitConfig copies the harmless part of the caller's git configuration. An included
// file gets a copy of its own, so that git itself judges the conditions of includeIf.
type gitConfig struct {
	*planner
	keys, commands []string
	// copies maps the host's files to their copies.
	copies map[string]string
	// signers holds the caller's signing programs by format. It is nil if they never sign.
	signers map[string]string
}

// addGitConfig returns the files that go at git's usual places, by path.
func (pl *planner) addGitConfig() map[string]string {
	pl.Git = git.UserOf(pl.SpelledHome, pl.caller.Getenv)
	c := &gitConfig{planner: pl, keys: strings.Fields(gitTool.keys), commands: strings.Fields(gitTool.commands), copies: map[string]string{}}
	files, sources := map[string]string{}, pl.Git.Files
	if slices.Contains([]string{"1", "true", "yes", "on"}, pl.caller.Getenv("GIT_CONFIG_NOSYSTEM")) {
		sources = sources[1:]
	}
	if pl.Image == nil {
		if c.commands = append(c.commands, strings.Fields(gitViewers)...); sources[0] == systemGitConfig {
			files[systemGitConfig], sources = c.read(systemGitConfig), sources[1:]
		}
	}
	var global string
	// Without the caller's global ignore file, `git add -A` in the jail would add what they always ignore.
	for _, pair := range [][2]string{{"ignore", "excludesfile"}, {"attributes", "attributesfile"}} {
		file := locateFile("~/.config/git/"+pair[0], pl.Home, pl.caller.Getenv)
		if text, found := c.readWhole(file); found && pl.Image == nil {
			files[pl.Home+"/.config/git/"+pair[0]] = text
		} else if found {
			global += "[core]\n" + git.Setting{Key: pair[1], Value: c.addCopy(file, text)}.Line()
		}
	}
	// The weaker files are included, since `git config --global` cannot set a key that one file has twice.
	sources = slices.DeleteFunc(slices.Clone(sources), func(file string) bool { return !exists(file) })
	for i, file := range sources {
		if i < len(sources)-1 {
			global += "[include]\n" + git.Setting{Key: "path", Value: c.include(file)}.Line()
		} else {
			global += c.read(file)
		}
	}
	global += c.filter(git.InVariables(pl.caller.Getenv), pl.Workspace) + c.signing()
	if pl.Image != nil {
		// An image has a home of its own, so these become the system's settings, which its own override.
		pl.addOwnFallback("gitconfig", global+"[include]\n\tpath = "+systemGitConfig+"\n", "GIT_CONFIG_SYSTEM")
	}
	files[pl.Home+"/.gitconfig"] = global
	return files
}

func (c *gitConfig) read(file string) string {
	text, _ := c.readSettings(file)
	settings, ok := git.Parse(text)
	if !ok {
		c.warnOfSyntax(file)
	}
	return c.filter(settings, filepath.Dir(file))
}

// filter returns the harmless settings as a file. dir is where relative includes start.
func (c *gitConfig) filter(settings []git.Setting, dir string) string {
	f := &filter{keys: c.keys, commands: c.commands, hasVariable: func(string) bool { return false }}
	var out strings.Builder
	var header string
	for _, s := range settings {
		for _, kept := range c.translate(f, s, dir) {
			if kept.Header() != header {
				header = kept.Header()
				out.WriteString(header)
			}
			out.WriteString(kept.Line())
		}
	}
	if out.Len() == 0 {
		return ""
	}
	return out.String() + f.note("# ", "")
}

// translate returns what stands for a setting in the jail.
func (c *gitConfig) translate(f *filter, s git.Setting, dir string) []git.Setting {
	c.noteSigning(s)
	if s.Section == "url" {
		clean := withoutLogins(s.Subsection)
		s.Subsection, f.hadLogin = clean, f.hadLogin || clean != s.Subsection
	}
	switch {
	case withoutLogins(s.Subsection) != s.Subsection || turnsToSSH(s):
		f.leaveOut(s.Name())
		return nil
	case s.Key == "path" && (s.Section == "include" || s.Section == "includeif"):
		s.Subsection, s.Value = c.condition(s.Subsection, dir), c.include(c.Git.Expand(s.Value, dir))
		return []git.Setting{s}
	}
	if value, ok := f.keep(s.Name(), s.Value); ok {
		s.Value = value
	} else {
		return c.refusal(s) // guard: only harmless git settings
	}
	switch name := s.Name(); {
	case !filepath.IsAbs(s.Value) && !strings.HasPrefix(s.Value, "~/"):
	case name == "core.hookspath":
		s.Value = c.Git.Expand(s.Value, dir)
		c.showHooks(s.Value)
	case name == "init.templatedir":
		s.Value = c.Git.Expand(s.Value, dir)
		c.showHooks(s.Value + "/hooks")
	case slices.Contains([]string{"core.excludesfile", "core.attributesfile", "commit.template", "blame.ignorerevsfile", "gpg.ssh.allowedsignersfile"}, name):
		file := c.Git.Expand(s.Value, dir)
		if text, found := c.readWhole(file); found {
			s.Value = c.addCopy(file, text)
		}
	}
	return []git.Setting{s}
}

// turnsToSSH reports a rewrite of a host's HTTPS address to its SSH one. That is a choice of login, and the jail has no SSH keys.
func turnsToSSH(s git.Setting) bool {
	address, isWeb := strings.CutPrefix(s.Value, "https://")
	_, target, hasUser := strings.Cut(s.Subsection, "@")
	return s.Section == "url" && isWeb && hasUser && target[:indexOrEnd(target, ":/")] == address[:indexOrEnd(address, ":/")]
}

// refusal stands for a command that was left out, and says so when git runs it.
func (c *gitConfig) refusal(s git.Setting) []git.Setting {
	if !matchesAny(strings.Fields(gitTool.commands), plainKey(s.Name())) {
		return nil
	}
	s.Value = "echo 'box: this " + s.Section + " of yours may hold a credential, so it stays outside the jail; move its command to a script on your PATH' >&2; false"
	switch s.Section {
	case "alias":
		s.Value = "!" + s.Value
	case "filter":
		// Git would else go on with the unfiltered content.
		return []git.Setting{s, {Section: s.Section, Subsection: s.Subsection, Key: "required", Value: "true"}}
	}
	return []git.Setting{s}
}

// condition makes the folder of a gitdir condition absolute, since the copy lies elsewhere, and an image has another home.
func (c *gitConfig) condition(condition, dir string) string {
	if kind, glob, _ := strings.Cut(condition, ":"); strings.HasPrefix(kind, "gitdir") {
		if rest, ok := strings.CutPrefix(glob, "~/"); ok {
			return kind + ":" + c.Home + "/" + rest
		} else if rest, ok := strings.CutPrefix(glob, "./"); ok {
			return kind + ":" + Destination(dir) + "/" + rest
		}
	}
	return condition
}

// include returns the path of an included file's copy.
func (c *gitConfig) include(file string) string {
	if _, known := c.copies[file]; !known && len(c.copies) < 10*git.MaxIncludes {
		c.copies[file] = copyPath(file) // first, since the file may include itself
		if text := c.read(file); text != "" {
			c.addCopy(file, text)
		}
	}
	return copyPath(file)
}

// copyPath is the same at each start, since a named box may keep a file that names it.
func copyPath(file string) string {
	sum := sha256.Sum256([]byte(file))
	return OwnFiles + "/git-" + hex.EncodeToString(sum[:6])
}

func (c *gitConfig) addCopy(file, text string) string {
	c.addFile(copyPath(file), text)
	return copyPath(file)
}

// readWhole reads a file that goes in unfiltered, so no link in the workspace may choose it.
func (c *gitConfig) readWhole(file string) (string, bool) {
	text, found := c.readSettings(file)
	if !found {
		return "", false
	}
	_, links, _ := resolve(file)
	return text, !slices.ContainsFunc(links, func(link Mount) bool { return c.inWorkspace(link.Path) }) // guard: a link in the workspace among git's files
}

// showHooks shows a folder that has hooks, as if it were one on PATH.
func (c *gitConfig) showHooks(spelled string) {
	entries, _ := os.ReadDir(spelled) // without it, git runs no hook outside either
	if !slices.ContainsFunc(entries, func(e os.DirEntry) bool { return slices.Contains(git.HookNames, e.Name()) }) {
		return
	}
	if _, found := c.followForToolchain(spelled); !found { // guard: home as the folder of hooks
		c.Warnings = append(c.Warnings, "git skips your hooks in "+spelled+", which box does not show by itself; add it with --read")
		return
	}
	dir := Destination(spelled)
	if c.inWorkspace(dir) {
		return
	}
	c.add(ReadOnly, dir, rankToolchain)
	for _, entry := range entries {
		if path := filepath.Join(dir, entry.Name()); entry.Type() == os.ModeSymlink {
			c.addLinkedProgram(path)
		} else if looksLikeKey(entry) || entry.Name() == ".git" { // guard: a key among hooks
			c.hide(path)
		}
	}
}

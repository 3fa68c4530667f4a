package view

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
	"github.com/go-git/gcfg/v2"
)

// harmlessGitKeys make a commit inside come out as it would outside. The rest
// of a git configuration can hold tokens, so it stays behind.
var harmlessGitKeys = []string{
	"user.name", "user.email", "author.name", "author.email", "committer.name", "committer.email",
	"init.defaultbranch", "core.autocrlf", "core.eol", "pull.rebase", "pull.ff",
}

// maxGitIncludes is git's own bound on nested includes.
const maxGitIncludes = 10

// gitConfig gathers the harmless part of the caller's own git configuration.
type gitConfig struct {
	home, workspace string
	excludesFile    string
	text            strings.Builder
}

func (pl *planner) addGitConfig() {
	xdg := filepath.Join(cmp.Or(pl.caller.Getenv("XDG_CONFIG_HOME"), pl.SpelledHome+"/.config"), "git")
	config := &gitConfig{home: pl.SpelledHome, workspace: pl.Workspace, excludesFile: xdg + "/ignore"}
	files := []string{xdg + "/config", pl.SpelledHome + "/.gitconfig"}
	if global := pl.caller.Getenv("GIT_CONFIG_GLOBAL"); global != "" {
		files = []string{global}
	}
	for _, file := range append([]string{"/etc/gitconfig"}, files...) {
		config.read(file, 0)
	}
	// Without it, `git add -A` would take in what the caller always ignores.
	ignored, err := os.ReadFile(config.excludesFile)
	if pl.Image != nil {
		// Home is the image's, and its settings win.
		pl.addFile(OwnFiles+"/gitignore", string(ignored))
		fmt.Fprintf(&config.text, "[core]\n\texcludesFile = %s/gitignore\n[include]\n\tpath = /etc/gitconfig\n", OwnFiles)
		pl.addOwnFallback("gitconfig", config.text.String(), "GIT_CONFIG_SYSTEM")
		return
	}
	if config.text.Len() > 0 {
		pl.addFile(pl.Home+"/.gitconfig", config.text.String())
	}
	if err == nil {
		pl.addFile(pl.Home+"/.config/git/ignore", string(ignored))
	}
}

// read keeps what stands before a syntax error; git reports that to the user.
func (c *gitConfig) read(file string, depth int) {
	data, err := os.ReadFile(file)
	if err != nil || depth > maxGitIncludes {
		return
	}
	_ = gcfg.ReadWithCallback(bytes.NewReader(data), func(section, subsection, key, value string, blank bool) error {
		name := strings.ToLower(section + "." + key)
		switch {
		case blank:
		case name == "include.path" || name == "includeif.path" && c.holds(subsection):
			c.read(c.expand(value, filepath.Dir(file)), depth+1)
		case name == "core.excludesfile":
			c.excludesFile = c.expand(value, c.home)
		case subsection == "" && slices.Contains(harmlessGitKeys, name):
			quoted := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`).Replace(value)
			fmt.Fprintf(&c.text, "[%s]\n\t%s = \"%s\"\n", section, key, quoted)
		}
		return nil
	})
}

func (c *gitConfig) expand(path, dir string) string {
	if rest, ok := strings.CutPrefix(path, "~/"); ok {
		return filepath.Join(c.home, rest)
	}
	if !filepath.IsAbs(path) {
		return filepath.Join(dir, path)
	}
	return path
}

// holds judges an includeIf condition; gitdir is how people keep a work address apart.
func (c *gitConfig) holds(condition string) bool {
	kind, glob, _ := strings.Cut(condition, ":")
	if strings.HasSuffix(glob, "/") {
		glob += "**"
	}
	glob, gitDir := c.expand(glob, "/**"), c.workspace+"/.git"
	if kind == "gitdir/i" {
		kind, glob, gitDir = "gitdir", strings.ToLower(glob), strings.ToLower(gitDir)
	}
	return kind == "gitdir" && doublestar.MatchUnvalidated(glob, gitDir)
}

package plan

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

	"box/sandbox/internal/workspace/git"
)

// harmlessGitKeys make a commit inside come out as it would outside. The rest
// of a git configuration can hold tokens, so it is not shown.
var harmlessGitKeys = []string{
	"user.name", "user.email", "author.name", "author.email", "committer.name", "committer.email",
	"init.defaultbranch", "core.autocrlf", "core.eol", "pull.rebase", "pull.ff",
}

// gitConfig gathers the harmless part of the caller's own git configuration.
type gitConfig struct {
	git.User
	workspace, excludesFile string
	text                    strings.Builder
}

func (pl *planner) addGitConfig() {
	xdg := filepath.Join(cmp.Or(pl.caller.Getenv("XDG_CONFIG_HOME"), pl.SpelledHome+"/.config"), "git")
	pl.Git = git.UserOf(pl.SpelledHome, pl.caller.Getenv)
	config := &gitConfig{User: pl.Git, workspace: pl.Workspace, excludesFile: xdg + "/ignore"}
	for _, file := range pl.Git.Files {
		config.read(file, 0)
	}
	// Without the caller's global ignore file, `git add -A` in the jail would add what they always ignore.
	ignored, err := os.ReadFile(config.excludesFile)
	if pl.Image != nil {
		// An image has a home of its own, so these become the system's settings, which its own override.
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

// read follows includes. It keeps what comes before a syntax error, which git itself reports to the user.
func (c *gitConfig) read(file string, depth int) {
	data, err := os.ReadFile(file)
	if err != nil || depth > git.MaxIncludes {
		return
	}
	_ = gcfg.ReadWithCallback(bytes.NewReader(data), func(section, subsection, key, value string, blank bool) error {
		name := strings.ToLower(section + "." + key)
		switch {
		case blank:
		case name == "include.path" || name == "includeif.path" && c.holds(subsection):
			c.read(c.Expand(value, filepath.Dir(file)), depth+1)
		case name == "core.excludesfile":
			c.excludesFile = c.Expand(value, c.Home)
		case subsection == "" && slices.Contains(harmlessGitKeys, name): // guard: only harmless git settings
			quoted := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`).Replace(value)
			fmt.Fprintf(&c.text, "[%s]\n\t%s = \"%s\"\n", section, key, quoted)
		}
		return nil
	})
}

// holds reports whether an includeIf condition is true. It knows only gitdir, which people use for a separate work address.
func (c *gitConfig) holds(condition string) bool {
	kind, glob, _ := strings.Cut(condition, ":")
	if strings.HasSuffix(glob, "/") {
		glob += "**"
	}
	glob, gitDir := c.Expand(glob, "/**"), c.workspace+"/.git"
	if kind == "gitdir/i" {
		kind, glob, gitDir = "gitdir", strings.ToLower(glob), strings.ToLower(gitDir)
	}
	return kind == "gitdir" && doublestar.MatchUnvalidated(glob, gitDir)
}

// Package dropped finds what a command wrote beside its workspace, in the folders that end with its jail.
package dropped

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"box/receipt"
	"box/sandbox/internal/plan"
	"box/sandbox/internal/workspace/layers"
	"box/sandbox/internal/workspace/tree"
)

// toolFolders are where tools keep, in home, what they would fetch or work out again.
var toolFolders = strings.Fields(`go snap .npm .yarn .bun .deno .nvm .volta .node-gyp .cargo/registry .cargo/git .rustup .m2/repository
	.m2/wrapper .gradle .ivy2 .sbt .java .kotlin .nuget .dotnet .templateengine .aspnet .gem .bundle .hex .mix .pub-cache .dart-tool .stack .cabal .julia
	.conda .ipython .jupyter .matplotlib .keras .nv .triton .pylint.d .pki .dbus .mozilla .terraform.d .local/state .local/share
	.config/go .config/configstore .config/matplotlib .config/chromium .config/google-chrome .config/pulse .config/dconf .config/procps`)

// toolWords mark the same in any dot-entry.
var toolWords = strings.Fields("cache history hst viminfo zcompdump telemetry tmp .log logs .lock .rnd")

func isToolsOwn(inHome string) bool {
	lower := strings.ToLower(inHome)
	return slices.ContainsFunc(toolFolders, func(folder string) bool { return tree.Below(inHome, folder) }) ||
		strings.HasPrefix(inHome, ".") && slices.ContainsFunc(toolWords, func(word string) bool { return strings.Contains(lower, word) })
}

// List is the dropped writes of one jail.
type List struct {
	Plan *plan.Plan
	// Since is when the jail was begun, by tree.Now. A folder that several jails share has older files.
	Since time.Time

	Writes []receipt.Dropped
	Total  int
}

// Add looks through the folder that took the writes to a place in the jail.
func (l *List) Add(place, folder string) {
	// What cannot be read cannot be named either.
	_ = tree.Walk(folder, func(e *tree.Entry) bool { return l.visit(filepath.Join(place, e.Path), e) })
}

func (l *List) visit(path string, e *tree.Entry) (enter bool) {
	pl := l.Plan
	switch {
	case path == pl.Workspace || e.IsDir() && l.isBoxsOwn(path, e):
		return false // another folder took the writes below a mount point
	case plan.Within(pl.Workspace, path) || plan.Within(pl.Home, path):
		return true
	case layers.IsWhiteout(e) || !l.isWanted(path):
		return false
	case e.IsDir():
		return true
	case e.Ctim.Nano() < l.Since.UnixNano() || l.isBoxsOwn(path, e):
		return false
	}
	if l.Total++; len(l.Writes) < receipt.MaxListed {
		write := receipt.Dropped{Path: path}
		if grant := l.grantFor(path); !plan.Within(grant, pl.Workspace) {
			write.Hint = pl.Hint("--write", grant)
		}
		l.Writes = append(l.Writes, write)
	}
	return false
}

// grantFor returns what to grant so that a file is kept. Rather than open a folder with more in it than the
// command asked for, it names something that the user has to create.
func (l *List) grantFor(path string) string {
	isMissing := func(path string) bool { _, err := os.Lstat(path); return err != nil }
	folder := filepath.Dir(path)
	switch {
	case isMissing(folder):
		for isMissing(filepath.Dir(folder)) {
			folder = filepath.Dir(folder)
		}
		return folder
	case !isMissing(path) || plan.Within(l.Plan.Home, folder) || strings.HasPrefix(folder, l.Plan.Home+"/."): // guard: no hint opens home
		return path
	}
	return folder
}

// isWanted is true in home, and in the folders above the workspace, but for / and those for temporary files.
func (l *List) isWanted(path string) bool {
	pl := l.Plan
	if inWorkspace, found := strings.CutPrefix(path, pl.Workspace+"/"); found && !plan.IsHomeDotEntry(pl.Homes, inWorkspace) {
		return false
	}
	if inHome, found := strings.CutPrefix(path, pl.Home+"/"); found {
		return !isToolsOwn(inHome)
	}
	shared := filepath.Dir(path)
	for !plan.Within(pl.Workspace, shared) {
		shared = filepath.Dir(shared)
	}
	return shared != "/" && shared != "/tmp" && shared != "/var/tmp" && shared != "/var"
}

// isBoxsOwn reports a mount point, or a file of the plan that is as box made it.
func (l *List) isBoxsOwn(path string, e *tree.Entry) bool {
	return slices.ContainsFunc(l.Plan.Mounts, func(m plan.Mount) bool {
		if m.Path != path || m.Kind != plan.File {
			return m.Path == path
		}
		text, _ := e.Read(int64(len(m.Text)))
		return e.Size == 0 || string(text) == m.Text
	})
}

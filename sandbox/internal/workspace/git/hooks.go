package git

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// MaxIncludes is git's own bound on nested includes.
const MaxIncludes = 10

// User is what git reads for the caller in every repository.
type User struct {
	Home string
	// Files are the system's and the caller's settings, the weakest first.
	Files []string
	// HookFolders are the values of core.hooksPath in the caller's variables.
	HookFolders []string
}

// UserOf reads the caller's variables as git does.
func UserOf(home string, getenv func(string) string) User {
	u := User{Home: home, Files: []string{cmp.Or(getenv("GIT_CONFIG_SYSTEM"), "/etc/gitconfig")}}
	if global := getenv("GIT_CONFIG_GLOBAL"); global != "" {
		u.Files = append(u.Files, global)
	} else {
		u.Files = append(u.Files, cmp.Or(getenv("XDG_CONFIG_HOME"), home+"/.config")+"/git/config", home+"/.gitconfig")
	}
	for _, s := range InVariables(getenv) {
		if s.Name() == "core.hookspath" {
			u.HookFolders = append(u.HookFolders, s.Value)
		}
	}
	return u
}

// InVariables returns the settings that GIT_CONFIG_COUNT announces.
func InVariables(getenv func(string) string) (settings []Setting) {
	count, _ := strconv.Atoi(getenv("GIT_CONFIG_COUNT"))
	for i := range min(count, 1000) {
		name := getenv("GIT_CONFIG_KEY_" + strconv.Itoa(i))
		if last := strings.LastIndex(name, "."); last > 0 {
			section, subsection, _ := strings.Cut(name[:last], ".")
			settings = append(settings, Setting{strings.ToLower(section), subsection, strings.ToLower(name[last+1:]), getenv("GIT_CONFIG_VALUE_" + strconv.Itoa(i))})
		}
	}
	return settings
}

// Expand makes a path from a setting absolute.
func (u User) Expand(path, dir string) string {
	if rest, ok := strings.CutPrefix(path, "~/"); ok {
		return filepath.Join(u.Home, rest)
	}
	if !filepath.IsAbs(path) {
		return filepath.Join(dir, path)
	}
	return path
}

// Triggers are the places that decide what git runs in one work tree, as absolute paths.
type Triggers struct {
	// Hooks are folders that core.hooksPath names.
	Hooks []string
	// Settings are files or folders: git's own, a hook that is a link, and those of the hook managers that are installed.
	Settings []string
	// PackageKeys are the keys of package.json that such a manager obeys.
	PackageKeys []string
}

// A hook manager is installed if a hook's text has one of its marks. In its files, * stands for each of the endings.
var managers = []struct{ marks, files, endings, packageKey string }{
	{"hook-impl|pre-commit run|pre_commit", ".pre-commit-config.* prek.toml", "yaml yml", ""},
	{"lefthook", "lefthook.* .lefthook.* .config/lefthook.* lefthook-local.* .lefthook-local.* .config/lefthook-local.* .lefthook .lefthook-local .config/lefthook .config/lefthook-local", "yml yaml toml json jsonc", ""},
	{"husky", ".husky .huskyrc .huskyrc.* husky.config.*", "js cjs json yaml yml", "husky"},
	{"lint-staged", ".lintstagedrc .lintstagedrc.* lint-staged.config.*", "js cjs mjs ts json yaml yml", "lint-staged"},
}

// Triggers follows every include and takes every value, even one that is overridden or whose condition
// is false, since a checkout could make it count. The work tree need not have a repository yet.
func (u User) Triggers(top string) Triggers {
	t := Triggers{Settings: append([]string{}, u.Files...)} // guard: the user's core.hooksPath
	var folders []string
	if r := Open(top); r != nil {
		t.Settings, folders = append(t.Settings, r.Common+"/config", r.Dir+"/config.worktree"), []string{r.Common + "/hooks"}
	}
	named := append([]string{}, u.HookFolders...)
	for i := 0; i < min(len(t.Settings), 100*MaxIncludes); i++ {
		named = append(named, Values(t.Settings[i], "core.hookspath")...)                  // guard: core.hooksPath
		for _, included := range Values(t.Settings[i], "include.path", "includeif.path") { // guard: git's includes
			t.Settings = append(t.Settings, u.Expand(included, filepath.Dir(t.Settings[i])))
		}
	}
	for _, folder := range named {
		// Husky's hooks, in .husky/_, run those in the folder above.
		folder = u.Expand(folder, top)
		t.Hooks, folders = append(t.Hooks, strings.TrimSuffix(folder, "/_")), append(folders, folder, strings.TrimSuffix(folder, "/_"))
	}
	t.addManagers(top, t.readHooks(folders)) // guard: hook managers
	return t
}

func (t *Triggers) readHooks(folders []string) string {
	const longestHook = 64 << 10
	var scripts strings.Builder
	for _, folder := range folders {
		entries, _ := os.ReadDir(folder) // it need not exist
		for _, entry := range entries {
			// A hook manager keeps the hook that it replaced under a name with .legacy, and still runs it.
			if !slices.Contains(HookNames, strings.TrimSuffix(entry.Name(), ".legacy")) {
				continue
			}
			scripts.Write(readFile(folder+"/"+entry.Name(), longestHook))
			t.Settings = append(t.Settings, folder+"/"+entry.Name())
		}
	}
	return scripts.String()
}

// HookNames are those that git runs on the user's side, from githooks(5).
var HookNames = strings.Fields(`applypatch-msg pre-applypatch post-applypatch pre-commit pre-merge-commit prepare-commit-msg
	commit-msg post-commit pre-rebase post-checkout post-merge pre-push pre-receive update proc-receive post-receive post-update
	reference-transaction push-to-checkout pre-auto-gc post-rewrite sendemail-validate fsmonitor-watchman post-index-change`)

func (t *Triggers) addManagers(top, scripts string) {
	for _, m := range managers {
		if !slices.ContainsFunc(strings.Split(m.marks, "|"), func(mark string) bool { return strings.Contains(scripts, mark) }) {
			continue
		}
		for file := range strings.FieldsSeq(m.files) {
			for ending := range strings.FieldsSeq(m.endings) {
				t.Settings = append(t.Settings, filepath.Join(top, strings.Replace(file, "*", ending, 1)))
			}
		}
		if m.packageKey != "" {
			t.PackageKeys = append(t.PackageKeys, m.packageKey)
		}
	}
	// pre-commit's hook has the path of its settings file in a --config flag.
	for word := range strings.FieldsSeq(scripts) {
		if file, found := strings.CutPrefix(strings.Trim(word, `'")`), "--config="); found {
			t.Settings = append(t.Settings, User{}.Expand(strings.Trim(file, `'"`), top))
		}
	}
}

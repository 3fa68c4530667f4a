package git

import (
	"bytes"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// Values returns what a configuration file sets for some lower-case
// "section.key" names, in any subsection.
func Values(file string, names ...string) []string {
	return ValuesIn(readFile(file, maxSmallFile), names...)
}

// ValuesIn is Values for a file that has been read.
func ValuesIn(config []byte, names ...string) []string {
	var values []string
	settings, _ := Parse(string(config)) // what comes before a syntax error still counts
	for _, s := range settings {
		if slices.Contains(names, s.Section+"."+s.Key) {
			values = append(values, s.Value)
		}
	}
	return values
}

// Settings that name no program and no other file. Checking out a branch, a part of the tree
// or a submodule writes checkoutSettings, and making a repository writes freshSettings.
var (
	checkoutSettings = []string{
		"branch.remote", "branch.merge", "branch.rebase", "submodule.active", "submodule.url",
		"extensions.worktreeconfig", "core.sparsecheckout", "core.sparsecheckoutcone", "index.sparse", "core.repositoryformatversion",
		"lfs.repositoryformatversion", "lfs.access",
	}
	freshSettings = []string{
		"core.filemode", "core.bare", "core.logallrefupdates", "core.ignorecase",
		"core.symlinks", "core.precomposeunicode", "core.autocrlf", "extensions.objectformat", "extensions.refstorage",
		"remote.url", "remote.fetch", "remote.tagopt", "remote.mirror", "remote.promisor", "remote.partialclonefilter",
		"user.name", "user.email", "init.defaultbranch", "commit.gpgsign=false",
	}
)

// Only lines exactly as git writes them are understood. A second parser that
// read any more could disagree with git's about what a file means.
var (
	plainHeader = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^\[([a-z]+)(?: "[^"\\\pC]*")?\]$`) })
	plainValue  = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^\t([a-zA-Z]+) = ([^"\\;#\pC-][^"\\;#\pC]*)$`) })
)

// HarmlessConfig reports whether a change to a repository's configuration is of
// the kind that init, clone and checkout make. before is nil for a new one.
// workTree is a value that core.worktree may have, as a submodule's does, or "".
func HarmlessConfig(before, after []byte, workTree string) bool {
	harmless := slices.Clone(checkoutSettings)
	if before == nil {
		harmless = append(harmless, freshSettings...)
	}
	if workTree != "" {
		harmless = append(harmless, "core.worktree="+workTree)
	}
	// After a line that ends in a backslash, a harmless-looking line would be part of that one's value.
	continues := bytes.Contains(after, []byte("\\\n")) || bytes.Contains(after, []byte("\\\r"))
	return !continues && slices.Equal(otherLines(before, harmless), otherLines(after, harmless))
}

// otherLines returns the lines that are not harmless, each after its header.
func otherLines(config []byte, harmless []string) []string {
	var lines []string
	var header, section string
	for line := range strings.Lines(string(config)) {
		line = strings.TrimSuffix(line, "\n")
		if parts := plainHeader().FindStringSubmatch(line); parts != nil {
			header, section = line, parts[1]
			continue
		}
		// transport::address would run a remote helper.
		if parts := plainValue().FindStringSubmatch(line); parts != nil && !strings.Contains(line, "::") {
			name := section + "." + strings.ToLower(parts[1])
			if slices.Contains(harmless, name) || slices.Contains(harmless, name+"="+parts[2]) {
				continue
			}
		}
		if strings.HasPrefix(strings.TrimSpace(line), "[") {
			section = ""
		}
		lines = append(lines, header+line)
	}
	return lines
}

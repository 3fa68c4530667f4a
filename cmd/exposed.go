package cmd

// A command can read the whole workspace, secrets included. This file finds the likely ones, so that box can offer to hide them.

import (
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"unicode"

	"box/policy"
)

// These bounds keep the search to a few milliseconds, so in a large project it sees only the upper folders.
const (
	mostFolders      = 100
	mostNames        = 4000
	mostNamesAFolder = 500
	mostFilesOpened  = 100
	mostBytesRead    = 8 << 10
)

const privateKey = `PRIVATE KEY( BLOCK)?-----`

// secretKinds describes the likely secret files. One with content counts only if its first bytes match that.
// Patterns are compiled when they are needed, since every run would pay for it at start-up.
var secretKinds = []struct {
	names   []string
	content string
}{
	{[]string{".env", ".env.*", "*.env", ".dev.vars", ".git-credentials", ".pgpass", "*.p12", "*.pfx", "id_rsa", "id_dsa", "id_ecdsa", "id_ed25519", "master.key", "*.tfstate"}, ""},
	{[]string{"*.pem", "*.key", "*.p8", "id_*", "*credentials*.json", "*account*.json"}, privateKey},
	// A value that starts with $ names a variable, and is no secret itself.
	{[]string{".npmrc", ".yarnrc.yml", ".pypirc"}, `(?im)^[^#;\n]*(_auth|authtoken|password)"?[ \t]*[=:][ \t]*["']?[^$\s"']`},
	{[]string{".netrc"}, `password\s`},
	{[]string{".envrc"}, `(?im)^[^#\n]*(token|secret|password|key)\w*=["']?[^$\s"']`},
}

var (
	// sampleWords mark a file that shows the form and has no values, such as .env.example.
	sampleWords = []string{"example", "sample", "template", "tpl", "dist", "defaults", "schema", "pub"}
	// skippedFolders hold other people's files, or dummy keys that tests need.
	skippedFolders = []string{".git", "node_modules", "vendor", "venv", ".venv", "site-packages", "target", "testdata", "fixtures"}
)

// exposedFiles returns the likely secret files that a policy lets a command read, sorted and relative to the workspace.
// It is advice: it skips what it cannot read, and stops at its bounds. The names are untrusted text; see hideRules.
func exposedFiles(workspace string, p *policy.Policy) []string {
	workspace, _ = filepath.Abs(workspace)
	root, err := os.OpenRoot(workspace)
	if err != nil {
		return nil
	}
	defer root.Close()
	var found []string
	opened := 0
	for _, at := range upperFiles(workspace) {
		if content, likely := secretKind(path.Base(at)); likely && opened < mostFilesOpened && !isHidden(p, workspace, at) {
			if opened++; startsLike(root, at, content) {
				found = append(found, at)
			}
		}
	}
	slices.Sort(found)
	return slices.Compact(found)
}

// upperFiles lists a tree's files, the shallowest first, up to the bounds.
func upperFiles(top string) []string {
	// These must not be missed in a top folder that is too large to list.
	files, folders := []string{".env", ".env.local", ".npmrc"}, []string{"."}
	for i := 0; i < min(len(folders), mostFolders) && len(files)+len(folders) < mostNames; i++ { // guard: the search for secrets is bounded
		folder, err := os.OpenFile(filepath.Join(top, folders[i]), os.O_RDONLY|syscall.O_DIRECTORY, 0)
		if err != nil {
			continue
		}
		entries, _ := folder.ReadDir(mostNamesAFolder)
		folder.Close()
		for _, entry := range entries {
			if at := path.Join(folders[i], entry.Name()); !entry.IsDir() {
				files = append(files, at)
			} else if !slices.Contains(skippedFolders, entry.Name()) {
				folders = append(folders, at)
			}
		}
	}
	return files
}

// secretKind reports whether a file's name is that of a secret, and returns the pattern for its content.
func secretKind(name string) (content string, likely bool) {
	name = strings.ToLower(name)
	for _, kind := range secretKinds {
		if slices.ContainsFunc(kind.names, func(glob string) bool { return nameMatches(glob, name) }) {
			words := strings.FieldsFunc(name, func(r rune) bool { return !unicode.IsLetter(r) })
			return kind.content, !slices.ContainsFunc(words, func(word string) bool { return slices.Contains(sampleWords, word) })
		}
	}
	return "", false
}

// nameMatches is path.Match, but rules most names out by the glob's end first, which is far quicker.
func nameMatches(glob, name string) bool {
	if end := glob[len(glob)-1]; end != '*' && end != name[len(name)-1] {
		return false
	}
	matches, _ := path.Match(glob, name) // the globs are valid
	return matches
}

// startsLike reports whether a path is a file in the workspace that is not empty, and whose first bytes match a pattern.
func startsLike(root *os.Root, at, pattern string) bool {
	if info, err := root.Stat(at); err != nil || !info.Mode().IsRegular() || info.Size() == 0 {
		return false
	}
	if pattern == "" {
		return true
	}
	file, err := root.OpenFile(at, os.O_RDONLY|syscall.O_NONBLOCK, 0) // it may have become a FIFO
	if err != nil {
		return false
	}
	defer file.Close()
	start, _ := io.ReadAll(io.LimitReader(file, mostBytesRead))
	return regexp.MustCompile(pattern).Match(start)
}

// isHidden reports whether a jail would lack a file of the workspace.
func isHidden(p *policy.Policy, workspace, at string) bool {
	file := filepath.Join(workspace, at)
	for _, secret := range p.Secrets {
		if secret.FromFile == file {
			return true
		}
	}
	home := filepath.Clean(os.Getenv("HOME"))
	if strings.HasPrefix(home+"/", workspace+"/") && strings.HasPrefix(file, home+"/.") {
		return true
	}
	// A rule may also start at the root or at home.
	var absolute policy.Filesystem
	for _, rule := range p.Filesystem.Hide {
		if rest, inHome := strings.CutPrefix(rule, "~/"); inHome {
			rule = policy.EscapeGlob(home) + "/" + rest
		}
		if filepath.IsAbs(rule) && !strings.HasPrefix(workspace+"/", filepath.Clean(rule)+"/") || filepath.Clean(rule) == workspace {
			absolute.Hide = append(absolute.Hide, rule)
		}
	}
	return p.Filesystem.Hides(at) || absolute.Hides(file[1:])
}

// hideRules returns the rule of filesystem.hide for each file. A character that a policy
// cannot hold, or that a terminal would act on, becomes the wildcard for one character.
func hideRules(files []string) []string {
	rules := make([]string, len(files))
	for i, at := range files {
		rules[i] = "/" + strings.Map(func(r rune) rune {
			if r == unicode.ReplacementChar || !unicode.IsGraphic(r) { // guard: a secret's name is printable
				return '?'
			}
			return r
		}, policy.EscapeGlob(at)) // guard: a secret's name is no glob
	}
	return rules
}

// confirm asks a question on the terminal, and reports whether the answer was yes. It asks nothing,
// and reports false, if stdin or stderr is no terminal.
func confirm(question string) bool {
	if !isTerminal(os.Stdin) || !isTerminal(os.Stderr) { // guard: only a person says yes
		return false
	}
	fmt.Fprint(os.Stderr, "box: "+printable(question)+" [y/N] ")
	// One byte at a time, so that what is typed after the answer is left for the next program.
	var answer []byte
	for key := make([]byte, 1); ; answer = append(answer, key[0]) {
		if _, err := os.Stdin.Read(key); err != nil {
			fmt.Fprintln(os.Stderr)
			return false
		}
		if key[0] == '\n' || key[0] == '\r' {
			return slices.Contains([]string{"y", "yes"}, strings.ToLower(strings.TrimSpace(string(answer))))
		}
	}
}

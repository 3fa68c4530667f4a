package advice

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"box/policy"
	"box/receipt"
)

// NamedPaths guesses the paths outside the workspace that a shell line mentions. dir is where the line starts.
func NamedPaths(text, dir, workspace string) (paths []string) {
	const mostPaths = 100
	for word := range strings.FieldsFuncSeq(text, func(r rune) bool { return strings.ContainsRune(" \t\n'\"=;|&<>()`,", r) }) {
		for _, home := range []string{"~/", "$HOME/", "${HOME}/"} {
			if rest, inHome := strings.CutPrefix(word, home); inHome {
				word = os.Getenv("HOME") + "/" + rest
			}
		}
		if strings.HasPrefix(word, "../") {
			word = filepath.Join(dir, word)
		}
		if word[0] == '/' && !strings.HasPrefix(word+"/", workspace+"/") && !strings.HasPrefix(word, "/dev/") && len(paths) < mostPaths {
			paths = append(paths, word)
		}
	}
	return paths
}

// ForModel says in a few lines what box stopped or held, and what would allow it. It lists a refused
// path only if the command's text mentions it, because programs probe many paths that they do not need.
func ForModel(r *receipt.Receipt, text string) (lines []string) {
	const mostNamed = 3
	if r.Limit != nil || r.Status == receipt.Error || r.Status == receipt.Refused {
		lines = append(lines, regexp.MustCompile(`raise it with --[a-z-]+`).ReplaceAllStringFunc(r.Message, func(fix string) string {
			return "the user can raise limits." + strings.ReplaceAll(strings.TrimPrefix(fix, "raise it with --"), "-", "_") + " in " + policy.FileName
		}))
	}
	var blocked []string
	for _, d := range r.Denied {
		if g, _ := grantFor(d); d.Kind != "path" || g.isSocket() || namesPath(text, d.Target) {
			blocked = append(blocked, d.Kind+" "+d.Target+" ("+remedy(d)+")")
		}
	}
	if more := len(blocked) - mostNamed; more > 0 {
		blocked = append(blocked[:mostNamed], fmt.Sprintf("%d more", more))
	}
	if len(blocked) > 0 {
		lines = append(lines, "the sandbox blocks "+strings.Join(blocked, ", ")+". Do without, or ask the user to change "+policy.FileName+" and run `box trust`")
	}
	c := r.Changes
	// Only the user can fix a rule that matches nothing, so the model is not told.
	cautions := *r
	cautions.UnmatchedRules = nil
	lines = append(lines, cautions.Cautions()...)
	if c.State == receipt.Held && r.Box == "" && len(c.Open) == 0 && slices.ContainsFunc(c.Files, func(f receipt.File) bool { return !f.Protected }) {
		lines = append(lines, fmt.Sprintf("its changes were not written; the user can write them with `box apply %s`", r.ID))
	} else if c.Held > len(c.Open) && r.Box == "" {
		lines = append(lines, fmt.Sprintf("changes to protected paths were not written: %s; the user can write them with `box apply --protected %s`", protectedPaths(c), r.ID))
	}
	if r.ProcessesEnded != nil && *r.ProcessesEnded > 0 {
		lines = append(lines, "the processes that the command left running were ended; to keep a server, run it without & as a background task of your shell tool")
	}
	return lines
}

func namesPath(text, path string) bool {
	name := regexp.QuoteMeta(strings.ToValidUTF8(filepath.Base(path), ""))
	return regexp.MustCompile(`(^|[^\w.-])` + name + `($|[^\w.-])`).MatchString(text)
}

func remedy(d receipt.Denial) string {
	switch g, found := grantFor(d); {
	case found && g.isSocket():
		return "it is the socket of a server outside the sandbox, and needs " + policy.Setting{Key: g.key, Value: []string{g.portable()}}.String()
	case found && g.exposesCredentials():
		return "it may hold credentials, and should stay closed"
	case found:
		return "it needs " + policy.Setting{Key: g.key, Value: []string{g.portable()}}.String()
	case d.Hint != "":
		return "it needs " + d.Hint
	}
	return "no setting allows it"
}

func protectedPaths(c receipt.Changes) string {
	var paths []string
	for _, file := range c.Files {
		if file.Protected {
			paths = append(paths, file.Path)
		}
	}
	return receipt.Some(paths)
}

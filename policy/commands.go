package policy

import (
	"errors"
	"path"
	"slices"
	"strings"
)

// Commands are patterns, such as "git push *", for the programs that a command starts.
type Commands struct {
	// Deny wins over Ask, which needs a yes on the terminal.
	Deny []string
	Ask  []string
}

// Judge returns the pattern that stops a program, or "", and whether that is in Ask. names holds
// each name that the program has: its argv[0], its path and the target of that path.
func (c Commands) Judge(names, args []string) (pattern string, asks bool) {
	for i, pattern := range slices.Concat(c.Deny, c.Ask) {
		words := strings.Fields(pattern)
		if slices.ContainsFunc(names, func(name string) bool { return wordMatches(path.Base(words[0]), path.Base(name)) }) && argsMatch(words[1:], args) {
			return pattern, i >= len(c.Deny)
		}
	}
	return "", false
}

// argsMatch allows extra arguments at the end, and options between the words, so
// that "git push" also stops `git -C dir push origin`.
func argsMatch(words, args []string) bool {
	// reached[i] says that the words so far can end before args[i].
	reached := make([]bool, len(args)+1)
	reached[0] = true
	for _, word := range words {
		next := make([]bool, len(reached))
		for i := range reached {
			if word == "*" {
				next[i] = reached[i] || i > 0 && next[i-1]
			} else if reached[i] && i < len(args) {
				next[i+1] = wordMatches(word, args[i])
				isOption := strings.HasPrefix(args[i], "-") || i > 0 && strings.HasPrefix(args[i-1], "-")
				reached[i+1] = reached[i+1] || isOption
			}
		}
		reached = next
	}
	return slices.Contains(reached, true)
}

// wordMatches has one wildcard, *, which also matches slashes.
func wordMatches(pattern, word string) bool {
	literal := strings.NewReplacer("/", "\x00", "\\", `\\`, "[", `\[`, "?", `\?`).Replace(pattern)
	matches, _ := path.Match(literal, strings.ReplaceAll(word, "/", "\x00")) // nothing malformed is left
	return matches
}

func commandPattern(item, _ string) (string, error) {
	item = strings.Join(strings.Fields(item), " ")
	switch {
	case item == "" || hasControl(item):
		return "", errors.New(`is not a command, such as "git push *"`)
	case strings.ContainsAny(item, `|&;<>()"'`) || strings.HasSuffix(item, ":*") && !strings.Contains(item, "/"):
		return "", errors.New(`must be one program and its arguments as plain words, such as "git push *"`)
	}
	return item, nil
}

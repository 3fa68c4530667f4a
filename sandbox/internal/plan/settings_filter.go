package plan

import (
	"slices"
	"strings"
)

// A filter picks the harmless settings of one file, and remembers what it left out.
type filter struct {
	keys, commands []string
	// hasVariable reports whether the command is given a variable. It may be nil.
	hasVariable func(name string) bool

	kept int
	// leftOut names all that was left out, and refused the known commands among that.
	leftOut, refused []string
	hadLogin         bool
}

func newFilter(keys, commands string) *filter {
	return &filter{keys: strings.Fields(keys), commands: strings.Fields(commands)}
}

// variableFilter picks among the caller's variables.
func variableFilter() *filter {
	f := &filter{}
	for _, t := range tools {
		f.keys = slices.AppendSeq(f.keys, strings.FieldsSeq(t.variables))
		f.commands = slices.AppendSeq(f.commands, strings.FieldsSeq(t.commandVariables))
	}
	return f
}

// keep returns the value that a key has in the jail, or false if it has none there.
func (f *filter) keep(key, value string) (string, bool) {
	name := plainKey(key)
	isCommand := matchesAny(f.commands, name)
	if !isCommand && !matchesAny(f.keys, name) && !f.namesVariable(value) { // guard: only known settings
		f.leaveOut(key)
		return "", false
	}
	if strings.HasSuffix(name, "jvmargs") || strings.HasSuffix(name, "-opts") {
		value = knownJavaOptions(value) // guard: a secret among Java's options
	}
	clean := withoutLogins(value) // guard: a login in a URL
	f.hadLogin = f.hadLogin || clean != value
	isRefused := isCommand && (clean != value || mayHoldCredential(value)) // guard: a credential in a command
	if isRefused || withoutLogins(key) != key {
		// A missing alias is an error by itself, where missing flags would go unnoticed.
		if f.leaveOut(key); isRefused && !strings.HasPrefix(name, "alias.") {
			f.refused = append(f.refused, key)
		}
		return "", false
	}
	f.kept++
	return clean, true
}

// namesVariable reports a value such as ${NPM_TOKEN}, whose variable the policy gives. Some tools fail at one that is unset.
func (f *filter) namesVariable(value string) bool {
	name, starts := strings.CutPrefix(strings.Trim(value, `"'`), "${")
	name, ends := strings.CutSuffix(name, "}")
	return starts && ends && f.hasVariable != nil && !strings.ContainsAny(name, ":-}") && f.hasVariable(strings.TrimPrefix(name, "env."))
}

func (f *filter) leaveOut(key string) {
	if f.hasVariable == nil {
		return // the environment has no place for a note
	}
	lower := strings.ToLower(key)
	f.hadLogin = f.hadLogin || strings.Contains(lower, "auth") || containsAny(lower, credentialWords)
	// What looks like a key may be a stray piece of a secret.
	isName := !looksRandom(key) && !strings.ContainsFunc(key, func(r rune) bool { return !isAlphanumeric(r) && !strings.ContainsRune("._-/:", r) })
	if isName = isName && withoutLogins(key) == key && !strings.Contains(key, "--"); !isName {
		key = "others"
	}
	if !slices.Contains(f.leftOut, key) {
		f.leftOut = append(f.leftOut, key)
	}
}

// loginNote is in the note of a file from which a login was taken.
const loginNote = "Logins stay outside the jail."

// note is the comment that ends a file, or "".
func (f *filter) note(opening, closing string) string {
	var sentences []string
	if len(f.leftOut) > 0 {
		sentences = append(sentences, "box left out: "+strings.Join(f.leftOut, ", ")+".")
	}
	if f.hadLogin {
		sentences = append(sentences, loginNote)
	}
	if sentences == nil {
		return ""
	}
	return opening + strings.Join(sentences, " ") + closing + "\n"
}

func plainKey(key string) string {
	return strings.ReplaceAll(strings.ToLower(strings.TrimSuffix(strings.Trim(key, `"'`), "[]")), "_", "-")
}

func matchesAny(patterns []string, name string) bool {
	for _, pattern := range patterns {
		if name != "" && (pattern[0] == name[0] || pattern[0] == '*') && matchesKey(pattern, name) {
			return true
		}
	}
	return false
}

func matchesKey(pattern, name string) bool {
	head, tail, hasStar := strings.Cut(pattern, "*")
	rest, found := strings.CutPrefix(name, strings.TrimSuffix(head, "?"))
	if !found || !hasStar {
		return found && (rest == "" || strings.HasSuffix(head, "?") && !strings.Contains(rest, "."))
	}
	if !strings.Contains(tail, "*") {
		return strings.HasSuffix(rest, tail)
	}
	for i := range len(rest) {
		if matchesKey(tail, rest[i:]) {
			return true
		}
	}
	return false
}

package agent

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"box/policy"
	"box/sandbox"
)

const (
	secretName = `(?i:(api|access|secret|private|auth|license)[_-]?key|token|secret|password|passwd|passphrase|credentials?|authorization|cookie|custom_headers|` +
		`(^|[_-])(auth|pat|pass|dsn))$|_KEY$`
	// secretPart is a password in a URL, or a secret in its query, in an assignment or after "Bearer". Its groups are the text around that.
	secretPart = `(?i)(://[^/@\s:]*:)[^/@\s$]+(@)|((?:api[_-]?key|[?&]key|token|secret|password)=|\bbearer |authorization: *basic )[^$\s&"'][^\s&"']*`
	// reference takes its value from a variable, and so is no secret itself.
	reference = `^(?i:bearer )?\$\{?\w+\}?$`
	// removed takes the place of a secret that is only a part of an entry.
	removed = "removed-by-box"
)

// scrubber takes the likely secrets out of a client's settings, such as an MCP server's token.
type scrubber struct {
	name, part, reference *regexp.Regexp
	// sealed has the policy's secrets. An entry with such a name gets its placeholder.
	sealed map[string]policy.Secret
	// changed lists the entries that had a secret.
	changed []string
}

func newScrubber(sealed map[string]policy.Secret) *scrubber {
	return &scrubber{name: regexp.MustCompile(secretName), part: regexp.MustCompile(secretPart), reference: regexp.MustCompile(reference), sealed: sealed}
}

func (s *scrubber) scrub(at string, config object) {
	for _, key := range slices.Sorted(maps.Keys(config)) {
		_, isSealed := s.sealed[key]
		switch _, isText := config[key].(string); {
		case isSealed && isText:
			config[key] = sandbox.Placeholder(key)
		// Codex's env_key and env_http_headers name variables, and permission rules hold patterns.
		case key == "env_key" || key == "env_http_headers" || key == "permissions":
		default:
			if config[key] = s.clean(at+key, key, config[key]); config[key] == removed { // guard: the secrets in an agent's settings
				delete(config, key)
			}
		}
	}
}

// clean returns a value without its secrets. name is its key, or in a list of arguments the flag before it.
func (s *scrubber) clean(at, name string, value any) any {
	switch v := value.(type) {
	case object:
		s.scrub(at+".", v)
	case []object:
		for _, item := range v {
			s.scrub(at+".", item)
		}
	case []any:
		flag := ""
		for i, item := range v {
			v[i] = s.clean(at, flag, item)
			if flag, _ = item.(string); !strings.HasPrefix(flag, "--") || strings.Contains(flag, "=") {
				flag = ""
			}
		}
	case string:
		if v == "" || strings.Contains(v, "box-sealed-") || s.reference.MatchString(v) {
			break
		}
		if value = s.part.ReplaceAllString(v, "${1}${3}"+removed+"${2}"); s.name.MatchString(name) && !strings.HasPrefix(v, "--") {
			value = removed
		}
		if value != v && !slices.Contains(s.changed, at) {
			s.changed = append(s.changed, at)
		}
	}
	return value
}

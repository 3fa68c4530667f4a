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
	secretName = `(?i)(key|token|secret|password|passwd|passphrase|credentials?|authorization|cookie|custom_headers|(^|[_-])(auth|pat|pass|dsn))$`
	// secretValue is a password in a URL, or a secret in its query, in a flag or after "Bearer".
	secretValue = `(?i)://[^/@\s:]*:[^/@\s$]+@|(key|token|secret|password)=[^$\s&]|^bearer [^$]|authorization: *\w+ [^$]`
	// reference takes its value from a variable, and so is no secret itself.
	reference = `^(?i:bearer )?\$\{?\w+\}?$`
)

// scrubber takes the likely secrets out of a client's settings, such as an MCP server's token.
type scrubber struct {
	name, value, reference *regexp.Regexp
	// sealed has the policy's secrets. An entry with such a name gets its placeholder.
	sealed map[string]policy.Secret
	// removed lists the entries that were taken out.
	removed []string
}

func newScrubber(sealed map[string]policy.Secret) *scrubber {
	return &scrubber{name: regexp.MustCompile(secretName), value: regexp.MustCompile(secretValue), reference: regexp.MustCompile(reference), sealed: sealed}
}

func (s *scrubber) scrub(at string, config object) {
	for _, key := range slices.Sorted(maps.Keys(config)) {
		_, isSealed := s.sealed[key]
		if _, isText := config[key].(string); isSealed && isText {
			config[key] = sandbox.Placeholder(key)
		} else if s.isSecret(at+key, key, config[key]) { // guard: the secrets in an agent's settings
			delete(config, key)
			s.removed = append(s.removed, at+key)
		}
	}
}

// isSecret also scrubs the tables in a value.
func (s *scrubber) isSecret(at, key string, value any) bool {
	switch v := value.(type) {
	case object:
		// Codex's env_http_headers holds names of variables, and permission rules hold patterns.
		if key != "env_http_headers" && key != "permissions" {
			s.scrub(at+".", v)
		}
	case []object:
		for _, item := range v {
			s.scrub(at+".", item)
		}
	case []any:
		// In a list of arguments, a flag names the item after it.
		flag := ""
		return slices.ContainsFunc(v, func(item any) bool {
			name := flag
			if flag, _ = item.(string); !strings.HasPrefix(flag, "--") {
				flag = ""
			}
			return s.isSecret(at, name, item)
		})
	case string:
		isNamed := key != "env_key" && s.name.MatchString(key) && !strings.HasPrefix(v, "-")
		return v != "" && !strings.Contains(v, "box-sealed-") && !s.reference.MatchString(v) && (isNamed || s.value.MatchString(v))
	}
	return false
}

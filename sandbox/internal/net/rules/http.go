package rules

import (
	"fmt"
	"net/url"
	"path"
	"slices"
	"strings"
	"unicode"

	"github.com/bmatcuk/doublestar/v4"

	"box/policy"
)

// WebSocket is the method that a rule must name to permit that upgrade, after
// which the command could send anything.
const WebSocket = "WEBSOCKET"

type httpRule struct {
	policy.HTTPRule
	hosts Hosts
}

// Restricts reports whether a target has HTTP rules.
func (r *Rules) Restricts(t Target) bool {
	return slices.ContainsFunc(r.http, func(rule httpRule) bool { return rule.hosts.Covers(t) })
}

// CheckRequest judges a request to a restricted target. It puts the path that
// it judged into the URL, so that the server cannot read another.
func (r *Rules) CheckRequest(t Target, method string, address *url.URL) *Refusal {
	clean := normalise(address.Path)
	if address.Opaque != "" || !strings.HasPrefix(address.Path, "/") || isAmbiguous(address.Path) { // guard: an ambiguous path
		return &Refusal{Target: method + " " + t.String() + address.EscapedPath() + " (servers differ on what this path means)"}
	}
	if path := address.Path + "/"; strings.Contains(path, "/./") || strings.Contains(path, "/../") {
		address.Path, address.RawPath = clean, ""
	}
	// Some servers split at an escaped slash, and some do not.
	unsplit, _ := url.PathUnescape(strings.NewReplacer("%2F", "%252F", "%2f", "%252F").Replace(address.EscapedPath()))
	if r.permits(t, method, clean, unsplit) { // guard: HTTP rules
		return nil
	}
	return &Refusal{
		Target: method + " " + t.String() + address.EscapedPath(),
		Hint:   fmt.Sprintf("[[network.http]] with host = %q, methods = [%q] and paths = [%q]", t, method, unsplit),
	}
}

func (r *Rules) permits(t Target, method, clean, unsplit string) bool {
	matches := func(glob string) bool {
		// A rule with an escaped slash in it matches that spelling.
		return doublestar.MatchUnvalidated(glob, unsplit) && (strings.Contains(glob, "%2F") || doublestar.MatchUnvalidated(glob, clean))
	}
	return slices.ContainsFunc(r.http, func(rule httpRule) bool {
		return rule.hosts.Covers(t) && (len(rule.Paths) == 0 || slices.ContainsFunc(rule.Paths, matches)) &&
			(len(rule.Methods) == 0 || slices.ContainsFunc(rule.Methods, func(m string) bool { return strings.ToUpper(m) == method }))
	})
}

func normalise(decoded string) string {
	clean := path.Clean(decoded)
	if clean != "/" && strings.HasSuffix(decoded, "/") {
		clean += "/"
	}
	return clean
}

// isAmbiguous finds what some servers read as "..": backslashes, dots
// with a parameter or a space, a second layer of escapes, and overlong UTF-8.
func isAmbiguous(decoded string) bool {
	lower := strings.ToLower(decoded)
	return strings.ContainsFunc(decoded, func(r rune) bool { return unicode.IsControl(r) || r == '\\' || r == unicode.ReplacementChar }) ||
		slices.ContainsFunc([]string{"/..;", "/.;", "/.. ", "%2e", "%2f", "%5c", "%25"}, func(part string) bool { return strings.Contains(lower, part) })
}

package policy

import "slices"

// presets name the hosts that a service's own client talks to.
var presets = map[string]string{
	"@pypi":   "pypi.org files.pythonhosted.org",
	"@npm":    "registry.npmjs.org registry.yarnpkg.com repo.yarnpkg.com",
	"@go":     "proxy.golang.org sum.golang.org",
	"@crates": "crates.io index.crates.io static.crates.io",
	"@github": "github.com api.github.com codeload.github.com raw.githubusercontent.com objects.githubusercontent.com " +
		"release-assets.githubusercontent.com github-cloud.githubusercontent.com",
	"@anthropic": "api.anthropic.com",
	"@openai":    "api.openai.com",
	"@gemini":    "generativelanguage.googleapis.com",
}

// Go's proxy redirects large modules to a host on which anyone can have a bucket, so @go allows only the proxy's own.
const goStorage, goBucket = "storage.googleapis.com", "/proxy-golang-org-prod/**"

// WithPresetPaths adds what the presets allow of a host that is not theirs alone.
func (n Network) WithPresetPaths() Network {
	if !slices.Contains(n.Allow, "@go") {
		return n
	}
	covers := func(items ...string) bool {
		rules, _ := ParseRules(items...) // what is not valid is refused elsewhere
		return slices.ContainsFunc(rules, func(r Rule) bool { return r.CoversName(goStorage) && (r.Port == 0 || r.Port == 443) })
	}
	// An HTTP rule would narrow a host that is allowed whole.
	if covers(n.Allow...) && !slices.ContainsFunc(n.HTTP, func(r HTTPRule) bool { return covers(r.Host) }) {
		return n
	}
	n.Allow = append(slices.Clip(n.Allow), goStorage+":443")
	n.HTTP = append(slices.Clip(n.HTTP), HTTPRule{Host: goStorage + ":443", Methods: []string{"GET", "HEAD"}, Paths: []string{goBucket}}) // guard: only the Go proxy's bucket
	return n
}

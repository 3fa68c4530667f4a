package plan

import (
	"cmp"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"box/policy"
	"box/sandbox/internal/image/cache"
)

// DefaultPath is PATH where neither the caller nor the image has one.
const DefaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// OwnFiles holds box's own files. Nothing of the host's is ever shown there.
const OwnFiles = "/dev/box"

// terminalVariables are passed with no policy: they say how to print, and hold no secret.
var terminalVariables = []string{"TERM", "COLORTERM", "NO_COLOR", "FORCE_COLOR", "CLICOLOR", "CLICOLOR_FORCE", "LS_COLORS"}

// hostVariables are harmless too, but are not passed into an image, which may lack the folders and locales that they name.
var hostVariables = []string{
	"PATH", "TZ", "LANG", "LANGUAGE",
	// Each is named, and not matched by LC_*, because people use such names to carry tokens through ssh.
	"LC_ALL", "LC_CTYPE", "LC_COLLATE", "LC_MESSAGES", "LC_MONETARY", "LC_NUMERIC", "LC_TIME",
	"LC_ADDRESS", "LC_IDENTIFICATION", "LC_MEASUREMENT", "LC_NAME", "LC_PAPER", "LC_TELEPHONE",
}

// Environment returns the variables of a command that starts in dir. callers is the caller's environment.
func (pl *Plan) Environment(p *policy.Policy, callers []string, dir string) []string {
	env, variables := map[string]string{}, variableFilter()
	maps.Copy(env, pl.Fallbacks)
	for _, entry := range callers {
		if name, value, ok := strings.Cut(entry, "="); ok && name != "" && (passes(p, name) || pl.Image == nil && describesHost(name)) { // guard: a short list of variables
			env[name] = value
		} else if ok && pl.Image == nil {
			if value, ok = variables.keep(name, value); ok {
				env[name] = value
			}
		}
	}
	env["PATH"] = cmp.Or(env["PATH"], DefaultPath)
	env["HOME"], env["PWD"] = pl.SpelledHome, dir
	// Only an image's ENV has fallbacks for these.
	env["USER"], env["LOGNAME"] = cmp.Or(pl.Fallbacks["USER"], pl.User), cmp.Or(pl.Fallbacks["LOGNAME"], pl.User)
	maps.Copy(env, p.Env.Set)
	maps.Copy(env, pl.Overrides)

	entries := make([]string, 0, len(env))
	for _, name := range slices.Sorted(maps.Keys(env)) {
		entries = append(entries, name+"="+env[name])
	}
	return entries
}

// As returns the plan for a command that has another of the image's users.
func (pl Plan) As(user cache.User) *Plan {
	pl.UID, pl.GID, pl.User = user.UID, user.GID, user.Name
	if !filepath.IsAbs(pl.Fallbacks["HOME"]) {
		pl.SpelledHome = user.Home
	}
	return &pl
}

// shortRetries keeps package managers from retrying a registry that the policy refuses, which npm does for over a minute.
var shortRetries = map[string]map[string]string{
	"registry.npmjs.org": {"npm_config_fetch_retry_mintimeout": "100", "npm_config_fetch_retry_maxtimeout": "500"},
	"pypi.org":           {"PIP_RETRIES": "1"},
	"index.crates.io":    {"CARGO_NET_RETRY": "1"},
}

func (pl *planner) shortenRetries() {
	allowed, _ := policy.ParseRules(pl.policy.Network.Allow...) // the policy is valid
	for registry, variables := range shortRetries {
		if !slices.ContainsFunc(allowed, func(r policy.Rule) bool { return r.CoversName(registry) }) {
			maps.Copy(pl.Fallbacks, variables)
		}
	}
}

func describesHost(name string) bool {
	return slices.Contains(hostVariables, name) || slices.Contains(toolchainVariables, name) ||
		slices.ContainsFunc(toolchains, func(t toolchain) bool { return t.variable == name })
}

func passes(p *policy.Policy, name string) bool {
	return slices.Contains(terminalVariables, name) ||
		slices.ContainsFunc(p.Env.Pass, func(glob string) bool {
			matched, _ := path.Match(glob, name) // the policy checked the glob
			return matched
		})
}

// AddOwnFile puts a file of box's in the jail, and points variables at it.
func (pl *Plan) AddOwnFile(name, text string, variables []string) {
	file := OwnFiles + "/" + name
	pl.Mounts = append(pl.Mounts, Mount{Kind: File, Path: file, Text: text, Create: true})
	if pl.Overrides == nil {
		pl.Overrides = map[string]string{}
	}
	for _, variable := range variables {
		pl.Overrides[variable] = file
	}
}

// Cover replaces a host file with a text, if the jail shows that file. In an image, the file is made.
func (pl *Plan) Cover(file, text string) {
	if pl.Image != nil && file != "" && !pl.Shows(file) {
		pl.Mounts = append(pl.Mounts, Mount{Kind: File, Path: file, Text: text, Create: true})
	} else if file = Destination(file); file != "/" && pl.Shows(file) {
		pl.Mounts = append(pl.Mounts, Mount{Kind: File, Path: file, Text: text})
	}
}

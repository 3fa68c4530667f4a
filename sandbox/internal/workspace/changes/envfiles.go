package changes

import (
	"path"
	"slices"
	"strings"

	"box/policy"
)

// EnvFile is the name of the file that Gemini CLI loads into its own environment, from its folder or the nearest one above.
// A variable such as BASH_ENV or NODE_OPTIONS then runs code on the host.
const EnvFile = ".env"

// EnvFilesRule is the rule of filesystem.protect for each EnvFile. Unlike other rules it leaves out folders, since
// many a virtualenv has that name. Written as a glob, it gets no warning for matching nothing.
const EnvFilesRule = ".[e][n][v]"

// withoutEnvFilesRule also reports whether the rules had it.
func withoutEnvFilesRule(rules policy.Filesystem) (policy.Filesystem, bool) {
	had := slices.Contains(rules.Protect, EnvFilesRule)
	rules.Protect = slices.DeleteFunc(slices.Clone(rules.Protect), func(rule string) bool { return rule == EnvFilesRule })
	return rules, had
}

// isEnvFile reports whether a file at a path would be a protected EnvFile, by its name or as the target of a link.
func (p *Protection) isEnvFile(at string) bool {
	return p.envFiles && (strings.EqualFold(path.Base(at), EnvFile) || p.envTargets[at]) && !p.rules.Unprotects(at)
}

package plan

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"box/policy"
)

const globSigns = `*?[]{}\`

// Rules are filesystem.hide, protect and unprotect, for one workspace.
type Rules struct {
	// Filesystem has them as globs from the workspace.
	policy.Filesystem
	// Outside has the existing paths outside the workspace that each rule matches, by the rule as typed.
	Outside map[string][]string
}

// ResolveRules reads a rule that starts with / in two ways: from the workspace, as .gitignore would,
// and as an absolute path. The second counts only if it leads into the workspace, a grant or home.
func ResolveRules(typed policy.Filesystem, workspace, home string) Rules {
	r := Rules{Outside: map[string][]string{}}
	var grants []string
	for _, grant := range slices.Concat(typed.Read, typed.Write) {
		grants = append(grants, Destination(grant))
	}
	resolve := func(rules []string) (globs []string) {
		for _, rule := range rules {
			inside, outside := resolveRule(rule, workspace, Destination(home), grants)
			if globs = append(globs, inside...); len(outside) > 0 {
				r.Outside[rule] = outside
			}
		}
		return globs
	}
	r.Hide, r.Protect, r.Unprotect = resolve(typed.Hide), resolve(typed.Protect), resolve(typed.Unprotect)
	return r
}

func resolveRule(rule, workspace, home string, grants []string) (inside, outside []string) {
	inside, absolute := []string{rule}, rule
	if rest, inHome := strings.CutPrefix(rule, "~/"); inHome {
		absolute = policy.EscapeGlob(home) + "/" + rest
	} else if !filepath.IsAbs(rule) {
		return inside, nil
	}
	base, pattern := splitGlob(filepath.Clean(absolute))
	roots := []string{base}
	switch {
	case Within(base, workspace):
		return append(inside, anchoredGlob(base[len(workspace):], pattern)), nil
	case slices.ContainsFunc(grants, func(grant string) bool { return Within(base, grant) }):
	case !Within(base, home) && !slices.ContainsFunc(grants, func(grant string) bool { return base != "/" && Within(grant, base) }):
		return inside, nil
	case strings.HasPrefix(pattern, "**"):
		// The rest of home is not shown, and would take long to search.
		roots = slices.DeleteFunc(slices.Clone(grants), func(grant string) bool { return !Within(grant, base) })
		if Within(workspace, base) {
			inside = append(inside, "/"+pattern)
		}
	}
	for _, match := range expand(roots, pattern) {
		if Within(match, workspace) {
			inside = append(inside, anchoredGlob(match[len(workspace):], ""))
		} else if !Within(workspace, match) {
			outside = append(outside, match)
		}
	}
	return inside, outside
}

// anchoredGlob returns the glob for a pattern below a path in the workspace. The workspace itself stands for all that is in it.
func anchoredGlob(path, pattern string) string {
	if path == "" && pattern == "" {
		return "/*"
	}
	return filepath.Join("/", policy.EscapeGlob(path), pattern)
}

// splitGlob returns the part that is a plain path, with the links on its way followed, and the pattern below that.
func splitGlob(glob string) (base, pattern string) {
	// A name such as [id] is no pattern if there is such a file.
	if base = glob; !exists(glob) {
		if base, pattern = doublestar.SplitPattern(glob); !strings.ContainsAny(pattern, globSigns) {
			base, pattern = filepath.Join(base, pattern), ""
		}
	}
	if pattern != "" || isDir(base) {
		return Destination(base), pattern
	}
	return filepath.Join(Destination(filepath.Dir(base)), filepath.Base(base)), ""
}

func expand(roots []string, pattern string) (paths []string) {
	for _, root := range roots {
		matches := []string{"."}
		if pattern != "" {
			matches, _ = doublestar.Glob(os.DirFS(root), pattern, doublestar.WithNoFollow()) // the pattern was checked
		}
		for _, match := range matches {
			if path := Destination(filepath.Join(root, match)); exists(path) {
				paths = append(paths, path)
			}
		}
	}
	return paths
}

// applyRulesToGrants hides and protects paths in grants. It comes last, since it changes the mounts that the other steps want.
func (pl *planner) applyRulesToGrants() {
	hidden, frozen := pl.matchInGrants()
	for _, rule := range pl.policy.Filesystem.Hide {
		hidden = append(hidden, pl.Rules.Outside[rule]...) // guard: hide in a grant
	}
	for _, rule := range pl.policy.Filesystem.Protect {
		frozen = append(frozen, pl.Rules.Outside[rule]...) // guard: protect in a grant
	}
	for _, path := range hidden {
		pl.wanted = slices.DeleteFunc(pl.wanted, func(m Mount) bool { return Within(m.Path, path) && m.showsHost() })
		pl.add(Hidden, path, rankOwn)
	}
	pl.pin(slices.Concat(hidden, frozen))
	for i, m := range pl.wanted {
		if m.Kind == Writable && slices.ContainsFunc(frozen, func(path string) bool { return Within(m.Path, path) }) {
			pl.wanted[i].Kind, pl.wanted[i].rank = ReadOnly, rankProtected
		}
	}
	pl.protectUserPolicy() // guard: the user's policy
}

// draft returns the plan that the mounts wanted so far would make.
func (pl *planner) draft() *Plan {
	draft := pl.Plan
	draft.Mounts = slices.Clone(pl.Mounts)
	draft.arrange(slices.Clone(pl.wanted))
	return &draft
}

// pin makes mount points, which cannot be renamed, of some paths and the folders above them. It takes only
// those that are writable already. Otherwise a rule, which needs no trust, could uncover a hidden folder by naming a path in it.
func (pl *planner) pin(paths []string) {
	if len(paths) == 0 {
		return
	}
	draft := pl.draft()
	for _, path := range paths {
		for ; path != "/"; path = filepath.Dir(path) {
			if m := draft.cover(path); m.Kind == Writable && m.Path != path { // guard: a rule uncovers nothing
				pl.add(Writable, path, rankGrant)
			}
		}
	}
}

// matchInGrants finds the hidden and protected paths in grants inside the workspace, where writes bypass the overlay.
func (pl *planner) matchInGrants() (hidden, frozen []string) {
	for _, spelled := range slices.Concat(pl.policy.Filesystem.Write, pl.policy.Filesystem.Read) {
		grant := Destination(spelled)
		if !Within(grant, pl.Workspace) || grant == pl.Workspace || pl.direct() || len(pl.Hidden)+len(pl.Rules.Protect) == 0 {
			continue
		}
		walk(grant, func(path string, _ error) bool { // what box cannot read, the command cannot either
			switch at := pl.relative(path); {
			case pl.Hides(at): // guard: hide in a grant inside the workspace
				hidden = append(hidden, path)
				return false
			case pl.Rules.AddsProtection(at) && !pl.Rules.Unprotects(at):
				frozen = append(frozen, path)
			}
			return true
		})
	}
	return hidden, slices.CompactFunc(frozen, func(a, b string) bool { return Within(a, b) || Within(b, a) })
}

// findUnmatched lists the plain paths among the rules that name nothing, which is likely a typo.
func (pl *planner) findUnmatched(hidden []string) {
	typed := pl.policy.Filesystem
	for i, rule := range slices.Concat(typed.Hide, typed.Protect) {
		key, found := "filesystem.protect", pl.isNameInWorkspace
		if i < len(typed.Hide) {
			key, found = "filesystem.hide", func(name string) bool {
				return slices.ContainsFunc(hidden, func(at string) bool { return filepath.Base(at) == name })
			}
		}
		if strings.ContainsAny(rule, globSigns) || pl.policy.IsUsersRule(rule) || len(pl.Rules.Outside[rule]) > 0 || exists(filepath.Join(pl.Workspace, rule)) {
			continue
		}
		absolute := rule
		if rest, inHome := strings.CutPrefix(rule, "~/"); inHome {
			absolute = filepath.Join(pl.callersHome, rest)
		}
		name := strings.TrimSuffix(rule, "/")
		if base, _ := splitGlob(absolute); filepath.IsAbs(absolute) && Within(base, pl.Workspace) && exists(base) || !strings.Contains(name, "/") && found(name) {
			continue
		}
		pl.Unmatched = append(pl.Unmatched, policy.Setting{Key: key, Value: []string{rule}}.String())
	}
}

func (pl *planner) isNameInWorkspace(name string) (found bool) {
	walk(pl.Workspace, func(file string, _ error) bool { // what cannot be read has no match
		found = found || file != pl.Workspace && filepath.Base(file) == name
		return !found
	})
	return found
}

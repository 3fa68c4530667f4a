package advice

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"box/policy"
	"box/receipt"
)

// manySiblings is how many refused paths in one folder make the draft name the folder.
const manySiblings = 4

// Draft returns the policy lines that a run lacked, as TOML. What would expose
// credentials or a socket is commented out.
func Draft(r *receipt.Receipt) (lines []string) {
	items := map[string][]string{}
	for _, d := range r.Denied {
		switch g, found := grantFor(d); {
		case strings.Contains(d.Target, "/__pycache__"): // Python runs without its cache
		case found:
			items[g.key] = append(items[g.key], g.item)
		case d.Hint != "":
			lines = append(lines, fmt.Sprintf("# %s %q needs %s", d.Kind, d.Target, d.Hint))
		default:
			lines = append(lines, fmt.Sprintf("# %s %q cannot be allowed", d.Kind, d.Target))
		}
	}
	if r.Limit != nil {
		lines = append(lines, "# the run hit limits."+*r.Limit)
	}
	if more := r.DeniedTotal - len(r.Denied); more > 0 {
		lines = append(lines, fmt.Sprintf("# %d more denials are not listed", more))
	}
	section := ""
	for _, key := range slices.Sorted(maps.Keys(items)) {
		table, name, _ := strings.Cut(key, ".")
		if table != section {
			lines, section = append(lines, "["+table+"]"), table
		}
		lines = append(append(append(lines, name+" = ["), itemLines(key, items[key])...), "]")
	}
	if len(lines) == 0 {
		return []string{"# nothing was refused"}
	}
	return lines
}

func itemLines(key string, items []string) (lines []string) {
	if key == "filesystem.read" {
		items = foldSiblings(items)
	}
	slices.Sort(items)
	for _, item := range slices.Compact(items) {
		g := grant{key, item}
		line := strings.TrimPrefix(policy.Setting{Value: g.portable()}.String(), " = ") + ","
		if g.isSocket() {
			line = "# " + line + "  # a socket: its server would act for the command, outside the jail"
		} else if g.exposesCredentials() {
			line = "# " + line + "  # exposes credentials"
		}
		lines = append(lines, "  "+line)
	}
	return lines
}

// foldSiblings replaces many paths in one folder with the folder, unless that would hide a warning about credentials or a socket.
func foldSiblings(paths []string) (folded []string) {
	siblings := map[string][]string{}
	for _, path := range paths {
		siblings[filepath.Dir(path)] = append(siblings[filepath.Dir(path)], path)
	}
	isRisky := func(path string) bool {
		g := grant{"filesystem.read", path}
		return g.exposesCredentials() || g.isSocket()
	}
	for dir, entries := range siblings {
		if len(entries) >= manySiblings && strings.Count(dir, "/") > 1 && !isRisky(dir) && !slices.ContainsFunc(entries, isRisky) {
			entries = []string{dir}
		}
		folded = append(folded, entries...)
	}
	return folded
}

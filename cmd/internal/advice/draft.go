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
// credentials is commented out.
func Draft(r *receipt.Receipt) (lines []string) {
	items := map[string][]string{}
	for _, d := range r.Denied {
		switch g, found := grantFor(d); {
		case strings.Contains(d.Target, "/__pycache__"): // Python does without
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
		items = gather(key, items)
	}
	slices.Sort(items)
	for _, item := range slices.Compact(items) {
		g := grant{key, item}
		line := strings.TrimPrefix(policy.Setting{Value: g.spelled()}.String(), " = ") + ","
		if g.exposesCredentials() {
			line = "# " + line + "  # exposes credentials"
		}
		lines = append(lines, "  "+line)
	}
	return lines
}

// gather puts a folder in place of many of its entries, unless that would hide a flag.
func gather(key string, paths []string) []string {
	siblings, risky := map[string]int{}, map[string]bool{}
	for _, path := range paths {
		siblings[filepath.Dir(path)]++
		risky[filepath.Dir(path)] = risky[filepath.Dir(path)] || grant{key, path}.exposesCredentials()
	}
	gathered := slices.Clone(paths)
	for i, path := range paths {
		if dir := filepath.Dir(path); siblings[dir] >= manySiblings && strings.Count(dir, "/") > 1 && !risky[dir] && !(grant{key, dir}).exposesCredentials() {
			gathered[i] = dir
		}
	}
	return gathered
}

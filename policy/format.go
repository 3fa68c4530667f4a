package policy

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/BurntSushi/toml"
)

// String spells the setting as one line of TOML.
func (s Setting) String() string {
	return s.Key + " = " + inlineTOML(s.Value)
}

func inlineTOML(value any) string {
	if table, ok := value.(map[string]string); ok {
		pairs := make([]string, 0, len(table))
		for _, name := range slices.Sorted(maps.Keys(table)) {
			pairs = append(pairs, toml.Key{name}.String()+" = "+inlineTOML(table[name]))
		}
		return "{" + strings.Join(pairs, ", ") + "}"
	}
	line, err := toml.Marshal(map[string]any{"v": value})
	if err != nil {
		return fmt.Sprintf("%q", value)
	}
	return strings.TrimSpace(strings.TrimPrefix(string(line), "v = "))
}

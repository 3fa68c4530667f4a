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
	switch v := value.(type) {
	case map[string]string:
		return inlineTable(v)
	case map[string]any:
		return inlineTable(v)
	case []any:
		items := make([]string, len(v))
		for i, item := range v {
			items[i] = inlineTOML(item)
		}
		return "[" + strings.Join(items, ", ") + "]"
	}
	line, err := toml.Marshal(map[string]any{"v": value})
	if err != nil {
		return fmt.Sprintf("%q", value)
	}
	return strings.TrimSpace(strings.TrimPrefix(string(line), "v = "))
}

func inlineTable[T any](table map[string]T) string {
	pairs := make([]string, 0, len(table))
	for _, name := range slices.Sorted(maps.Keys(table)) {
		pairs = append(pairs, toml.Key{name}.String()+" = "+inlineTOML(table[name]))
	}
	return "{" + strings.Join(pairs, ", ") + "}"
}

package policy

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

const oneString = "one string, in quotes"

// readTable sets the fields that a table names, and refuses any other key.
func readTable(value any, dir string, fields map[string]field) error {
	known := strings.Join(slices.Sorted(maps.Keys(fields)), ", ")
	table, ok := value.(map[string]any)
	if !ok {
		return fmt.Errorf("must be a table with the keys %s", known)
	}
	for _, name := range slices.Sorted(maps.Keys(table)) {
		f, ok := fields[name]
		if !ok {
			return fmt.Errorf("unknown key %s; the keys are %s", describe(name), known)
		}
		if list, isList := stringList(table[name]); isList && len(list) == 0 {
			return fmt.Errorf("%s: an empty list could mean all or none; fill it, or leave the key out", name)
		}
		if err := f.set(table[name], dir); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}

// writeTable leaves out what is empty.
func writeTable(fields map[string]field) map[string]any {
	table := map[string]any{}
	for name, f := range fields {
		if list, _ := stringList(f.get()); strings.Join(list, "") != "" {
			table[name] = f.get()
		}
	}
	return table
}

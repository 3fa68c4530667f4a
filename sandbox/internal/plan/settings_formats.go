package plan

// Each format writes a new file from the entries that a filter keeps. Nothing else is copied, not even
// a comment, so a line that is misread here is lost and not shown.

import (
	"maps"
	"slices"
	"strings"

	"github.com/BurntSushi/toml"
)

// A format returns the harmless part of a file, or false if it cannot read it.
type format func(text string, f *filter) (string, bool)

func isComment(line string) bool { return line == "" || strings.ContainsRune("#;!", rune(line[0])) }

func withoutComment(value string) string {
	for _, mark := range []string{" #", "\t#", " ;", "\t;"} {
		value, _, _ = strings.Cut(value, mark)
	}
	return strings.TrimSpace(value)
}

func indentOf(line string) int { return len(line) - len(strings.TrimLeft(line, " \t")) }

// lines reads KEY=VALUE and KEY VALUE, as npm, Yarn 1, Go and Java have them.
func lines(text string, f *filter) (string, bool) {
	var out strings.Builder
	section := ""
	for line := range strings.Lines(strings.ReplaceAll(text, "\\\n", "")) {
		if line = strings.TrimSpace(line); isComment(line) {
			continue
		} else if line[0] == '[' {
			section = line // the keys below it are not the tool's own
			continue
		}
		end := indexOrEnd(line, "= \t")
		key, value := strings.TrimSuffix(line[:end], ":"), strings.TrimLeft(line[end:], "=: \t")
		start := line[:len(line)-len(value)]
		if section != "" || value == "" && !matchesAny(f.keys, plainKey(key)) {
			continue
		}
		if value, ok := f.keep(key, withoutComment(value)); ok {
			out.WriteString(start + value + "\n")
		}
	}
	return out.String() + f.note("# ", ""), true
}

// sections reads Python's INI files, where a deeper line continues a value.
func sections(text string, f *filter) (string, bool) {
	var out strings.Builder
	var section, written string
	all := slices.DeleteFunc(strings.Split(text, "\n"), func(line string) bool { return isComment(strings.TrimSpace(line)) })
	for i := 0; i < len(all); i++ {
		line, indent := strings.TrimSpace(all[i]), indentOf(all[i])
		end := indexOrEnd(line, "=:")
		if line[0] == '[' {
			section = line[1:indexOrEnd(line, "]")]
			continue
		} else if end == 0 || end == len(line) {
			return "", false
		}
		key, value := strings.TrimSpace(line[:end]), withoutComment(line[end+1:])
		for ; i+1 < len(all) && indentOf(all[i+1]) > indent; i++ {
			value += "\n\t" + withoutComment(all[i+1])
		}
		if value, ok := f.keep(section+"."+key, value); ok {
			if written != section {
				written = section
				out.WriteString("[" + section + "]\n")
			}
			out.WriteString(key + " = " + value + "\n")
		}
	}
	return out.String() + f.note("# ", ""), true
}

// yaml reads nested keys whose values are on one line, or are lists of such.
func yaml(text string, f *filter) (string, bool) {
	type parent struct {
		indent     int
		name, line string
	}
	var out strings.Builder
	parents, skipBelow := []parent{{indent: -1}}, len(text)
	for whole := range strings.Lines(text) {
		line, indent := withoutComment(whole), indentOf(whole)
		if isComment(line) || line == "---" || indent > skipBelow {
			continue
		}
		key, value, isPair := strings.Cut(line+" ", ": ")
		item, isItem := strings.CutPrefix(line, "- ")
		start, depth := whole[:indent]+key+": ", indent
		if isItem {
			start, value, depth = whole[:indent]+"- ", item, indent+1 // a list may stand level with its key
		}
		parents = slices.DeleteFunc(parents, func(p parent) bool { return p.indent >= depth })
		name := parents[len(parents)-1].name
		if !isItem {
			name += "." + strings.Trim(key, `"'`)
		}
		value, skipBelow = strings.TrimSpace(value), indent
		switch {
		case !isItem && isPair && value == "":
			parents, skipBelow = append(parents, parent{indent, name, start + "\n"}), len(text)
		case !isItem && !isPair:
		case strings.Contains(value, ": ") || strings.ContainsAny(value[:1], "{|>&*!") || value[0] == '[' && !strings.HasSuffix(value, "]"):
			f.leaveOut(strings.TrimPrefix(name, "."))
		default:
			if value, ok := f.keep(strings.TrimPrefix(name, "."), value); ok {
				for i := range parents {
					out.WriteString(parents[i].line)
					parents[i].line = ""
				}
				out.WriteString(start + value + "\n")
			}
		}
	}
	return out.String() + f.note("# ", ""), true
}

// tables reads TOML.
func tables(text string, f *filter) (string, bool) {
	var table map[string]any
	if _, err := toml.Decode(text, &table); err != nil {
		return "", false
	}
	f.keepIn("", table)
	out, err := toml.Marshal(table)
	return string(out) + f.note("# ", ""), err == nil
}

// keepIn returns what is kept of a TOML value, or nil. It changes tables in place.
func (f *filter) keepIn(name string, value any) any {
	switch value := value.(type) {
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(value)) {
			if value[key] = f.keepIn(strings.TrimPrefix(name+"."+key, "."), value[key]); value[key] == nil {
				delete(value, key)
			}
		}
		if len(value) > 0 {
			return value
		}
	case []map[string]any:
		if value = slices.DeleteFunc(value, func(table map[string]any) bool { return f.keepIn(name, table) == nil }); len(value) > 0 {
			return value
		}
	case []any:
		// A part of a list of flags would mean something else.
		for i := range value {
			if value[i] = f.keepIn(name, value[i]); value[i] == nil {
				return nil
			}
		}
		if len(value) > 0 {
			return value
		}
	case string:
		if kept, ok := f.keep(name, value); ok {
			return kept
		}
	default:
		if _, ok := f.keep(name, ""); ok {
			return value
		}
	}
	return nil
}

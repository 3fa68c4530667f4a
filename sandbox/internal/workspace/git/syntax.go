package git

import "strings"

// Setting is one entry of a configuration file. Section and Key are in lower case.
type Setting struct{ Section, Subsection, Key, Value string }

// Name returns the name that `git config` takes.
func (s Setting) Name() string {
	if s.Subsection == "" {
		return s.Section + "." + s.Key
	}
	return s.Section + "." + s.Subsection + "." + s.Key
}

// Header returns the line that opens the setting's section.
func (s Setting) Header() string {
	if s.Subsection == "" {
		return "[" + s.Section + "]\n"
	}
	return "[" + s.Section + " " + quote(s.Subsection) + "]\n"
}

// Line returns the setting as it stands below its header.
func (s Setting) Line() string { return "\t" + s.Key + " = " + quote(s.Value) + "\n" }

func quote(text string) string {
	for _, pair := range [][2]string{{`\`, `\\`}, {`"`, `\"`}, {"\n", `\n`}} {
		text = strings.ReplaceAll(text, pair[0], pair[1])
	}
	return `"` + text + `"`
}

// Parse reads a configuration file. At a syntax error, it returns what came before, and false.
// A key that stands alone has the value "true".
func Parse(config string) (settings []Setting, ok bool) {
	var s Setting
	rest := strings.ReplaceAll(strings.TrimPrefix(config, "\ufeff"), "\r\n", "\n") + "\n"
	for ok = true; ok; {
		switch rest = strings.TrimLeft(rest, " \t\r\n"); {
		case rest == "":
			return settings, true
		case rest[0] == '#' || rest[0] == ';':
			_, rest, _ = strings.Cut(rest, "\n")
		case rest[0] == '[':
			s.Section, s.Subsection, rest, ok = cutHeader(rest[1:])
		default:
			s.Key, rest = cutName(rest, "-")
			s.Value, rest = "true", strings.TrimLeft(rest, " \t")
			if ok = rest[0] == '\n'; rest[0] == '=' {
				s.Value, rest, ok = cutValue(rest[1:])
			}
			if ok = ok && s.Key != ""; ok {
				settings = append(settings, s)
			}
		}
	}
	return settings, false
}

// cutName takes letters, digits and some signs. Here and below, the text ends in a newline.
func cutName(text, signs string) (name, rest string) {
	end := strings.IndexFunc(text, func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && !strings.ContainsRune(signs, r)
	})
	return strings.ToLower(text[:end]), text[end:]
}

func cutHeader(text string) (section, subsection, rest string, ok bool) {
	section, rest = cutName(text, "-.")
	if rest[0] == ']' {
		ok = section != ""
		section, subsection, _ = strings.Cut(section, ".")
		return section, subsection, rest[1:], ok
	}
	rest, ok = strings.CutPrefix(strings.TrimLeft(rest, " \t\r"), `"`)
	var name []byte
	for i := 0; ok && rest[i] != '\n'; i++ {
		if rest[i] == '"' {
			rest, ok = strings.CutPrefix(rest[i+1:], "]")
			return section, string(name), rest, ok
		}
		if rest[i] == '\\' && rest[i+1] != '\n' {
			i++
		}
		name = append(name, rest[i])
	}
	return "", "", "", false
}

func cutValue(text string) (value, rest string, ok bool) {
	var read []byte
	quoted, length := false, 0 // length leaves out the blanks at the end
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\n' || !quoted && (c == '#' || c == ';'):
			return string(read[:length]), text[i:], !quoted
		case !quoted && (c == ' ' || c == '\t' || c == '\r'):
			if len(read) > 0 {
				read = append(read, c)
			}
			continue
		case c == '"':
			quoted = !quoted
		case c != '\\':
			read = append(read, c)
		default:
			i++
			if escape := strings.IndexByte(`ntb"\`, text[i]); escape >= 0 {
				read = append(read, "\n\t\b\"\\"[escape])
			} else if text[i] != '\n' {
				return "", "", false
			}
		}
		length = len(read)
	}
	return string(read), "", !quoted
}

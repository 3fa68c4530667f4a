package policy

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/BurntSushi/toml"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	maxFileSize = 1 << 20
	// maxStructure bounds dots and brackets outside strings, because the TOML
	// parser's time and memory grow with the square of the nesting.
	maxStructure = 1000
)

// Load reads a policy file, whose keys override the defaults. It does not check
// that the file is trusted; see TrustStore.
func Load(file string) (*Policy, error) {
	data, err := readFile(file)
	if err != nil {
		return nil, err
	}
	p := Default()
	if err := p.decodeFile(file, data); err != nil {
		return nil, err
	}
	return p, nil
}

func readFile(file string) ([]byte, error) {
	f, err := os.Open(file)
	if err != nil {
		return nil, fmt.Errorf("cannot read the policy: %w", err)
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxFileSize+1))
	if err != nil {
		return nil, fmt.Errorf("cannot read the policy: %w", err)
	}
	if len(data) > maxFileSize {
		return nil, fmt.Errorf("%s: a policy may be at most 1 MB; check that this is the right file", file)
	}
	return data, nil
}

// decodeFile sets the keys that a file's content has.
func (p *Policy) decodeFile(file string, data []byte) error {
	absolute, err := filepath.Abs(file)
	if err != nil {
		return err
	}
	p.file, p.content = absolute, sha256.Sum256(data)
	return (&decoder{policy: p, file: file}).decode(data)
}

type decoder struct {
	policy *Policy
	file   string
	meta   toml.MetaData
}

func (d *decoder) decode(data []byte) error {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return fmt.Errorf("%s: %w", d.file, err)
	}
	if tooNested(text) {
		return fmt.Errorf("%s: more than %d tables, lists and dotted keys; check that this is the right file", d.file, maxStructure)
	}
	var top map[string]toml.Primitive
	if d.meta, err = toml.Decode(string(text), &top); err != nil {
		return d.syntaxError(err, string(text))
	}
	return d.table("", top)
}

func tooNested(text []byte) bool {
	count := func(b []byte) int {
		return bytes.Count(b, []byte(".")) + bytes.Count(b, []byte("[")) + bytes.Count(b, []byte("{"))
	}
	if count(text) <= maxStructure {
		return false
	}
	stringsAndComments := regexp.MustCompile(`(?s)"""(\\.|[^\\])*?"{3,5}|'''.*?'{3,5}|"(\\.|[^"\\\n])*"|'[^'\n]*'|#[^\n]*`)
	return count(stringsAndComments.ReplaceAll(text, nil)) > maxStructure
}

func (d *decoder) syntaxError(err error, text string) error {
	var syntax toml.ParseError
	if !errors.As(err, &syntax) {
		return fmt.Errorf("%s: %w", d.file, err)
	}
	var line string
	if lines := strings.Split(text, "\n"); syntax.Position.Line >= 1 && syntax.Position.Line <= len(lines) {
		line = lines[syntax.Position.Line-1]
	}
	return fmt.Errorf("%s:%d: %s; %s", d.file, syntax.Position.Line, strings.TrimRight(syntax.Message, ". "), syntaxHint(line, syntax.Message))
}

func syntaxHint(line, message string) string {
	switch {
	case strings.Contains(message, "UTF-8") || strings.Contains(message, "NULL"):
		return "save the file as UTF-8"
	case strings.Contains(message, "already"):
		return "keep only one of them"
	case strings.Contains(strings.TrimSuffix(line, "\r"), "\r"):
		return "save the file with LF or CRLF line endings"
	case strings.Contains(message, `\u00a0`):
		return "replace the no-break space with a plain one"
	case strings.HasPrefix(line, "```"):
		return "remove the Markdown fence"
	case strings.ContainsAny(line, "“”‘’"):
		return `use straight quotes (")`
	case strings.Contains(line, `\`):
		return `write paths with /, not \`
	}
	return `write each line as key = "value", with quotes around sizes, durations and other text`
}

func (d *decoder) table(prefix string, entries map[string]toml.Primitive) error {
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		if err := d.entry(prefix+toml.Key{name}.String(), entries[name]); err != nil {
			return err
		}
	}
	return nil
}

func (d *decoder) entry(name string, entry toml.Primitive) error {
	var value any
	if err := d.meta.PrimitiveDecode(entry, &value); err != nil {
		return fmt.Errorf("%s: %w", d.file, err)
	}
	// An unknown section is entered too, so that the error can suggest the key that was meant.
	table, isTable := value.(map[string]any)
	if isTable && (isSection(name) || len(table) > 0 && !slices.Contains(keyNames(), name)) {
		var entries map[string]toml.Primitive
		if err := d.meta.PrimitiveDecode(entry, &entries); err != nil {
			return fmt.Errorf("%s: %w", d.file, err)
		}
		return d.table(name+".", entries)
	}
	place := fmt.Sprintf("%s:%d", d.file, d.line(entry))
	if isSection(name) {
		return fmt.Errorf("%s: %s: must be a table; write [%[2]s] on a line of its own, with its keys below", place, name)
	}
	if err := d.policy.Set(name, value, filepath.Dir(d.policy.file), place); err != nil {
		return fmt.Errorf("%s: %.80s: %w", place, name, err)
	}
	return nil
}

// line returns an entry's line number. The parser gives positions only in errors, so this provokes one.
func (d *decoder) line(entry toml.Primitive) int {
	var located toml.ParseError
	if errors.As(d.meta.PrimitiveDecode(entry, &failingValue{}), &located) && located.Position.Line > 0 {
		return located.Position.Line
	}
	// A table that is only implied, as in [a.b], has no line of its own.
	var entries map[string]toml.Primitive
	if d.meta.PrimitiveDecode(entry, &entries) != nil || len(entries) == 0 {
		return 1
	}
	return d.line(entries[slices.Min(slices.Collect(maps.Keys(entries)))])
}

type failingValue struct{}

func (*failingValue) UnmarshalTOML(any) error { return errors.ErrUnsupported }

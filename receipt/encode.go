package receipt

import (
	"bytes"
	"encoding/json"
	"fmt"
	"unicode"
	"unicode/utf8"
)

// Line returns the receipt as one line of JSON, with its newline.
func (r *Receipt) Line() ([]byte, error) {
	var line bytes.Buffer
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(r.WithExactBytes()); err != nil {
		return nil, err
	}
	return escapeControls(line.Bytes()), nil // guard: a receipt is inert
}

// Lines returns the same JSON with one top-level key on each line, for a terminal.
func (r *Receipt) Lines() ([]byte, error) {
	line, err := r.Line()
	if err != nil {
		return nil, err
	}
	decoder := json.NewDecoder(bytes.NewReader(line))
	if _, err := decoder.Token(); err != nil {
		return nil, err
	}
	var pairs [][]byte
	for decoder.More() {
		name, err := decoder.Token()
		if err != nil {
			return nil, err
		}
		var value json.RawMessage
		if err := decoder.Decode(&value); err != nil {
			return nil, err
		}
		pairs = append(pairs, fmt.Appendf(nil, "  %q: %s", name, value))
	}
	return fmt.Appendf(nil, "{\n%s\n}\n", bytes.Join(pairs, []byte(",\n"))), nil
}

// escapeControls escapes the control characters that JSON leaves raw and a terminal would act on,
// since file names in a receipt come from the command.
func escapeControls(encoded []byte) []byte {
	if !bytes.ContainsFunc(encoded, isControl) {
		return encoded
	}
	return appendInert(nil, encoded)
}

func isControl(r rune) bool {
	return r >= 0x7f && (unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r))
}

func appendInert(to, encoded []byte) []byte {
	const digits = "0123456789abcdef"
	done := 0
	for at, c := range encoded {
		if c < 0x7f {
			continue
		}
		if r, size := utf8.DecodeRune(encoded[at:]); isControl(r) {
			to = append(append(to, encoded[done:at]...), '\\', 'u', digits[r>>12], digits[r>>8&15], digits[r>>4&15], digits[r&15])
			done = at + size
		}
	}
	return append(to, encoded[done:]...)
}

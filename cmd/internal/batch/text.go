package batch

import (
	"bytes"
	"encoding/json"
	"errors"
	"strconv"
	"unicode/utf16"
	"unicode/utf8"
)

// loneSurrogate returns the first escape in valid JSON that is half of a character, or "". Python writes a byte
// that is not UTF-8 as one, and encoding/json would read it as U+FFFD.
func loneSurrogate(text []byte) string {
	const size = len(`\u0000`)
	unitAt := func(at int) rune {
		if !bytes.HasPrefix(text[at:], []byte(`\u`)) {
			return 0
		}
		unit, _ := strconv.ParseUint(string(text[at+2:at+size]), 16, 16) // the JSON is valid
		return rune(unit)
	}
	for at := bytes.IndexByte(text, '\\'); at >= 0; at = bytes.IndexByte(text, '\\') {
		switch unit := unitAt(at); {
		case !utf16.IsSurrogate(unit):
			text = text[at+2:]
		case utf16.DecodeRune(unit, unitAt(at+size)) == utf8.RuneError:
			return string(text[at : at+size])
		default:
			text = text[at+2*size:]
		}
	}
	return ""
}

// DecodeExactly is json.Unmarshal, but refuses the text that it would rewrite.
func DecodeExactly(text []byte, into any) error {
	if err := json.Unmarshal(text, into); err != nil {
		return err
	}
	if half := loneSurrogate(text); half != "" || !utf8.Valid(text) {
		return errors.New("it holds a lone surrogate, or bytes that are not UTF-8")
	}
	return nil
}

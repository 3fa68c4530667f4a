package receipt

import (
	"bytes"
	"encoding/json"
	"testing"
	"unicode"
	"unicode/utf8"
)

func FuzzAnyNameIsInertAndReadsBack(f *testing.F) {
	f.Add("\x1b[2J\u009b\u202e\x7f\n\xff\"")
	f.Fuzz(func(t *testing.T, name string) {
		r := &Receipt{Changes: Changes{Files: []File{{Path: name}}}}
		for _, encode := range []func() ([]byte, error){r.Line, r.Lines} {
			var got Receipt
			text, err := encode()
			if err != nil || json.Unmarshal(text, &got) != nil || got.Changes.Files[0].Path != string([]rune(name)) {
				t.Fatalf("got %q, %v", text, err)
			}
			if exact, has := got.NotUTF8["/changes/files/0/path"]; has == utf8.ValidString(name) || has && string(exact) != name {
				t.Fatalf("the exact bytes are lost: %q", text)
			}
			if bytes.ContainsFunc(text, func(r rune) bool { return r != '\n' && unicode.In(r, unicode.Cc, unicode.Bidi_Control) }) {
				t.Fatalf("a terminal would obey %q", text)
			}
		}
	})
}

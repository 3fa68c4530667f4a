package batch

import (
	"encoding/binary"
	"strings"
	"testing"
	"unicode/utf16"

	"box/policy"
)

func firstJob(t *testing.T, file string) entry {
	e, err := newReader(strings.NewReader(file), policy.Default()).next()
	if err != nil {
		t.Fatal(err)
	}
	return e
}

func TestNoFieldIsRewritten(t *testing.T) {
	fields := []string{`"id":"?"`, `"command":["?"]`, `"files":{"?":""}`, `"files":{"a":"?"}`, `"stdin":"?"`, `"env":{"?":""}`, `"env":{"A":"?"}`,
		`"files_base64":{"?":""}`, `"fetch":["?"]`, `"cwd":"?"`, `"user":"?"`}
	for _, field := range fields {
		for text, complaint := range map[string]string{
			`\udcff`: `surrogate \udcff`, `a\uD83D`: `surrogate \uD83D`, `\ud83d\u0041`: `surrogate \ud83d`, `\ude00\ud83d`: `surrogate \ude00`,
			`\\\udcff`: `surrogate \udcff`, `\ud83d\ude00\ude00`: `surrogate \ude00`, "\xff": "not UTF-8", "\xed\xb3\xbf": "not UTF-8",
			`\ud83d\ude00`: "", `\\udcff`: "", `\ufffd`: "", "\ufffd": "",
		} {
			line := `{"command":["true"],` + strings.Replace(field, "?", text, 1) + "}"
			e := firstJob(t, line)
			if complaint == "" && e.err != nil || complaint != "" && (e.err == nil || !strings.Contains(e.err.Error(), complaint) || e.ID != "line-1") {
				t.Errorf("%s is rewritten or refused: job %q, %v; want %q", line, e.ID, e.err, complaint)
			}
		}
	}
}

func TestAmbiguousBytesAreRefused(t *testing.T) {
	for field, complaint := range map[string]string{
		`"files":{"a":null}`: "is null", `"command":["echo",null]`: "holds a null", `"files_base64":{"a":null}`: "is null",
		`"files_base64":{"a":"_w=="}`: "standard base64", `"stdin_base64":"/w"`: "standard base64", `"fetch":"a"`: "a list of globs",
		`"files":{"a":""},"files_base64":{"a":""}`: "in both", `"stdin":"a","stdin_base64":"/w=="`: "has both",
	} {
		if e := firstJob(t, `{"command":["true"],`+field+"}"); e.err == nil || !strings.Contains(e.err.Error(), complaint) {
			t.Errorf("%s: got %v, want %q", field, e.err, complaint)
		}
	}
	// The base64 program breaks its lines.
	if e := firstJob(t, `{"command":["true"],"files_base64":{"a":"AP8A\n/w==\n","empty":""}}`); e.Files["a"] != "\x00\xff\x00\xff" || e.err != nil {
		t.Errorf("got %q, %v", e.Files, e.err)
	}
}

func TestUTF16IsNotRewritten(t *testing.T) {
	for _, order := range []binary.ByteOrder{binary.LittleEndian, binary.BigEndian} {
		withStdin := func(units ...uint16) entry {
			all := append(append(utf16.Encode([]rune("\ufeff"+`{"command":["cat"],"stdin":"`)), units...), '"', '}')
			file, _ := binary.Append(nil, order, all)
			return firstJob(t, string(file))
		}
		if e := withStdin(0xd83d, 0xde00); e.Stdin != "😀" || e.err != nil {
			t.Errorf("a whole character became %q, %v", e.Stdin, e.err)
		}
		if e := withStdin(0xdcff); e.err == nil {
			t.Errorf("half a character is rewritten as %q", e.Stdin)
		}
	}
}

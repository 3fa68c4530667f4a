package guest

import (
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"
)

func FuzzQuote(f *testing.F) {
	f.Add([]byte("[ 1.0] Kernel panic - not syncing\r\nCall Trace:\x1b[31m\xff\x00\x00"))
	f.Fuzz(func(t *testing.T, log []byte) {
		if line := quote(log, nil); !utf8.ValidString(line) || strings.ContainsFunc(line, unicode.IsControl) {
			t.Errorf("the quote is %q", line)
		}
	})
}

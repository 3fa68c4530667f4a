package stdio

import (
	"crypto/sha256"
	"fmt"
	"reflect"
	"testing"
	"unicode/utf8"

	"box/receipt"
)

func captured(content string, truncated bool) receipt.Stream {
	s := receipt.Stream{Bytes: int64(len(content)), SHA256: fmt.Sprintf("%x", sha256.Sum256([]byte(content))), Truncated: truncated, Text: &content}
	if !utf8.ValidString(content) {
		s.Text, s.Base64 = nil, []byte(content)
	}
	return s
}

func TestFitDescribesWhatItKeeps(t *testing.T) {
	type streams = [2]receipt.Stream
	whole, short := func(text string) receipt.Stream { return captured(text, false) }, func(text string) receipt.Stream { return captured(text, true) }
	for name, c := range map[string]struct {
		size      int64
		was, want streams
	}{
		"it fits":            {5, streams{whole("abc"), whole("d\xc3")}, streams{whole("abc"), whole("d\xc3")}},
		"a long stdout":      {5, streams{whole("abcdefgh"), whole("x")}, streams{short("abcd"), whole("x")}},
		"a long stderr":      {5, streams{whole("x"), whole("abcdefgh")}, streams{whole("x"), short("abcd")}},
		"both long":          {4, streams{whole("abcdefgh"), whole("abcdefgh")}, streams{short("ab"), short("ab")}},
		"no room":            {0, streams{whole("é"), whole("\xff")}, streams{short(""), short("")}},
		"inside a character": {4, streams{whole("a𝄞b"), whole("")}, streams{short("a"), whole("")}},
		"cut by the limit":   {3, streams{short("ab\xc3"), whole("")}, streams{short("ab"), whole("")}},
		"bytes":              {2, streams{whole("\xff\xc3\xa9"), whole("")}, streams{short("\xff\xc3"), whole("")}},
	} {
		o := receipt.Output{Stdout: c.was[0], Stderr: c.was[1]}
		wasLarger := Fit(&o, c.size)
		if got := (streams{o.Stdout, o.Stderr}); !reflect.DeepEqual(got, c.want) || wasLarger != (c.was[0].Bytes+c.was[1].Bytes > c.size) {
			t.Errorf("%s: got %+v, %v; want %+v", name, got, wasLarger, c.want)
		}
	}
}

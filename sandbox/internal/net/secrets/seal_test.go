package secrets

import (
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"box/policy"
)

const value = "abab-dummy-abab"

var secrets = Secrets{{Name: "T", Value: value}}

func FuzzMaskedReader(f *testing.F) {
	for size := range uint8(20) {
		f.Add("x"+value+value[2:]+" abab-d", "ab", size)
	}
	f.Fuzz(func(t *testing.T, before, after string, size uint8) {
		text := before + value + after
		var pieces []io.Reader
		for piece := range slices.Chunk([]byte(text), int(size)+1) {
			pieces = append(pieces, strings.NewReader(string(piece)))
		}
		got, err := io.ReadAll(secrets.Mask().Reader(io.MultiReader(pieces...)))
		want := secrets.Mask().Text(text)
		if err != nil || len(got) != len(text) || string(got[len(before)+passedEarly:len(before)+len(value)]) != strings.Repeat("*", len(value)-passedEarly) {
			t.Fatalf("got %q, %v; want %q", got, err, want)
		}
		for i := range got {
			if got[i] != want[i] && got[i] != text[i] {
				t.Fatalf("byte %d was damaged: got %q, want %q", i, got, want)
			}
		}
	})
}

func TestPlaceholdersCannotBlowARequestUp(t *testing.T) {
	large := Secrets{{Name: "T", Value: strings.Repeat("x", longest)}}
	if large.Unseal(http.Header{"A": {strings.Repeat(large[0].Placeholder(), 2000)}}) == nil {
		t.Error("32 MB of headers were accepted")
	}
}

func TestSecretFilesAsPeopleSaveThem(t *testing.T) {
	file := t.TempDir() + "/token"
	for text, want := range map[string]string{
		"dummy": "dummy", "dummy\n": "dummy", "\ufeffdummy \r\n": "dummy", "\xff\xfed\x00u\x00m\x00m\x00y\x00\r\x00\n\x00": "dummy",
		"": "is empty", "dummy\nmore": "several lines", "abc": "from 5 bytes", strings.Repeat("x", 1<<20): "to 16 KB",
	} {
		if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		got, err := Read(map[string]policy.Secret{"T": {FromFile: file}})
		if err == nil && got[0].Value != want || err != nil && (want == "dummy" || !strings.Contains(err.Error(), want)) {
			t.Errorf("%.20q: got %.20v, %v; want %s", text, got, err, want)
		}
	}
}

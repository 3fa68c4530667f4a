package secrets

import (
	"encoding/base64"
	"encoding/json"
	"net/url"
	"strings"
	"testing"
)

func FuzzMaskKnowsEachEncoding(f *testing.F) {
	f.Add("user:", "dummy/+ <\"é", "\n")
	f.Add("", "?????>>>", "")
	f.Fuzz(func(t *testing.T, before, value, after string) {
		if len(value) < shortest || strings.Contains(value, "*") || strings.ToValidUTF8(value, "") != value {
			return
		}
		mask, text := Secrets{{Value: value}}.Mask(), strings.ToValidUTF8(before, "")+value+after
		for name, encode := range map[string]func(string) string{
			"plain": strings.Clone, "query": url.QueryEscape, "path": url.PathEscape,
			"JSON":      func(text string) string { encoded, _ := json.Marshal(text); return string(encoded) },
			"base64":    func(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) },
			"base64url": func(text string) string { return base64.RawURLEncoding.EncodeToString([]byte(text)) },
		} {
			encoded := encode(text)
			if masked := mask.Text(encoded); len(masked) != len(encoded) || strings.Count(masked, "*") < len(value) || strings.Contains(masked, value) {
				t.Errorf("%s: %q became %q", name, encoded, masked)
			}
		}
	})
}

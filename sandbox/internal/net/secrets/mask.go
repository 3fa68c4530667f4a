package secrets

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"io"
	"net/url"
	"slices"
	"strings"
)

// Mask overwrites secrets with stars. Lengths stay, and so do frames and Content-Length.
type Mask [][]byte

// Mask knows each value as it is, and as a URL, JSON or base64 would carry it.
func (all Secrets) Mask() Mask {
	var forms []string
	for _, s := range all {
		quoted, _ := json.Marshal(s.Value) // a string cannot fail
		inJSON := string(quoted[1 : len(quoted)-1])
		forms = append(forms, s.Value, url.QueryEscape(s.Value), url.PathEscape(s.Value),
			strings.NewReplacer("%2F", "/", "+", "%20").Replace(url.QueryEscape(s.Value)), inJSON, strings.ReplaceAll(inJSON, "/", `\/`),
			strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(s.Value))
		// At each alignment, the characters that depend on the value alone.
		for offset := range 3 {
			encoded := base64.StdEncoding.EncodeToString(append(make([]byte, offset), s.Value...))
			core := encoded[(8*offset+5)/6 : 8*(offset+len(s.Value))/6]
			forms = append(forms, core, strings.NewReplacer("+", "-", "/", "_").Replace(core), strings.ReplaceAll(core, "/", `\/`))
		}
	}
	slices.Sort(forms)
	var mask Mask
	for _, form := range slices.Compact(forms) {
		mask = append(mask, []byte(form))
	}
	return mask
}

// cover writes stars into out wherever in has a secret. The two have the same length.
func (m Mask) cover(out, in []byte) {
	for _, form := range m {
		for at := 0; ; at++ {
			found := bytes.Index(in[at:], form)
			if found < 0 {
				break
			}
			at += found
			for i := range form {
				out[at+i] = '*'
			}
		}
	}
}

// Text masks a whole text.
func (m Mask) Text(text string) string {
	out := []byte(text)
	m.cover(out, []byte(text))
	return string(out)
}

// Header masks the values of a header in place, and drops a field that is named after a secret.
func (m Mask) Header(header map[string][]string) {
	for name, values := range header {
		for i, value := range values {
			values[i] = m.Text(value)
		}
		if slices.ContainsFunc(m, func(form []byte) bool { return strings.Contains(strings.ToLower(name), strings.ToLower(string(form))) }) {
			delete(header, name)
		}
	}
}

// unfinished returns the length of the longest start of a secret that text ends in.
func (m Mask) unfinished(text []byte) (most int) {
	for _, form := range m {
		for n := min(len(form)-1, len(text)); n > most; n-- {
			if text[len(text)-n] == form[0] && bytes.HasSuffix(text, form[:n]) {
				most = n
			}
		}
	}
	return most
}

// passedEarly is the longest start of a secret that a reader does not wait on.
// Waiting on every byte would stall any message that happens to end in one.
const passedEarly = 3

type maskedReader struct {
	mask Mask
	from io.Reader
	// raw holds the recent input, and masked its masked copy. masked[:given]
	// has been returned, and masked[:ready] is safe to return.
	raw, masked  []byte
	given, ready int
	err          error
}

// Reader masks a stream, wherever its reads split a secret.
func (m Mask) Reader(from io.Reader) io.Reader { return &maskedReader{mask: m, from: from} }

func (r *maskedReader) Read(into []byte) (int, error) {
	for r.given == r.ready && r.err == nil && len(into) > 0 {
		r.fill(into)
	}
	n := copy(into, r.masked[r.given:r.ready])
	if r.given += n; r.given < r.ready {
		return n, nil
	}
	return n, r.err
}

func (r *maskedReader) fill(scratch []byte) {
	done := min(r.given, len(r.raw)-r.mask.unfinished(r.raw))
	var n int
	n, r.err = r.from.Read(scratch)
	r.raw, r.masked = append(slices.Delete(r.raw, 0, done), scratch[:n]...), append(slices.Delete(r.masked, 0, done), scratch[:n]...)
	r.mask.cover(r.masked, r.raw)
	r.given, r.ready = r.given-done, len(r.raw)
	// A stream that broke off may have done so inside a secret.
	if waiting := r.mask.unfinished(r.raw); waiting > passedEarly && r.err != io.EOF { //nolint:errorlint // readers return it bare
		r.ready = max(r.given, len(r.raw)-waiting)
	}
}

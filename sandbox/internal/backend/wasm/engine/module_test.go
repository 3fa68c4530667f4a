package engine

import (
	"bytes"
	"strings"
	"testing"
)

func FuzzHeader(f *testing.F) {
	for _, head := range []string{magic + coreVersion, magic + "\x0d\x00\x01\x00", magic, "\ufeff \r\n(module", " " + magic + coreVersion, "\ufeff" + magic + coreVersion} {
		f.Add([]byte(head))
	}
	f.Fuzz(func(t *testing.T, head []byte) {
		if err := checkHeader(head); (err == nil) != bytes.HasPrefix(head, []byte(magic+coreVersion)) {
			t.Errorf("%q gives %v", head, err)
		}
	})
}

func FuzzEntry(f *testing.F) {
	f.Add([]byte("code"), uint(40))
	f.Fuzz(func(t *testing.T, code []byte, at uint) {
		var entry bytes.Buffer
		if err := writeEntry(&entry, digest{1}, bytes.NewReader(code)); err != nil || !bytes.Equal(codeIn(entry.Bytes(), digest{1}), code) {
			t.Fatalf("the code did not come back: %v", err)
		}
		damaged := bytes.Clone(entry.Bytes())
		damaged[at%uint(len(damaged))] ^= 1
		if codeIn(damaged, digest{1}) != nil || codeIn(entry.Bytes(), digest{2}) != nil || codeIn(code, digest{3, 31: 3}) != nil {
			t.Error("a damaged entry, or another variant's, was taken")
		}
	})
}

func TestTextAsEditorsSaveItIsNamed(t *testing.T) {
	for _, text := range []string{"(module)", "\ufeff(module)\r\n", "\r\n  ;; comment\r\n(module)"} {
		if err := checkHeader([]byte(text)); err == nil || !strings.Contains(err.Error(), "wat2wasm") {
			t.Errorf("%q gives %v", text, err)
		}
	}
}

package contents

import (
	"os"
	"testing"
)

func TestACutOrAlteredFileGivesNoWrongContent(t *testing.T) {
	path := t.TempDir() + "/kept"
	s := Open(path)
	s.Put([]byte("a"), []byte("first"))
	s.Put([]byte("b"), []byte("second"))
	s.Close()
	whole, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	for at := range whole {
		altered := []byte(string(whole))
		altered[at] ^= 0x40
		for _, damaged := range [][]byte{whole[:at], altered} {
			if err := os.WriteFile(path, damaged, 0o600); err != nil {
				t.Fatal(err)
			}
			s = Open(path)
			s.Put([]byte("c"), []byte("third"))
			s.Close()
			s = Open("", path)
			for key, want := range map[string]string{"a": "first", "b": "second", "c": "third"} {
				if got, found := s.Get([]byte(key)); found && string(got) != want || !found && key == "c" {
					t.Errorf("with byte %d damaged, %s is %q", at, key, got)
				}
			}
			s.Close()
		}
	}
}

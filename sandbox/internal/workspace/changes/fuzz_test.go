package changes

import (
	"bytes"
	"os"
	"reflect"
	"testing"

	"box/sandbox/internal/workspace/stamp"
)

func FuzzManifest(f *testing.F) {
	f.Add("a\xff", int64(-1), uint16(40), []byte{1})
	f.Add("", int64(0), uint16(0), []byte{})
	run := f.TempDir()
	f.Fuzz(func(t *testing.T, name string, size int64, at uint16, damage []byte) {
		read := func(data []byte) (*Manifest, error) {
			if err := os.WriteFile(run+"/"+ManifestFile, data, 0o600); err != nil {
				t.Fatal(err)
			}
			return ReadManifest(run)
		}
		node := &Node{Name: name, Listed: true, Old: &stamp.Stamp{Size: size}, Children: []*Node{{Name: name, New: &stamp.Stamp{}}}}
		want := &Manifest{Layers: []*Layer{{Host: name, Top: &Node{Children: []*Node{node}}}}}
		var file bytes.Buffer
		if err := want.Encode(&file); err != nil {
			t.Fatal(err)
		}
		if got, err := read(file.Bytes()); err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("it reads back as %+v, %v", got, err)
		}
		offset, overwritten := int(at)%file.Len(), bytes.Clone(file.Bytes())
		copy(overwritten[offset:], damage)
		for _, data := range [][]byte{overwritten, file.Bytes()[:offset], damage} {
			if _, err := read(data); err == nil && !bytes.Equal(data, file.Bytes()) {
				t.Fatalf("the damaged %q was read", data)
			}
		}
	})
}

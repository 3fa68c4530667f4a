package pack

import (
	"archive/tar"
	"bytes"
	"os"
	"path"
	"strings"
	"testing"
)

// Whatever archive an ADD unpacks, each entry and each hard link's target lies in its destination.
func FuzzAddedArchive(f *testing.F) {
	var seed bytes.Buffer
	archive := tar.NewWriter(&seed)
	for _, header := range []tar.Header{{Name: "d/", Typeflag: tar.TypeDir}, {Name: "d/f"}, {Name: "hard", Typeflag: tar.TypeLink, Linkname: "d/f"}, {Name: "../out"}} {
		_ = archive.WriteHeader(&header)
		f.Add(bytes.Clone(seed.Bytes()))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		context := t.TempDir()
		if err := os.WriteFile(context+"/archive", data, 0o644); err != nil {
			t.Fatal(err)
		}
		task := Task{Onto: []string{t.TempDir()}, Copy: &Copy{From: Source{Folders: []string{context}, IsContext: true}, Sources: []string{"archive"}, Dest: "/dest/", Unpack: true}}
		written := bytes.NewBuffer(make([]byte, 0, 1<<16))
		if _, err := task.Do(bounded{written}, func() error { return nil }); err != nil {
			return
		}
		for layer := tar.NewReader(written); ; {
			header, err := layer.Next()
			if err != nil {
				return
			}
			isInside := func(name string) bool { return strings.HasPrefix(path.Clean(name)+"/", "dest/") }
			if !isInside(header.Name) || header.Typeflag == tar.TypeLink && !isInside(header.Linkname) {
				t.Errorf("the layer has %q, linked to %q", header.Name, header.Linkname)
			}
		}
	})
}

// bounded keeps a sparse or compressed file from filling the test's memory.
type bounded struct{ to *bytes.Buffer }

func (b bounded) Write(data []byte) (int, error) {
	if len(data) > b.to.Available() {
		return 0, bytes.ErrTooLarge
	}
	return b.to.Write(data)
}

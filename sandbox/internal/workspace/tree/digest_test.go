package tree

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"os"
	"testing"

	"pgregory.net/rapid"
)

func TestDigestDependsOnTheBytesAlone(t *testing.T) {
	folder := t.TempDir()
	dir, err := Open(folder)
	if err != nil {
		t.Fatal(err)
	}
	defer dir.Close()
	// Every size and place is at or beside a block's edge.
	edge := rapid.Custom(func(t *rapid.T) int {
		return max(0, rapid.IntRange(0, 4).Draw(t, "blocks")*digestBlock+rapid.IntRange(-1, 1).Draw(t, "bytes"))
	})
	seen := map[string][]byte{}
	rapid.Check(t, func(t *rapid.T) {
		data := make([]byte, edge.Draw(t, "size"))
		sparse, err := os.Create(folder + "/sparse")
		for _, at := range rapid.SliceOfN(edge, 0, 3).Draw(t, "ones") {
			if at < len(data) {
				data[at] = 1
				_, writeErr := sparse.WriteAt([]byte{1}, int64(at))
				err = errors.Join(err, writeErr)
			}
		}
		if err := errors.Join(err, sparse.Truncate(int64(len(data))), sparse.Close(), os.WriteFile(folder+"/dense", data, 0o600)); err != nil {
			t.Fatal(err)
		}
		want, plain := Digest(data), sha256.Sum256(data)
		for _, name := range []string{"sparse", "dense"} {
			if e, _ := dir.Lookup(name); !bytes.Equal(e.Digest(nil), want) || !bytes.Equal(e.SHA256(nil), plain[:]) {
				t.Fatalf("the %s file has another digest", name)
			}
		}
		if len(want) == sha256.Size && !bytes.Equal(want, plain[:]) {
			t.Fatal("a digest of that length must be the SHA-256")
		}
		if other, found := seen[string(want)]; found && !bytes.Equal(other, plain[:]) {
			t.Fatal("two contents have one digest")
		}
		seen[string(want)] = plain[:]
	})
}

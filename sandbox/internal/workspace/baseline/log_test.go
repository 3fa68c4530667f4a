package baseline

import (
	"fmt"
	"os"
	"slices"
	"testing"

	"box/sandbox/internal/workspace/contents"
)

func TestLongLogBecomesOneFrameAndLosesNothing(t *testing.T) {
	folder := t.TempDir() + "/slot"
	open := func() *Set {
		s := &Set{Top: &Tree{}, Contents: contents.Open(folder + contents.Suffix)}
		t.Cleanup(s.Contents.Close)
		if err := s.load([]string{folder}, true); err != nil {
			t.Fatal(err)
		}
		return s
	}
	s := open()
	for i := range 2 * mostFrames {
		s.put(fmt.Sprint("file", i), &Base{Take: int64(i + 1)})
		s.put("file3", nil)
		if err := s.markComplete(i%2 == 1); err != nil {
			t.Fatal(err)
		}
	}
	open()
	if _, frames, _ := readLog(folder+logSuffix, func(record) {}); frames != 1 {
		t.Errorf("the log has %d frames", frames)
	}
	if s = open(); !s.complete || len(s.Top.Names()) != 2*mostFrames-1 || s.Top.Child("file3") != nil || s.Top.Child("file7").Base().Take != 8 {
		t.Errorf("complete is %v, with baselines for %q", s.complete, s.Top.Names())
	}
}

// What follows a whole frame costs none of its records, and what counts as intact reads the same again.
func FuzzLog(f *testing.F) {
	first := frame([]record{{Path: "kept"}})
	f.Add(frame([]record{{Path: "a", Base: &Base{}}, {Complete: true}}))
	f.Fuzz(func(t *testing.T, rest []byte) {
		read := func(data []byte) (intact []byte, paths []string) {
			file := t.TempDir() + "/log"
			if err := os.WriteFile(file, data, 0o600); err != nil {
				t.Fatal(err)
			}
			intact, _, _ = readLog(file, func(r record) { paths = append(paths, r.Path) })
			return intact, paths
		}
		intact, paths := read(slices.Concat(first, rest))
		if _, again := read(intact); len(paths) == 0 || paths[0] != "kept" || !slices.Equal(paths, again) {
			t.Errorf("the log has %q, and its intact part %q", paths, again)
		}
	})
}

package baseline

import (
	"fmt"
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

package tree

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"
)

func TestNoFileIsOlderThanTheNowBeforeIt(t *testing.T) {
	dir := t.TempDir()
	for i := range 100 {
		path, before := filepath.Join(dir, strconv.Itoa(i)), Now()
		err := os.WriteFile(path, nil, 0o600)
		info, statErr := os.Stat(path)
		if err := errors.Join(err, statErr); err != nil {
			t.Fatal(err)
		}
		if info.ModTime().Before(before) || info.ModTime().Sub(before) > time.Minute {
			t.Fatalf("a file made after %v has the time %v", before, info.ModTime())
		}
		time.Sleep(200 * time.Microsecond) // to meet each part of a tick
	}
}

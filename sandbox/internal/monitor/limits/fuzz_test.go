package limits

import (
	"strings"
	"testing"
)

func FuzzProcessCannotForgeItsStat(f *testing.F) {
	f.Add("sh")
	f.Add("a) Z 1 1 1 (\n")
	f.Fuzz(func(t *testing.T, name string) {
		got, err := parseStat(7, []byte("7 ("+name+") R 5 6 0 0 0 0 0 0 0 0 2 1 0 0 0 0 4"+strings.Repeat(" 0", 30)))
		if want := (process{running: true, pid: 7, parent: 5, group: 6, threads: 4, cpu: 3 * clockTick}); err != nil || got != want {
			t.Fatalf("got %+v, %v", got, err)
		}
	})
}

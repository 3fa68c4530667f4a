package limits

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"box/policy"
	"box/sandbox/internal/jail/cgroup"
)

// procsOf writes a /proc in which each process has the parent given.
func procsOf(t *testing.T, parents map[int]int) *Procs {
	t.Chdir(t.TempDir())
	dir, err := os.Open(".")
	for pid, parent := range parents {
		stat := fmt.Sprintf("%d (sleep) S %d%s", pid, parent, strings.Repeat(" 0", 40))
		err = errors.Join(err, os.Mkdir(fmt.Sprint(pid), 0o700), os.WriteFile(fmt.Sprint(pid, "/stat"), []byte(stat), 0o600))
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = dir.Close() })
	return &Procs{dir: dir}
}

// A real jail cannot be made to hide a burst between two samples.
func TestOrphansProveAPidsHit(t *testing.T) {
	const reaper = 2
	for name, c := range map[string]struct {
		adopter int
		parents map[int]int
		hit     bool
	}{
		"a full share beside the command": {1, map[int]int{5: 1, 6: 1, 7: 1}, true},
		"a full share with the command":   {1, map[int]int{5: 1, 6: 1}, false},
		"a grandchild that came later":    {1, map[int]int{5: 1, 6: 1, 7: 6}, false},
		"in a box, with older processes":  {reaper, map[int]int{3: 1, 4: 3, 7: reaper}, true},
		"in a box that others fill":       {reaper, map[int]int{3: 1, 4: 1, 5: 1}, false},
	} {
		t.Run(name, func(t *testing.T) {
			w := &Watch{jail: Jail{Limits: policy.Limits{Pids: 3}, Group: &cgroup.Group{}, Procs: procsOf(t, c.parents)}}
			if w.CountOrphans(c.adopter); slices.Contains(w.hits, Pids) != c.hit {
				t.Errorf("the hits are %v", w.hits)
			}
		})
	}
}

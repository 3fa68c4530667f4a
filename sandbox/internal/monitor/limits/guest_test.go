package limits

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

func TestGuestKillsItsOwnProcesses(t *testing.T) {
	const reaper = 2
	list := "malformed\x00"
	// The last two name each other as parents.
	for _, p := range [][2]int{{reaper, 1}, {3, reaper}, {4, 3}, {5, 1}, {6, 7}, {7, 6}} {
		list += fmt.Sprintf("%d %d (a name) S 1%s\x00", p[1], p[0], strings.Repeat(" 0", 40))
	}
	var killed []int
	procs := procsOf(t, nil)
	procs.NoteReaper(reaper)
	procs.UseGuest(func() []byte { return []byte(list) }, func(pids []int) error { killed = pids; return nil })
	if procs.KillBelow(reaper); !slices.Equal(killed, []int{3, 4}) {
		t.Errorf("the guest was told to kill %v, want 3 and 4", killed)
	}
	if running, _ := procs.Running(0); running != 5 {
		t.Errorf("%d are running, want all but the reaper", running)
	}
}

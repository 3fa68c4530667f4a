package limits

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"box/policy"
	"box/sandbox/internal/jail/cgroup"
)

// These tests use a /proc of plain files, so that nothing depends on timing and no signal reaches a process.

func TestOneCountEndsAWholeCrowd(t *testing.T) {
	for name, c := range map[string]struct {
		used    int64
		victims string
	}{
		"within the limit":     {100, "map[]"},
		"over it":              {220, "map[3:true 4:true]"},
		"over it with a memfd": {900, "map[3:true 4:true]"},
	} {
		m := newMemoryMeter(&Watch{jail: Jail{Limits: policy.Limits{Memory: 100}, Procs: procsOf(t, nil)}})
		if m.enforce(c.used, []share{{2, 40}, {3, 70}, {4, 60}, {5, 50}}); fmt.Sprint(m.victims) != c.victims {
			t.Errorf("%s: the victims are %v", name, m.victims)
		}
	}
}

func TestMemoryThatCannotBeCountedEndsTheRun(t *testing.T) {
	for name, c := range map[string]struct {
		blind     time.Duration
		hostLost  int64
		wantsStop bool
	}{
		"blind while the host's memory goes": {time.Minute, 200, true},
		"blind while it stays":               {time.Minute, 50, false},
		"blind for a moment":                 {time.Millisecond, 200, false},
	} {
		synctest.Test(t, func(t *testing.T) {
			var failure error
			m := newMemoryMeter(&Watch{jail: Jail{Limits: policy.Limits{Memory: 100}, Group: &cgroup.Group{}}, fail: func(err error) { failure = err }})
			time.Sleep(c.blind)
			m.free -= c.hostLost
			if m.noteSight(false); (failure != nil) != c.wantsStop {
				t.Errorf("%s: the failure is %v", name, failure)
			}
		})
	}
}

func TestSharedMemoryIsChargedOnlyWithFaults(t *testing.T) {
	// Each sample has the host's shared pages and the command's faults.
	for name, c := range map[string]struct {
		samples [][2]int64
		pages   int64
	}{
		"its own":                   {[][2]int64{{10, 12}, {30, 35}}, 30},
		"read a sample apart":       {[][2]int64{{10, 0}, {10, 10}}, 10},
		"another program's":         {[][2]int64{{500, 1}, {900, 1}}, 1},
		"another's, after its work": {[][2]int64{{0, 900}, {0, 900}, {500, 900}}, 0},
		"given back":                {[][2]int64{{50, 50}, {20, 50}}, 20},
	} {
		var s sharedMeter
		for _, sample := range c.samples {
			s.note(sample[0]*pageSize, []process{{faults: sample[1]}})
		}
		if s.filled != c.pages*pageSize {
			t.Errorf("%s: charged %d pages, want %d", name, s.filled/pageSize, c.pages)
		}
	}
}

func TestACopyUpIsStoppedPartOfTheWay(t *testing.T) {
	const limit = 1 << 40 // more than other programs can write meanwhile
	for name, c := range map[string]struct {
		calls, written, filled int64
		hit                    bool
	}{
		"a copy":                            {0, 2 * limit, 2 * limit, true},
		"ordinary writes":                   {9, 2 * limit, 2 * limit, false},
		"pages that take no new space":      {0, 2 * limit, 0, false},
		"another program fills the disk up": {0, 0, 2 * limit, false},
	} {
		w := &Watch{jail: Jail{Limits: policy.Limits{Disk: limit}, Procs: procsOf(t, map[int]int{5: 1}), Folder: t.TempDir()}}
		d, err := newDiskMeter(w)
		for step := range int64(2) {
			counts := fmt.Sprintf("syscw: %d\nwrite_bytes: %d\n", step*c.calls, 1+step*c.written)
			err = errors.Join(err, os.MkdirAll("5/task/5", 0o700), os.WriteFile("5/task/5/io", []byte(counts), 0o600))
			d.filled, d.growth = map[string]int64{"": step * c.filled}, 2*limit
			err = errors.Join(err, d.walk())
		}
		if err != nil || (len(w.hits) > 0) != c.hit {
			t.Errorf("%s: the hits are %v: %v", name, w.hits, err)
		}
	}
}

func TestAnIdleBoxTakesNoSamples(t *testing.T) {
	procs := procsOf(t, map[int]int{1: 0})
	synctest.Test(t, func(t *testing.T) {
		w := &Watch{jail: Jail{Named: true, Procs: procs, Group: &cgroup.Group{}}, disk: &diskMeter{}, begun: make(chan struct{})}
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		samples := make(chan struct{}, 1000)
		go w.repeat(ctx, func() time.Duration { samples <- struct{}{}; return time.Second })
		time.Sleep(time.Minute)
		if len(samples) != 1 {
			t.Errorf("an idle box took %d samples", len(samples))
		}
		w.Begin(2, policy.None)
		time.Sleep(time.Minute)
		if len(samples) != 601 {
			t.Errorf("a minute's command took %d samples", len(samples)-1)
		}
	})
}

func TestOnlyAQuietBoxIsSampledLess(t *testing.T) {
	for name, c := range map[string]struct {
		state  string
		memory int64
		want   time.Duration
	}{
		"asleep": {"S", 8 << 30, time.Second}, "asleep, with little room": {"S", 256 << 20, time.Second / 32}, "running": {"R", 8 << 30, 20 * time.Millisecond},
	} {
		t.Run(name, func(t *testing.T) {
			jail := Jail{Named: true, Procs: procsOf(t, map[int]int{1: 0, 5: 1}), Group: &cgroup.Group{}, Limits: policy.Default().Limits, Folder: t.TempDir()}
			jail.Limits.Memory, jail.Limits.Pids = c.memory, 2001
			w, err := NewWatch(jail)
			if err := errors.Join(err, os.WriteFile("5/stat", []byte("5 (sleep) "+c.state+" 1"+strings.Repeat(" 0", 40)), 0o600)); err != nil {
				t.Fatal(err)
			}
			sample := func() time.Duration {
				w.sampler.started, w.sampler.restUntil = time.Now().Add(-time.Hour), time.Time{}
				return w.sampler.sample()
			}
			if sample(); w.isQuiet.Load() {
				t.Error("a box with a new process is quiet")
			}
			if pause := sample(); pause > c.want || pause < c.want/2 || w.isQuiet.Load() != (c.state == "S") {
				t.Errorf("the pause is %v, want %v; quiet is %v", pause, c.want, w.isQuiet.Load())
			}
		})
	}
}

func TestSharedRegionsCountOnce(t *testing.T) {
	procs := procsOf(t, map[int]int{5: 1, 6: 5, 7: 5})
	const region, library = "1000-5000 rw-s 00002000 00:01 77    /dev/zero (deleted)\n", "5000-9000 r--p 00000000 fe:00 9    /lib/libc.so\n"
	for pid, maps := range map[string]string{"5": library + region, "6": strings.Replace(region, "5000", "2000", 1), "7": library} {
		if err := os.WriteFile(pid+"/maps", []byte(maps), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	_, all := procs.list()
	if size, holders := procs.sharedRegions(all); size != 0x6000 || fmt.Sprint(holders) != "map[5:true 6:true]" {
		t.Errorf("got %#x bytes, held by %v", size, holders)
	}
}

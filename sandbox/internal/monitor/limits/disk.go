package limits

import (
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"box/policy"
	"box/sandbox/internal/workspace/tree"
)

const (
	// leastEntryBytes makes empty files count, since a disk can run out of inodes.
	leastEntryBytes = 512
	// Far from the limit, the next walk comes after walkEvery, or after
	// walkSpacing times the duration of the last one if that is longer.
	walkEvery   = 250 * time.Millisecond
	walkSpacing = 200
)

// diskMeter measures what a run has written. That takes a walk of its files, which is slow. So the meter
// polls the filesystems' free space, and walks when they have grown enough for the limit to be passed.
type diskMeter struct {
	watch *Watch
	Jail
	started unix.Timespec
	// own is what box itself put in the run's folder. In a named box it is minus FrozenBytes, so that those count.
	own int64

	mu sync.Mutex
	// filled holds each filesystem's use at the last sample, by one of its paths.
	filled map[string]int64
	// growth is how much the filesystems have grown since the last walk, and allGrowth since the start.
	growth, allGrowth int64
	used, peak        int64
	nextWalk          time.Time
	walkTook          time.Duration
	failed            bool
	// tolerated is the use of a named box that is already over its limit. A command
	// may still run there, to delete files, as long as it adds nothing.
	tolerated int64
}

func newDiskMeter(w *Watch) (*diskMeter, error) {
	d := &diskMeter{watch: w, Jail: w.jail, filled: map[string]int64{}, nextWalk: time.Now().Add(walkEvery)}
	// File times come from the coarse clock.
	if err := unix.ClockGettime(unix.CLOCK_REALTIME_COARSE, &d.started); err != nil {
		return nil, err
	}
	devices := map[uint64]bool{}
	for _, path := range append([]string{d.Folder, d.SharedMemory}, d.Direct...) {
		var stat unix.Stat_t
		if unix.Stat(path, &stat) == nil && !devices[stat.Dev] {
			devices[stat.Dev], d.filled[path] = true, filledBytes(path)
		}
	}
	var err error
	if d.Named {
		d.own = -d.FrozenBytes
		d.used, err = d.measure()
		d.tolerated = d.used
		return d, err
	}
	d.own, err = treeBytes(d.Folder, isNotBaseline)
	return d, err
}

// filledBytes is a filesystem's use, with a charge for each inode as in a walk.
func filledBytes(path string) int64 {
	var fs unix.Statfs_t
	if unix.Statfs(path, &fs) != nil {
		return 0
	}
	return int64(fs.Blocks-fs.Bfree)*fs.Bsize + int64(fs.Files-fs.Ffree)*leastEntryBytes
}

func (d *diskMeter) sample() time.Duration {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.noteGrowth()
	if (d.growth > 0 || !d.Named) && (d.mayExceed(0) || time.Now().After(d.nextWalk)) {
		d.walk()
	}
	if d.Limits.Disk == policy.None || d.Named && d.growth == 0 && len(d.watch.openCommands()) == 0 && d.used > d.Limits.Disk {
		return longestPause
	}
	return timeToFill(float64(d.Limits.Disk-d.used-d.growth), fastestFill)
}

// noteGrowth ignores falls, so that another program's deletions cannot hide the command's writes.
func (d *diskMeter) noteGrowth() {
	for path, before := range d.filled {
		d.filled[path] = filledBytes(path)
		rise := max(0, d.filled[path]-before)
		d.growth, d.allGrowth = d.growth+rise, d.allGrowth+rise
	}
}

func (d *diskMeter) mayExceed(more int64) bool {
	return d.Limits.Disk != policy.None && more > d.Limits.Disk-d.used-d.growth
}

func (d *diskMeter) reserve(bytes int64) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.noteGrowth()
	if d.mayExceed(bytes) {
		d.walk()
	}
	if d.mayExceed(bytes) {
		d.watch.exceed(Disk)
		return false
	}
	return true
}

func (d *diskMeter) walk() {
	began := time.Now()
	used, err := d.measure()
	d.walkTook = time.Since(began)
	d.nextWalk = time.Now().Add(max(walkEvery, walkSpacing*d.walkTook))
	d.used, d.growth, d.peak = used, 0, max(d.peak, used)
	if err != nil {
		d.failed = true
		d.watch.warn("the disk use could not be measured: " + err.Error())
	}
	// If the walk fails, the limit cannot be enforced, so the run is stopped.
	if d.Limits.Disk != policy.None && (used > max(d.Limits.Disk, d.tolerated) || err != nil) { // guard: disk
		d.watch.exceed(Disk)
	}
	if d.Named {
		d.tolerated = min(d.tolerated, used)
	}
}

// measureIfCheap returns a named box's use, or nil if a walk would be slow and the limit is not near.
func (d *diskMeter) measureIfCheap() *int64 {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.noteGrowth(); !d.mayExceed(0) && d.walkTook > shortestPause {
		return nil
	}
	d.walk()
	d.tolerated = max(d.tolerated, d.used)
	return new(d.used)
}

func (d *diskMeter) measure() (int64, error) {
	inFolder, err := treeBytes(d.Folder, isNotBaseline)
	if err != nil {
		return 0, err
	}
	unnamed := d.Procs.unnamedBytes(func(link string, stat *unix.Stat_t) bool {
		return !isMemfd(link, stat) && !strings.HasPrefix(link, "/dev/shm/") && d.written(stat)
	})
	used := max(0, inFolder-d.own) + unnamed + usedBytes(d.SharedMemory)
	direct, err := d.directBytes(used)
	return used + direct, err
}

// directBytes counts the files that changed in the host's own folders, but no
// more than the filesystems grew: a line added to a large log is a small write.
func (d *diskMeter) directBytes(elsewhere int64) (int64, error) {
	var sum int64
	for _, path := range d.Direct {
		var stat unix.Stat_t
		if unix.Stat(path, &stat) == nil && stat.Mode&unix.S_IFMT != unix.S_IFDIR {
			if d.written(&stat) {
				sum += stat.Blocks * 512
			}
			continue
		}
		bytes, err := treeBytes(path, func(e *tree.Entry) bool { return d.written(&e.Stat_t) && !e.IsDir() })
		if err != nil {
			return 0, err
		}
		sum += bytes
	}
	return min(sum, max(0, d.allGrowth-elsewhere)), nil
}

func (d *diskMeter) written(stat *unix.Stat_t) bool {
	return stat.Ctim.Nano() >= d.started.Nano()
}

// isNotBaseline leaves out the files at the top of Folder, where box keeps the baselines.
func isNotBaseline(e *tree.Entry) bool { return e.IsDir() || e.Path != e.Name }

func treeBytes(path string, counts func(*tree.Entry) bool) (int64, error) {
	var sum int64
	linked := map[inode]bool{}
	err := tree.Walk(path, func(e *tree.Entry) bool {
		if id := (inode{e.Dev, e.Ino}); counts(e) && !linked[id] {
			sum += max(e.Allocated(), leastEntryBytes)
			if e.Nlink > 1 && !e.IsDir() {
				linked[id] = true
			}
		}
		return true
	})
	return sum, err
}

// finish returns the highest use that was seen, or nil if a walk failed.
func (d *diskMeter) finish() *int64 {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.noteGrowth()
	d.walk()
	if d.failed {
		return nil
	}
	return &d.peak
}

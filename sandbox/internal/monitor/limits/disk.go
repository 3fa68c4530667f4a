package limits

import (
	"errors"
	"io/fs"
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
	// copyUpSteps is how often the threads are checked for copy-ups while the filesystems grow by the limit.
	copyUpSteps = 16
)

// diskMeter measures what a run has written. That takes a walk of its files, which is slow. So the meter
// polls the filesystems' free space, and walks when they have grown enough for the limit to be passed.
type diskMeter struct {
	watch *Watch
	Jail
	started time.Time
	// own is what box itself put in the run's folder. In a named box it is minus FrozenBytes, so that those count.
	own    int64
	writes writeMeter

	mu sync.Mutex
	// filled holds each filesystem's use at the last sample, by one of its paths.
	filled map[string]int64
	// growth is how much the filesystems have grown since the last walk, and allGrowth since the start.
	growth, allGrowth int64
	used, peak        int64
	nextWalk          time.Time
	walkTook          time.Duration
	// walked is used without the unfinished copies, and writtenAtWalk the run's writes when it was last looked at.
	walked, writtenAtWalk int64
	copies                copyUps
	growthAtCopies        int64
	// blindSince is when a walk first failed with the limit in doubt. It is zero after one that worked.
	blindSince time.Time
	// tolerated is the use of a named box that is already over its limit. A command
	// may still run there, to delete files, as long as it adds nothing.
	tolerated int64
}

func newDiskMeter(w *Watch) (*diskMeter, error) {
	d := &diskMeter{watch: w, Jail: w.jail, started: tree.Now(), filled: map[string]int64{}, nextWalk: time.Now().Add(walkEvery)}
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
		d.tolerated, d.walked = d.used, d.used
		return d, err
	}
	d.own, err = treeBytes(d.Folder, isNotBaseline)
	return d, err
}

// filledBytes is a filesystem's use, with a charge for each inode as in a walk.
func filledBytes(path string) int64 {
	var stat unix.Statfs_t
	if unix.Statfs(path, &stat) != nil {
		return 0
	}
	return int64(stat.Blocks-stat.Bfree)*stat.Bsize + int64(stat.Files-stat.Ffree)*leastEntryBytes
}

func (d *diskMeter) sample() time.Duration {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.noteGrowth()
	if d.Limits.Disk != policy.None && d.allGrowth-d.growthAtCopies > d.Limits.Disk/copyUpSteps {
		d.copyingBytes()
	}
	if (d.growth > 0 || !d.Named) && (d.mayExceed(0) || d.isDue()) {
		_ = d.walk() // it is tried again
	}
	if d.Limits.Disk == policy.None || d.Named && d.growth == 0 && len(d.watch.openCommands()) == 0 && d.used > d.Limits.Disk {
		return longestPause
	}
	return timeToFill(float64(d.Limits.Disk-d.used-d.growth), fastestFill)
}

// isDue reports whether it is time for a walk that the free space does not call for.
func (d *diskMeter) isDue() bool {
	began := time.Now()
	if began.Before(d.nextWalk) {
		return false
	}
	if !d.wouldDisturb() {
		return true
	}
	d.nextWalk = time.Now().Add(max(walkEvery, walkSpacing*time.Since(began)))
	return false
}

// wouldDisturb reports whether the command could see a walk as inotify events, and has written too little to need one.
func (d *diskMeter) wouldDisturb() bool {
	if !d.Procs.watchesFiles() { // guard: counting causes no inotify events
		return false
	}
	// Some filesystems report their free space late.
	written, _ := d.writes.update(d.Procs)
	if d.Limits.Disk == policy.None || written-d.writtenAtWalk <= d.Limits.Disk-d.used {
		return true
	}
	d.writtenAtWalk = written
	return false
}

func (d *diskMeter) copyingBytes() int64 {
	var filled int64
	for _, bytes := range d.filled {
		filled += bytes
	}
	d.growthAtCopies = d.allGrowth
	return d.copies.update(d.Procs, filled, d.walked)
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
	if d.mayExceed(bytes) && d.walk() != nil {
		return false
	}
	if d.mayExceed(bytes) {
		d.watch.exceed(Disk)
		return false
	}
	d.writes.reserve(bytes)
	return true
}

func (d *diskMeter) walk() error {
	began := time.Now()
	used, err := d.measure()
	d.walkTook = time.Since(began)
	d.nextWalk = time.Now().Add(max(walkEvery, walkSpacing*d.walkTook))
	if err != nil {
		d.walkFailed(err)
		return err
	}
	if d.walked = used; d.mayExceed(0) { // guard: a copy-up is stopped part of the way
		used += d.copyingBytes()
	}
	d.used, d.growth, d.peak, d.blindSince = used, 0, max(d.peak, used), time.Time{}
	if d.Limits.Disk != policy.None && used > max(d.Limits.Disk, d.tolerated) { // guard: disk
		d.watch.exceed(Disk)
	}
	if d.Named {
		d.tolerated = min(d.tolerated, used)
	}
	return nil
}

// walkFailed blames the command only for what it did. Any other failure, such as a lack of descriptors, is box's
// own. The run goes on while the free space shows that it is within its limit.
func (d *diskMeter) walkFailed(err error) {
	switch {
	case errors.Is(err, tree.ErrTooDeep): // guard: box's own failure is no disk hit
		if d.watch.warn(unmeasured(Disk, err).Error()); d.Limits.Disk != policy.None {
			d.watch.exceed(Disk)
		}
	case !d.mayExceed(0):
	case d.blindSince.IsZero():
		d.blindSince = time.Now()
	case time.Since(d.blindSince) > blindTime:
		d.watch.giveUp(Disk, err)
	}
}

// tolerateExcess comes before a named box's command. It is not to blame for what an earlier one's leftover processes wrote.
func (d *diskMeter) tolerateExcess() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.Limits.Disk == policy.None || d.used <= d.Limits.Disk {
		return
	}
	if used, err := d.measure(); err == nil {
		d.tolerated = max(d.tolerated, used)
	}
}

// measureIfCheap returns a named box's use, or nil if a walk would be slow or seen, and the limit is not near.
func (d *diskMeter) measureIfCheap() *int64 {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.noteGrowth(); !d.mayExceed(0) && (d.walkTook > shortestPause || d.wouldDisturb()) || d.walk() != nil {
		return nil
	}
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

// directBytes counts the files that changed in the host's own folders. A line added to a large log is a small write,
// and other programs write there too, so it counts no more than the filesystems grew, or than the run wrote.
func (d *diskMeter) directBytes(elsewhere int64) (int64, error) {
	// Making a file writes no data, so the least charge for each is kept apart.
	var sum, least int64
	isCounted := true
	for _, path := range d.Direct {
		isCounted = isCounted && countsWrites(path)
		var stat unix.Stat_t
		if unix.Stat(path, &stat) == nil && stat.Mode&unix.S_IFMT != unix.S_IFDIR {
			if d.written(&stat) {
				sum += stat.Blocks * 512
			}
			continue
		}
		bytes, err := treeBytes(path, func(e *tree.Entry) bool {
			counts := d.written(&e.Stat_t) && !e.IsDir()
			if counts && e.Allocated() == 0 {
				least += leastEntryBytes
			} else if counts && !e.IsFile() {
				least += e.Allocated()
			}
			return counts
		})
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return 0, err
		}
		sum += bytes
	}
	if sum = min(sum, max(0, d.allGrowth-elsewhere)); sum == 0 || !isCounted {
		return sum, nil
	}
	if written, holds := d.writes.update(d.Procs); holds { // guard: another program's writes
		sum = min(sum, written+least)
	}
	return sum, nil
}

func (d *diskMeter) written(stat *unix.Stat_t) bool {
	return stat.Ctim.Nano() >= d.started.UnixNano()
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

// finish returns the highest use that was seen, or nil if the last walk failed.
func (d *diskMeter) finish() *int64 {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.noteGrowth()
	if err := d.walk(); err != nil {
		if d.watch.warn(unmeasured(Disk, err).Error()); d.mayExceed(0) && !errors.Is(err, tree.ErrTooDeep) {
			d.watch.giveUp(Disk, err)
		}
		return nil
	}
	return &d.peak
}

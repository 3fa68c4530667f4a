package baseline

import (
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/workspace/tree"
)

// Span is a stretch of files' times, in nanoseconds since 1970. Boxes of format 1 stored those of their applies.
type Span struct{ From, To int64 }

// clock tells from a file's change time whether it may have changed since some
// moment. It goes by the filesystem's own time, so that a skewed one does no harm.
type clock struct {
	// since is what the filesystem would have stamped a file with at that moment, and read when that was.
	since int64
	read  time.Time
	// tick is 0 unless the filesystem keeps only whole seconds.
	tick time.Duration
	// applies are the spans in which box itself wrote.
	applies []Span
}

// longestTick is FAT's.
const longestTick = 2 * time.Second

// readClock makes a folder for a moment, with probe, if the filesystem may have a clock of its own.
func readClock(top *tree.Dir, probe bool) clock {
	// File times come from the coarse clock.
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_REALTIME_COARSE, &now) // zero makes all look changed
	c := clock{since: now.Nano(), read: time.Now()}
	sample, _ := top.Lookup(".")
	// A folder needs no opening, for which NFS and FUSE would keep a hidden name.
	if probe && !top.IsLocal() {
		if name := temporaryName(); unix.Mkdirat(top.Fd(), name, 0o700) == nil {
			if made, _ := top.Lookup(name); made != nil {
				sample, c.since = made, made.Ctim.Nano()
				_ = made.Unlink()
			}
		}
	}
	if sample != nil && sample.Ctim.Nsec == 0 {
		c.tick, c.since = time.Second, c.since-c.since%int64(time.Second)
	}
	return c
}

// back returns the clock as it would have been read earlier.
func (c clock) back(to time.Time) clock {
	c.since, c.read = c.since-int64(c.read.Sub(to)+c.tick), to
	return c
}

func (c clock) changed(e *tree.Entry) bool {
	if e == nil {
		return false
	}
	// No change since then can have left a time in the future.
	at := e.Ctim.Nano()
	return at >= c.since && at <= c.since+int64(time.Since(c.read)+2*longestTick) &&
		!slices.ContainsFunc(c.applies, func(apply Span) bool { return apply.From <= at && at <= apply.To })
}

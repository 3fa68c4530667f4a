package baseline

import (
	"slices"
	"time"

	"box/sandbox/internal/workspace/tree"
)

// Span is a range of file times, in nanoseconds since 1970. Named boxes of format 1 stored one for each apply.
type Span struct{ From, To int64 }

// clock tells from a file's change time whether it may have changed since some
// moment. It goes by the filesystem's own time, so that a skewed one does no harm.
type clock struct {
	// since is that moment by the filesystem's clock, and read the same moment by box's own.
	since int64
	read  time.Time
	// resolution is 0 unless the filesystem keeps only whole seconds.
	resolution time.Duration
	// applies are the spans in which box itself wrote, which is no change of the host's.
	applies []Span
}

// coarsestResolution is FAT's.
const coarsestResolution = 2 * time.Second

// readClock starts a clock now. With probe, it reads a network or FUSE filesystem's time by making a folder there.
func readClock(top *tree.Dir, probe bool) clock {
	c := clock{since: tree.Now().UnixNano(), read: time.Now()}
	sample := top.Get(".")
	// A file would have to be opened, and NFS and FUSE keep a hidden name for a deleted file until they see its close.
	if probe && !top.IsLocal() {
		if made, _ := top.Mkdir(temporaryName()); made != nil {
			sample, c.since = made, made.Ctim.Nano()
			_ = made.Unlink()
		}
	}
	if sample != nil && sample.Ctim.Nsec == 0 {
		c.resolution, c.since = time.Second, c.since-c.since%int64(time.Second)
	}
	return c
}

// back returns the clock as if it had been started at an earlier time.
func (c clock) back(to time.Time) clock {
	c.since, c.read = c.since-int64(c.read.Sub(to)+c.resolution), to
	return c
}

func (c clock) changed(e *tree.Entry) bool {
	if e == nil {
		return false
	}
	// A time in the future is older than it looks: no change since the start can have set it.
	at := e.Ctim.Nano()
	return at >= c.since && at <= c.since+int64(time.Since(c.read)+2*coarsestResolution) &&
		!slices.ContainsFunc(c.applies, func(apply Span) bool { return apply.From <= at && at <= apply.To })
}

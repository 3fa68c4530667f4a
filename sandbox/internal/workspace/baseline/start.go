package baseline

import (
	"time"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/workspace/tree"
)

// Start is all that a Recorder needs from before the command, so that it can be opened later.
type Start struct {
	// Since and Read are the clock's, and TopMode is the upper layer's.
	Since   int64
	Read    time.Time
	TopMode uint32
}

// NoteStart returns nil where the Recorder must itself be open before the command: on a filesystem with a clock of its own, or a coarse one.
func NoteStart(host, upper string) *Start {
	top, err := tree.Open(host)
	if err != nil {
		return nil
	}
	defer top.Close()
	var own unix.Stat_t
	if !top.IsLocal() || unix.Lstat(upper, &own) != nil {
		return nil
	}
	if c := readClock(top, false); c.resolution == 0 {
		return &Start{c.since, c.read, own.Mode}
	}
	return nil
}

package tree

import (
	"time"

	"golang.org/x/sys/unix"
)

// Now is no later than the times of any file that is written from now on. The kernel takes those from its
// coarse clock, which lags behind time.Now by no fixed amount: often by more than its stated resolution.
func Now() time.Time {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_REALTIME_COARSE, &now) // it fails only for another clock
	return time.Unix(now.Unix())
}

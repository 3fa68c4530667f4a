package keeper

import (
	"os"
	"os/signal"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/clerk"
)

// progressPause spaces the reports of a long task.
const progressPause = 100 * time.Millisecond

// work does a task in place of keeping a jail. Any further order, or the end of
// the caller, cancels it.
func (k *keeper) work(task clerk.Task) {
	var canceled atomic.Bool
	go func() {
		signals := make(chan os.Signal, 1)
		signal.Notify(signals, unix.SIGTERM, unix.SIGINT, unix.SIGHUP)
		select {
		case <-k.orders:
		case <-signals:
		}
		canceled.Store(true)
	}()
	reported := time.Now()
	result := clerk.Do(task, clerk.Desk{
		Output: os.NewFile(stdoutFD, "output"), Canceled: canceled.Load,
		Progress: func(done, total int) {
			if time.Since(reported) > progressPause {
				reported = time.Now()
				_ = k.reports.Encode(Report{Progress: &[2]int{done, total}})
			}
		},
	})
	_ = k.reports.Encode(Report{Result: result}) // the caller may be gone
}

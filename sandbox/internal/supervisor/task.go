package supervisor

import (
	"os"
	"os/signal"
	"runtime"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/wire"
	"box/sandbox/internal/workspace/worker"
)

// progressPause spaces the reports of a long task.
const progressPause = 100 * time.Millisecond

// work does a task in place of keeping a jail. Any further order, or the end of
// the caller, cancels it.
func (s *session) work(task worker.Task) {
	var canceled atomic.Bool
	go func() {
		signals := make(chan os.Signal, 1)
		signal.Notify(signals, unix.SIGTERM, unix.SIGINT, unix.SIGHUP)
		select {
		case <-s.orders:
		case <-signals:
		}
		canceled.Store(true)
	}()
	attached := append(s.link.Take(wire.MostFiles), nil)
	defer runtime.KeepAlive(attached)
	reported := time.Now()
	result := worker.Do(task, worker.Desk{
		Stream: attached[0], Canceled: canceled.Load,
		Progress: func(done, total int) {
			if time.Since(reported) > progressPause {
				reported = time.Now()
				s.report(Report{Progress: &[2]int{done, total}})
			}
		},
	})
	s.report(Report{Result: Pack(result)})
}

package stdio

import (
	"os"
	"runtime"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// Go preempts its threads with SIGURG at any moment.
func TestPumpEndsWithItsCommandAmidSignals(t *testing.T) {
	s, err := Open(Options{Limit: -1, LeavesProcesses: true})
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	s.commandEnded.signal()
	thread, done := make(chan int), make(chan struct{})
	go func() {
		runtime.LockOSThread()
		thread <- unix.Gettid()
		for range 20_000 {
			s.stdout.pump()
		}
		close(done)
	}()
	for id, deadline := <-thread, time.After(30*time.Second); ; {
		select {
		case <-done:
			return
		case <-deadline:
			t.Fatal("the pump waits on a pipe that only a leftover process has")
		default:
			_ = unix.Tgkill(os.Getpid(), id, unix.SIGURG)
		}
	}
}

package seccomp

import (
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// CanListen reports whether a new filter could have a listener. The kernel allows only one
// among a process's filters, and a sandbox around box may already have it.
func CanListen() bool {
	if mode, _ := unix.PrctlRetInt(unix.PR_GET_SECCOMP, 0, 0, 0, 0); mode == unix.SECCOMP_MODE_DISABLED {
		return true
	}
	answer := make(chan bool)
	go func() {
		// The thread ends with the goroutine, and takes the trial filter with it.
		runtime.LockOSThread()
		allowAll := unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW}
		_ = unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
		fd, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER,
			uintptr(unsafe.Pointer(&unix.SockFprog{Len: 1, Filter: &allowAll})))
		if errno == 0 {
			_ = unix.Close(int(fd))
		}
		answer <- errno != unix.EBUSY
	}()
	return <-answer
}

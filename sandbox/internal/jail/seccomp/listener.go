package seccomp

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"unsafe"

	seccomp "github.com/seccomp/libseccomp-golang"
	"golang.org/x/sys/unix"

	"box/policy"
	"box/receipt"
	"box/sandbox/internal/monitor/audit"
	"box/sandbox/internal/monitor/dirmove"
	"box/sandbox/internal/monitor/peek"
)

// x32Bit marks the calls of x86-64's 32-bit-pointer ABI.
const x32Bit = 0x40000000

// Listener answers the calls that the filter does not allow. It is not the
// wall: without it, they all fail with ENOSYS.
type Listener struct {
	Changes policy.Syscalls
	// Reserve reports whether the command may take this much disk at once.
	Reserve func(bytes int64) bool
	// Mover sees the renames and links.
	Mover   *dirmove.Mover
	Gateway Gateway
	// Auditor is nil unless some calls are Watched.
	Auditor *audit.Auditor

	mu     sync.Mutex
	denied []receipt.Denial
}

// Serve answers until the last filtered process is gone, then closes the file.
func (l *Listener) Serve(notifications *os.File) {
	defer notifications.Close()
	if l.Auditor != nil {
		defer l.Auditor.Close()
	}
	var waiting sync.WaitGroup
	defer waiting.Wait()
	fd := seccomp.ScmpFd(notifications.Fd())
	// The caller and the listener then hand one CPU back and forth (Linux 6.6).
	_ = unix.IoctlSetInt(int(fd), unix.SECCOMP_IOCTL_NOTIF_SET_FLAGS, unix.SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP)
	for {
		ready := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}
		if _, err := unix.Poll(ready, -1); errors.Is(err, unix.EINTR) {
			continue
		}
		if ready[0].Revents&unix.POLLIN == 0 {
			return
		}
		// Both steps fail when the caller was killed meanwhile.
		request, err := seccomp.NotifReceive(fd)
		if err != nil {
			continue
		}
		respond := func() {
			response := &seccomp.ScmpNotifResp{ID: request.ID, Error: int32(l.answer(int(request.Pid), request.Data))}
			if response.Error == 0 {
				response.Flags = seccomp.NotifRespFlagContinue
			}
			_ = seccomp.NotifRespond(fd, response)
		}
		// The other processes go on while one waits for the user.
		if call := request.Data.Syscall; call == unix.SYS_EXECVE || call == unix.SYS_EXECVEAT {
			waiting.Go(respond)
		} else {
			respond()
		}
	}
}

// answer returns the error for a call, or 0 to let it go on.
func (l *Listener) answer(pid int, call seccomp.ScmpNotifData) unix.Errno {
	if native, _ := seccomp.GetNativeArch(); call.Arch != native {
		l.record("the "+call.Arch.String()+" ABI", "")
		return unix.ENOSYS
	}
	if call.Arch == seccomp.ArchAMD64 && call.Syscall > 0 && call.Syscall&x32Bit != 0 {
		l.record("the x32 ABI", "")
		return unix.ENOSYS
	}
	name, err := call.Syscall.GetName()
	allowIt := fmt.Sprintf("syscalls.allow = [%q]", name)
	switch _, namesPath := pathCalls[name]; {
	case err != nil:
		return unix.ENOSYS
	case slices.Contains(l.Changes.Deny, name):
		l.record(name, fmt.Sprintf("syscalls.deny without %q", name))
		return unix.EPERM
	case namesPath && l.Auditor != nil:
		l.notePath(pid, name, call.Args)
		return 0
	case strings.HasPrefix(name, "execve") && l.Auditor != nil:
		return l.answerExec(pid, name, call.Args)
	case name == reserveSpace:
		return l.answerReservation(call.Args[1], int64(call.Args[3]))
	case name == "connect":
		return l.answerConnect(pid, call.Args)
	case strings.HasPrefix(name, "rename"):
		l.prepareRename(pid, name, call.Args)
		return 0
	case name == "link" || name == "linkat":
		if from, to := operands(name, call.Args); l.Mover.SpoilsClone(pid, from, to) {
			return unix.EXDEV
		}
		return 0
	case inAny(refused, name):
		l.record(name, allowIt)
		return unix.EPERM
	}
	for _, g := range guarded {
		if slices.Contains(g.names(), name) {
			l.record(name, allowIt)
			return g.errno
		}
	}
	return unix.ENOSYS
}

// operands returns the two paths of a rename or a link.
func operands(name string, args []uint64) (from, to peek.Operand) {
	at := name != "rename" && name != "link"
	from, args = operand(at, args)
	to, _ = operand(at, args)
	return from, to
}

func (l *Listener) prepareRename(pid int, name string, args []uint64) {
	from, to := operands(name, args)
	if l.Auditor != nil {
		l.Auditor.Touching(pid, to, audit.Write)
	}
	l.Mover.Prepare(pid, from, to)
	if name == "renameat2" && args[4]&unix.RENAME_EXCHANGE != 0 {
		l.Mover.Prepare(pid, to, from)
	}
}

func (l *Listener) answerReservation(mode uint64, length int64) unix.Errno {
	const takesNoSpace = unix.FALLOC_FL_PUNCH_HOLE | unix.FALLOC_FL_COLLAPSE_RANGE
	if mode&takesNoSpace != 0 || length <= 0 || l.Reserve(length) {
		return 0
	}
	return unix.EDQUOT
}

// record needs no cap, since there are only so many system calls.
func (l *Listener) record(target, hint string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	i := slices.IndexFunc(l.denied, func(d receipt.Denial) bool { return d.Target == target })
	if i < 0 {
		i = len(l.denied)
		l.denied = append(l.denied, receipt.Denial{Kind: "syscall", Target: target, Hint: hint})
	}
	l.denied[i].Count++
}

// Denied lists the refused calls, in the order of their first use.
func (l *Listener) Denied() []receipt.Denial {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.denied)
}

// CanListen reports whether a filter here could have a listener. The kernel
// allows one in a chain, and a sandbox around box may have it.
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

package filter

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"

	seccomp "github.com/seccomp/libseccomp-golang"
	"golang.org/x/sys/unix"

	"box/policy"
	"box/receipt"
)

// x32Bit marks the calls of x86-64's 32-bit-pointer ABI.
const x32Bit = 0x40000000

// Listener answers the calls that the filter does not allow. It is not the
// wall: without it, they all fail with ENOSYS.
type Listener struct {
	Changes policy.Syscalls
	// Reserve reports whether the command may take this much disk at once.
	Reserve func(bytes int64) bool

	mu     sync.Mutex
	denied []receipt.Denial
}

// Serve answers until the last filtered process is gone, then closes the file.
func (l *Listener) Serve(notifications *os.File) {
	defer notifications.Close()
	fd := seccomp.ScmpFd(notifications.Fd())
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
		response := &seccomp.ScmpNotifResp{ID: request.ID, Error: int32(l.answer(request.Data))}
		if response.Error == 0 {
			response.Flags = seccomp.NotifRespFlagContinue
		}
		_ = seccomp.NotifRespond(fd, response)
	}
}

// answer returns the error for a call, or 0 to let it go on.
func (l *Listener) answer(call seccomp.ScmpNotifData) unix.Errno {
	if native, _ := seccomp.GetNativeArch(); call.Arch != native {
		l.record("the "+call.Arch.String()+" ABI", "")
		return unix.ENOSYS
	}
	if call.Syscall > 0 && call.Syscall&x32Bit != 0 {
		l.record("the x32 ABI", "")
		return unix.ENOSYS
	}
	name, err := call.Syscall.GetName()
	allowIt := fmt.Sprintf("syscalls.allow = [%q]", name)
	switch {
	case err != nil:
		return unix.ENOSYS
	case slices.Contains(l.Changes.Deny, name):
		l.record(name, fmt.Sprintf("syscalls.deny without %q", name))
		return unix.EPERM
	case name == reserveSpace:
		return l.answerReservation(call.Args[1], int64(call.Args[3]))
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

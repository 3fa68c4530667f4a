// Package notify answers the system calls that the seccomp filter hands to the supervisor, and records the refused ones.
package notify

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"

	libseccomp "github.com/seccomp/libseccomp-golang"
	"golang.org/x/sys/unix"

	"box/policy"
	"box/receipt"
	"box/sandbox/internal/jail/seccomp"
	"box/sandbox/internal/monitor/audit"
	"box/sandbox/internal/monitor/dirmove"
	"box/sandbox/internal/plan"
)

// x32Bit marks the calls of x86-64's 32-bit-pointer ABI.
const x32Bit = 0x40000000

// Listener answers the calls that the filter does not allow. Isolation does not depend
// on it: without a listener, they all fail with ENOSYS.
type Listener struct {
	Changes policy.Syscalls
	// Reserve reports whether the command may take this much disk at once.
	Reserve func(bytes int64) bool
	// Mover sees the renames and links.
	Mover   *dirmove.Mover
	Gateway Gateway
	// Plan is nil if the calls are not the command's own, but a guest kernel's.
	Plan *plan.Plan
	// ForMachine is true for a virtual machine's monitor and file server, and GivesKVM unless that is emulated.
	ForMachine, GivesKVM bool
	// Auditor is nil unless some calls are seccomp.Watched.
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
	fd := libseccomp.ScmpFd(notifications.Fd())
	// This makes the calling process and the listener take turns on one CPU, which is faster (Linux 6.6).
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
		request, err := libseccomp.NotifReceive(fd)
		if err != nil {
			continue
		}
		respond := func() {
			response := &libseccomp.ScmpNotifResp{ID: request.ID, Error: int32(l.answer(int(request.Pid), request.Data))}
			if response.Error == int32(done) {
				response.Error = 0
			} else if response.Error == 0 {
				response.Flags = libseccomp.NotifRespFlagContinue
			}
			_ = libseccomp.NotifRespond(fd, response)
		}
		// An exec may wait for the user's answer, and must not block the other processes' calls.
		if call := request.Data.Syscall; call == unix.SYS_EXECVE || call == unix.SYS_EXECVEAT {
			waiting.Go(respond)
		} else if call == unix.SYS_OPENAT && l.GivesKVM {
			_ = libseccomp.NotifRespond(fd, answerOpen(fd, request))
		} else {
			respond()
		}
	}
}

// done is no errno. It answers a call that box has carried out itself.
const done unix.Errno = 1 << 16

// answer returns the error for a call, or 0 to let it go on.
func (l *Listener) answer(pid int, call libseccomp.ScmpNotifData) unix.Errno {
	if native, _ := libseccomp.GetNativeArch(); call.Arch != native {
		l.record("the "+call.Arch.String()+" ABI", "")
		return unix.ENOSYS
	}
	if call.Arch == libseccomp.ArchAMD64 && call.Syscall > 0 && call.Syscall&x32Bit != 0 {
		l.record("the x32 ABI", "")
		return unix.ENOSYS
	}
	name, err := call.Syscall.GetName()
	switch _, namesPath := seccomp.PathCalls[name]; {
	case err != nil:
		return unix.ENOSYS
	case slices.Contains(l.Changes.Deny, name):
		l.record(name, fmt.Sprintf("syscalls.deny without %q", name))
		return unix.EPERM
	case namesPath && l.Auditor != nil:
		l.notePath(pid, name, call.Args)
		return 0
	case strings.HasPrefix(name, "execve") && l.Auditor != nil:
		program, rest := operand(name == "execveat", call.Args)
		return l.Auditor.CheckExec(pid, program, rest[0])
	case name == seccomp.ReserveSpace:
		return l.answerReservation(call.Args[1], int64(call.Args[3]))
	// libseccomp asks which flags the kernel has by loading no filter. That is no attempt, so it is not listed.
	case name == "seccomp" && call.Args[2] == 0:
		return seccomp.Refusal(name)
	case name == "connect":
		return l.answerConnect(pid, call.Args)
	case name == "chown" || name == "lchown" || name == "fchownat":
		return answerChown(pid, name, call.Args)
	case strings.HasPrefix(name, "rename"):
		return l.answerRename(pid, name, call.Args)
	case name == "link" || name == "linkat":
		if from, to := operands(name, call.Args); l.Mover.BreaksClone(pid, from, to) {
			return unix.EXDEV
		}
		return 0
	}
	if errno := seccomp.Refusal(name); errno != 0 {
		l.record(name, fmt.Sprintf("syscalls.allow = [%q]", name))
		return errno
	}
	return unix.ENOSYS
}

func (l *Listener) answerReservation(mode uint64, length int64) unix.Errno {
	const takesNoSpace = unix.FALLOC_FL_PUNCH_HOLE | unix.FALLOC_FL_COLLAPSE_RANGE
	if mode&takesNoSpace != 0 || length <= 0 || l.Reserve(length) { // guard: disk, before fallocate
		return 0
	}
	return unix.EDQUOT
}

func (l *Listener) record(call, hint string) { l.recordKind("syscall", call, hint) }

func (l *Listener) recordKind(kind, target, hint string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	i := slices.IndexFunc(l.denied, func(d receipt.Denial) bool { return d.Target == target })
	if i < 0 {
		// There are only so many system calls, but links can give one socket any number of paths.
		if kind != "syscall" && len(l.denied) >= receipt.MaxListed/2 {
			return
		}
		i = len(l.denied)
		l.denied = append(l.denied, receipt.Denial{Kind: kind, Target: target, Hint: hint})
	}
	l.denied[i].Count++
}

// Denied lists the refused calls and the missed sockets, in the order of their first use.
func (l *Listener) Denied() []receipt.Denial {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.denied)
}

package notify

import (
	"errors"
	"unsafe"

	libseccomp "github.com/seccomp/libseccomp-golang"
	"golang.org/x/sys/unix"

	"box/sandbox/internal/monitor/peek"
)

const kvmPath = "/dev/kvm"

// answerOpen opens /dev/kvm for a virtual machine's monitor, and lets any other open go on. The jail has no such
// device: QEMU could not open it as root's stand-in, nor in a multi-user jail, which has lost the caller's groups.
func answerOpen(listener libseccomp.ScmpFd, request *libseccomp.ScmpNotifReq) *libseccomp.ScmpNotifResp {
	if (peek.Operand{Dir: unix.AT_FDCWD, Address: request.Data.Args[1]}).Path(int(request.Pid)) != kvmPath {
		return &libseccomp.ScmpNotifResp{ID: request.ID, Flags: libseccomp.NotifRespFlagContinue}
	}
	device, err := unix.Open(kvmPath, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if errno, failed := errors.AsType[unix.Errno](err); failed {
		return &libseccomp.ScmpNotifResp{ID: request.ID, Error: int32(errno)}
	}
	defer unix.Close(device)
	// This is struct seccomp_notif_addfd.
	added := struct {
		id                               uint64
		flags, source, number, openFlags uint32
	}{id: request.ID, source: uint32(device), openFlags: unix.O_CLOEXEC}
	number, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(listener), unix.SECCOMP_IOCTL_NOTIF_ADDFD, uintptr(unsafe.Pointer(&added)))
	if errno != 0 {
		return &libseccomp.ScmpNotifResp{ID: request.ID, Error: int32(errno)}
	}
	return &libseccomp.ScmpNotifResp{ID: request.ID, Val: uint64(number)}
}

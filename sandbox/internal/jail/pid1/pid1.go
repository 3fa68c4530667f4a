// Package pid1 is the jail's first process and the supervisor's connection to it.
//
// The process itself is C, entered before the Go runtime starts: it has to work
// between fork and exec, which Go cannot, and it saves a runtime's start-up.
package pid1

// #cgo CFLAGS: -Wall -Wextra -Wno-unused-parameter
// #include "pid1.h"
import "C"

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/jail/idmap"
	"box/sandbox/internal/wire"
)

// Conn is the supervisor's end of the control socket.
type Conn struct{ socket *os.File }

// NewConn also returns the end that must be PID 1's descriptor 3.
func NewConn() (*Conn, *os.File, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, fmt.Errorf("create PID 1's socket: %w", err)
	}
	// Non-blocking, a wait for PID 1 ties up no thread.
	if err := errors.Join(unix.SetNonblock(pair[0], true), unix.SetsockoptInt(pair[0], unix.SOL_SOCKET, unix.SO_PASSCRED, 1)); err != nil {
		return nil, nil, err
	}
	return &Conn{os.NewFile(uintptr(pair[0]), "pid1")}, os.NewFile(uintptr(pair[1]), "supervisor"), nil
}

// Close ends PID 1, and with it the jail.
func (c *Conn) Close() error { return c.socket.Close() }

// The places in an outer root: a tmpfs of the jail's own, and in that the command's root.
const (
	PrivateDir = C.BOX_PRIVATE_DIR
	InnerRoot  = C.BOX_INNER_ROOT
	// GuestRoot is a copy of the outer root, for a guest's PID 1 to start in.
	GuestRoot = PrivateDir + "/guest"
	// GuestSocket is where a guest's relay connects to its supervisor.
	GuestSocket = C.BOX_GUEST_SOCKET
)

// MostDescriptors bounds a Launch's Descriptors.
const MostDescriptors = C.BOX_MOST_FURTHER

// Launch describes the command to start.
type Launch struct {
	Args, Env []string
	Dir       string
	Umask     int
	// StartsKernel leaves the program its capabilities, and has PID 1 report each TerminalSignal.
	StartsKernel bool
	// IsRuntime runs no program: the command goes on as box, and IsRuntime is true there.
	IsRuntime bool
	// FileServer, unless it is nil, is a second program, which starts beside a virtual machine's monitor.
	FileServer []string
	// IDs maps the command's user namespace into the jail's, where PID 1 is root.
	IDs idmap.Map
	// User is nil unless IDs has a multi-user image's.
	User *User
	// Filter is a compiled seccomp program.
	Filter []byte
	// MaxTasks is RLIMIT_NPROC, or 0 to leave it.
	MaxTasks int64
	Stdio    [3]*os.File
	// The command gets each of Descriptors at its number in Numbers.
	Descriptors []*os.File
	Numbers     []int
	// Cgroups are open files in which writing 0 moves the writer.
	Cgroups []*os.File
}

// User is who a command is in a multi-user image.
type User struct {
	idmap.IDs
	Groups []int
	// Capabilities are those of the image's root. There must be some.
	Capabilities []int
}

// Launch starts the command. Receive reports how that went.
func (c *Conn) Launch(l Launch) error {
	if len(l.Numbers) != len(l.Descriptors) || len(l.Numbers) > MostDescriptors {
		return fmt.Errorf("the command has more than %d further descriptors, or one without a number", MostDescriptors)
	}
	var flags C.int32_t
	if l.StartsKernel {
		flags = C.BOX_STARTS_KERNEL
	} else if l.IsRuntime {
		flags = C.BOX_IS_RUNTIME
	}
	if l.FileServer != nil {
		flags, l.Args = flags|C.BOX_SERVES_FILES, slices.Concat(l.FileServer, []string{C.BOX_THEN}, l.Args)
	}
	return c.sendFiles(C.BOX_LAUNCH, flags, l.encode(), slices.Concat(l.Stdio[:], l.Descriptors, l.Cgroups))
}

// sendFiles sends a spec, unless it is nil, and then the files.
func (c *Conn) sendFiles(kind, flags C.int32_t, content []byte, files []*os.File) error {
	if content != nil {
		fd, err := unix.MemfdCreate("box-spec", unix.MFD_CLOEXEC)
		if err != nil {
			return fmt.Errorf("create a spec for PID 1: %w", err)
		}
		spec := os.NewFile(uintptr(fd), "spec")
		defer spec.Close()
		if _, err := spec.Write(content); err != nil {
			return err
		}
		files = append([]*os.File{spec}, files...)
	}
	if len(files) > C.BOX_FD_MAX {
		return fmt.Errorf("the jail has more than %d writable places", C.BOX_FD_MAX-C.BOX_FD_TREES)
	}
	return c.send(C.struct_box_message{kind: kind, value: flags}, files)
}

func (l Launch) encode() []byte {
	header := C.struct_box_spec{
		argc: C.uint32_t(len(l.Args)), envc: C.uint32_t(len(l.Env)),
		filter_bytes: C.uint32_t(len(l.Filter)), max_tasks: C.uint32_t(l.MaxTasks),
		timer_slack: C.box_callers_timer_slack, umask: C.uint32_t(l.Umask), further_count: C.uint32_t(len(l.Numbers)),
	}
	for i, number := range l.Numbers {
		header.further[i] = C.int32_t(number)
	}
	if u := l.User; u != nil {
		header.uid, header.gid, header.group_count = C.uint32_t(u.UID), C.uint32_t(u.GID), C.uint32_t(min(len(u.Groups), len(header.groups)))
		for i := range header.group_count {
			header.groups[i] = C.uint32_t(u.Groups[i])
		}
		for _, capability := range u.Capabilities {
			header.capabilities |= 1 << capability
		}
	}
	var spec bytes.Buffer
	_ = binary.Write(&spec, binary.NativeEndian, header) // a buffer cannot fail
	spec.Write(l.Filter)
	for _, text := range slices.Concat([]string{l.IDs.UIDs.String(), l.IDs.GIDs.String(), l.Dir}, l.Args, l.Env) {
		spec.WriteString(text)
		spec.WriteByte(0)
	}
	return spec.Bytes()
}

// SignalGroup signals the command's process group, as a terminal would.
func (c *Conn) SignalGroup(signal syscall.Signal) error {
	return c.order(C.BOX_SIGNAL_GROUP, signal)
}

// SignalAll signals every process in the jail but PID 1.
func (c *Conn) SignalAll(signal syscall.Signal) error {
	return c.order(C.BOX_SIGNAL_ALL, signal)
}

// SignalForeground signals the foreground group of a guest's terminal.
func (c *Conn) SignalForeground(signal syscall.Signal) error {
	return c.order(C.BOX_SIGNAL_FOREGROUND, signal)
}

// Finish has PID 1 kill what is left, report Finished and exit.
func (c *Conn) Finish() error {
	return c.order(C.BOX_FINISH, 0)
}

func (c *Conn) order(kind C.int32_t, signal syscall.Signal) error {
	return c.send(C.struct_box_message{kind: kind, value: C.int32_t(signal)}, nil)
}

func (c *Conn) send(message C.struct_box_message, files []*os.File) (err error) {
	if files == nil {
		// A signal never waits: a PID 1 that has stalled must not stall the supervisor's clock.
		err = wire.TrySend(c.socket, bytesOf(&message))
	} else {
		err = wire.Send(c.socket, bytesOf(&message), files...)
	}
	if err != nil {
		return fmt.Errorf("write to the jail's PID 1: %w", err)
	}
	return nil
}

func bytesOf(message *C.struct_box_message) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(message)), unsafe.Sizeof(*message))
}

// The events that Receive returns.
type (
	// Ready says that a new PID 1 or reaper awaits its launch.
	Ready struct {
		Pid, HostPid int
		// Handle is the pidfd of a jail's PID 1.
		Handle *os.File
	}
	// Filtered says that the command is about to start. Listener is nil if the
	// kernel had none to give.
	Filtered struct {
		Pid      int
		Listener *os.File
	}
	// Failed says that a step of the launch failed.
	Failed struct {
		Step  string
		Errno syscall.Errno
	}
	// TerminalSignal is a signal from a guest kernel's console, which the guest cannot get by itself.
	TerminalSignal struct{ Signal syscall.Signal }
	// Stopped says that the command was suspended.
	Stopped struct{ Signal syscall.Signal }
	// Exited says that the command's first process has ended.
	Exited struct {
		Status syscall.WaitStatus
		// SoFar is what the processes that have ended used.
		SoFar Finished
		// IsLast is true if it left no process behind.
		IsLast bool
	}
	// Finished says that every process has ended, and what they used.
	Finished struct {
		CPU            time.Duration
		LargestProcess int64
		// InputOffset is how far a file on stdin was read, or -1.
		InputOffset int64
		// These are zero except in a virtual machine, whose kernel counts them.
		MemoryKills, RefusedForks, PeakTasks int64
	}
)

// AtExec reports whether the jail was whole and only the program could not be run.
func (f Failed) AtExec() bool { return f.Step == C.BOX_STEP_EXEC }

// AtChdir reports whether the command's folder could not be entered.
func (f Failed) AtChdir() bool { return f.Step == C.BOX_STEP_CHDIR }

func (f Failed) Error() string { return f.Step + ": " + f.Errno.Error() }
func (f Failed) Unwrap() error { return f.Errno }

// Receive waits for the next event, or returns io.EOF when PID 1 is gone.
func (c *Conn) Receive() (any, error) {
	var message C.struct_box_message
	n, attached, _ := wire.Receive(c.socket, bytesOf(&message)) // after an error, n is 0
	file := attached.One()
	if n != len(bytesOf(&message)) {
		return nil, io.EOF
	}
	used := Finished{CPU: time.Duration(message.cpu_us) * time.Microsecond, LargestProcess: int64(message.max_rss_kb) << 10, InputOffset: int64(message.input_offset)}
	used.MemoryKills, used.RefusedForks, used.PeakTasks = int64(message.counts.memory_kills), int64(message.counts.refused_forks), int64(message.counts.peak_tasks)
	switch message.kind {
	case C.BOX_READY:
		return Ready{Pid: int(message.value), HostPid: attached.Sender, Handle: file}, nil
	case C.BOX_FILTERED:
		return Filtered{Pid: int(message.value), Listener: file}, nil
	case C.BOX_FAILED:
		message.text[len(message.text)-1] = 0
		return Failed{Step: C.GoString(&message.text[0]), Errno: syscall.Errno(message.value)}, nil
	case C.BOX_STOPPED:
		return Stopped{Signal: syscall.WaitStatus(message.value).StopSignal()}, nil
	case C.BOX_EXITED:
		return Exited{Status: syscall.WaitStatus(message.value), SoFar: used, IsLast: message.is_last != 0}, nil
	case C.BOX_FINISHED:
		return used, nil
	case C.BOX_TERMINAL_SIGNAL:
		return TerminalSignal{syscall.Signal(message.value)}, nil
	}
	return nil, fmt.Errorf("unknown message %d from the jail's PID 1", message.kind)
}

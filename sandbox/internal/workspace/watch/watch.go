// Package watch learns from inotify which paths of a tree have changed.
package watch

import (
	"bytes"
	"encoding/binary"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// An allowance is what the kernel lets one user have. An editor and a dev server need their part of it too.
type allowance struct{ instances, watches int }

var usersAllowance = sync.OnceValue(func() allowance {
	read := func(name string) int {
		text, _ := os.ReadFile("/proc/sys/fs/inotify/" + name)
		number, _ := strconv.Atoi(strings.TrimSpace(string(text)))
		return number
	}
	return allowance{read("max_user_instances"), read("max_user_watches")}
})

// rank is 0 unless this process serves a named box.
var rank int

// Prepare reads /proc. jails is how many the user has, if this process is for a named box, and else 0. Named boxes
// last, and can be hundreds, so the later ones take fewer watches, and none takes an instance beyond half of the user's.
func Prepare(jails int) {
	rank = jails
	usersAllowance()
}

// Share is how many watches one overlay may take. Past the fourth box it falls with the square, so that the sum is bounded.
func Share() int {
	const fullShares, least = 4, 64
	full, late := min(max(usersAllowance().watches/16, 512), 32<<10), max(rank, fullShares)
	return max(full*fullShares*fullShares/(late*late), least)
}

// Watcher is one inotify instance. Only Wait may run beside its other methods.
type Watcher struct {
	fd       int
	file     *os.File
	handlers map[int]func(mask uint32, name string)
	buffer   []byte
}

// New returns nil if there is no instance to spare. A nil Watcher takes no watches.
func New() *Watcher {
	if rank > usersAllowance().instances/2 { // guard: boxes leave half of the user's inotify instances
		return nil
	}
	fd, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	if err != nil {
		return nil
	}
	return &Watcher{fd: fd, file: os.NewFile(uintptr(fd), "inotify"), handlers: map[int]func(uint32, string){}, buffer: make([]byte, 64<<10)}
}

// Add watches an open file or folder, and returns the watch's id, or 0.
func (w *Watcher) Add(fd int, mask uint32, handle func(mask uint32, name string)) int {
	if w == nil {
		return 0
	}
	id, err := unix.InotifyAddWatch(w.fd, "/proc/self/fd/"+strconv.Itoa(fd), mask|unix.IN_EXCL_UNLINK)
	if err != nil {
		return 0
	}
	w.handlers[id] = handle
	return id
}

// Remove ends a watch, if there is one.
func (w *Watcher) Remove(id int) {
	if id != 0 && w.handlers[id] != nil {
		delete(w.handlers, id)
		_, _ = unix.InotifyRmWatch(w.fd, uint32(id)) // its file may be gone
	}
}

// Drain hands the events that have come to their handlers, and reports whether some were lost.
func (w *Watcher) Drain() (overflowed bool) {
	// A writer that never pauses must not keep the caller here. So many reads empty a full queue.
	const mostReads = 100
	for i := 0; w != nil && i < mostReads; i++ {
		n, _ := unix.Read(w.fd, w.buffer)
		if n <= 0 {
			break
		}
		for events := w.buffer[:n]; len(events) > 0; {
			id, mask := int(int32(binary.NativeEndian.Uint32(events))), binary.NativeEndian.Uint32(events[4:])
			end := unix.SizeofInotifyEvent + binary.NativeEndian.Uint32(events[12:])
			if handle := w.handlers[id]; mask&unix.IN_IGNORED != 0 {
				delete(w.handlers, id)
			} else if handle != nil {
				handle(mask, string(bytes.TrimRight(events[unix.SizeofInotifyEvent:end], "\x00")))
			}
			overflowed, events = overflowed || mask&unix.IN_Q_OVERFLOW != 0, events[end:]
		}
	}
	return overflowed
}

// SetAlarm makes Wait return at a time, even if it has already begun. The zero time means never.
func (w *Watcher) SetAlarm(at time.Time) {
	if w != nil {
		_ = w.file.SetReadDeadline(at)
	}
}

// Wait returns when there is an event, or at the alarm.
func (w *Watcher) Wait() {
	if raw, err := w.file.SyscallConn(); err == nil {
		_ = raw.Read(func(fd uintptr) bool {
			queued, _ := unix.IoctlGetInt(int(fd), unix.TIOCINQ)
			return queued > 0
		})
	}
}

// Close does not wait for the kernel, which takes about 15 ms to free an instance. It sends the descriptor into
// a socket that only refers to itself, so the last close is left to the kernel's garbage collector.
func (w *Watcher) Close() {
	if w == nil {
		return
	}
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err == nil {
		defer unix.Close(pair[0])
		defer unix.Close(pair[1])
		_ = unix.Sendmsg(pair[0], []byte{0}, unix.UnixRights(w.fd, pair[1]), nil, 0) // if it fails, Close only takes longer
	}
	_ = w.file.Close()
}

package supervisor

import (
	"errors"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/state/boxes"
	"box/sandbox/internal/wire"
)

// idlePause spaces the checks of whether a supervisor's folder is gone, where the kernel does not tell.
const idlePause = time.Second

// expiryPause spaces the checks of a time to live, since timers stand still while the machine is suspended.
const expiryPause = time.Minute

// admission takes callers at a supervisor's socket, and counts their commands. The socket
// is in the state folder, which only its owner can enter and no jail can see.
type admission struct {
	listener *net.UnixListener
	socket   os.FileInfo

	mu sync.Mutex
	// expires is the end of a named box's time to live, or zero. Only awaitEnd changes it.
	expires time.Time
	// commands counts those that are running, and lastUsed is when one last ended.
	commands int
	lastUsed time.Time
	closing  bool
}

func (sup *supervisor) listen() error {
	a := &sup.admission
	if a.lastUsed = time.Now(); sup.isNamed() {
		stored, err := boxes.Load(sup.Store, filepath.Base(sup.Home))
		if err != nil {
			return err
		}
		a.expires = stored.Expires
	}
	return atSocket(sup.Home, func(path string) (err error) {
		_ = os.Remove(path) // a killed supervisor leaves its socket behind
		if a.listener, err = net.ListenUnix("unix", &net.UnixAddr{Name: path}); err != nil {
			return err
		}
		// By the time this one closes, the name may be the next supervisor's.
		a.listener.SetUnlinkOnClose(false)
		if err := os.Chmod(path, 0o600); err != nil { // guard: the supervisor's socket is its owner's
			return err
		}
		a.socket, err = os.Stat(path)
		return err
	})
}

func (a *admission) accept(serve func(*session)) {
	for {
		conn, err := a.listener.AcceptUnix()
		if err != nil {
			if a.isClosing() {
				return
			}
			time.Sleep(lingerPause)
			continue
		}
		caller := newSession(&wire.Link{Socket: conn})
		caller.takeOrders()
		go serve(caller)
	}
}

func (a *admission) isClosing() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.closing
}

func (a *admission) hasExpired() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return boxes.HasPassed(a.expires)
}

// admit counts a command in, unless the supervisor is about to end.
func (a *admission) admit() (leave func(), ok bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.closing {
		return nil, false
	}
	a.commands++
	return func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.commands, a.lastUsed = a.commands-1, time.Now()
	}, true
}

func (a *admission) running() int {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.commands
}

// closeIf admits no more commands if a test holds, and reports whether it did.
func (a *admission) closeIf(test func() bool) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.closing = a.closing || test()
	return a.closing
}

// awaitEnd returns when the supervisor should end, and admits no more commands.
func (sup *supervisor) awaitEnd(first *session) {
	defer sup.closeIf(func() bool { return true })
	owner := first.orders
	if sup.Idle > 0 {
		first.close()
		owner = nil
	}
	// A supervisor that ends with its owner needs neither.
	var changes <-chan os.Signal
	var check <-chan time.Time
	if sup.Idle > 0 {
		var unwatch func()
		changes, unwatch = watchNames(sup.Home)
		defer unwatch()
		check = sup.wakeAfter(min(idlePause, sup.Idle))
	}
	for {
		select {
		case <-owner:
			return
		case <-sup.halted:
			return
		case <-sup.terminated:
			return
		case <-changes:
		case <-check:
		}
		// Its record may have moved that.
		if stored, err := boxes.Load(sup.Store, filepath.Base(sup.Home)); sup.isNamed() && (err == nil || errors.Is(err, boxes.ErrExpired)) {
			sup.mu.Lock()
			sup.expires = stored.Expires
			sup.mu.Unlock()
		}
		if sup.hasExpired() { // guard: a running box expires
			sup.closeIf(func() bool { return true })
			sup.halt()
			return
		}
		socket, err := os.Stat(sup.Home + "/socket")
		isGone := os.IsNotExist(err) || err == nil && !os.SameFile(socket, sup.socket)
		left := sup.Idle
		if sup.closeIf(func() bool {
			if sup.commands == 0 {
				left -= time.Since(sup.lastUsed)
			}
			return sup.commands == 0 && (isGone || left < 0)
		}) {
			return
		}
		if isGone || changes == nil {
			left = min(left, idlePause)
		}
		check = sup.wakeAfter(left)
	}
}

// wakeAfter is time.After, but comes no later than the box's expiry.
func (sup *supervisor) wakeAfter(most time.Duration) <-chan time.Time {
	if !sup.expires.IsZero() {
		most = min(most, time.Until(sup.expires), expiryPause)
	}
	return time.After(most)
}

// watchNames signals when a name in a folder is removed or replaced. The channel is nil if the kernel cannot do that.
// It uses dnotify, since inotify instances come out of the user's small allowance.
func watchNames(folder string) (changes chan os.Signal, stop func()) {
	const dnCreate, dnDelete, dnRename, dnMultishot = 0x4, 0x8, 0x10, 0x80000000
	dir, err := os.Open(folder)
	if err != nil {
		return nil, func() {}
	}
	changes = make(chan os.Signal, 1)
	signal.Notify(changes, unix.SIGIO)
	// By itself, the kernel would address the signal to this thread's id as a process, which only the first thread's is.
	_, unowned := unix.FcntlInt(dir.Fd(), unix.F_SETOWN, os.Getpid())
	if _, err := unix.FcntlInt(dir.Fd(), unix.F_NOTIFY, dnCreate|dnDelete|dnRename|dnMultishot); err != nil || unowned != nil {
		changes = nil
	}
	return changes, func() { _ = dir.Close() }
}

// drain gives the running commands a moment to report.
func (a *admission) drain() {
	for deadline := time.Now().Add(Grace + killTimeout); a.running() > 0 && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
	}
}

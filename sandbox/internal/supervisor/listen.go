package supervisor

import (
	"encoding/gob"
	"net"
	"os"
	"sync"
	"time"

	"box/sandbox/internal/wire"
)

// idlePause spaces the checks of whether a supervisor is idle, or its folder gone.
const idlePause = time.Second

// admission takes callers at a supervisor's socket, and counts their commands. The socket
// is in the state folder, which only its owner can enter and no jail can see.
type admission struct {
	listener *net.UnixListener
	socket   os.FileInfo

	mu sync.Mutex
	// commands counts those that are running, and lastUsed is when one last ended.
	commands int
	lastUsed time.Time
	closing  bool
}

func (sup *supervisor) listen() error {
	a := &sup.admission
	a.lastUsed = time.Now()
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
		caller := &wire.Link{Socket: conn}
		go serve(newSession(caller, gob.NewDecoder(caller)))
	}
}

func (a *admission) isClosing() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.closing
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
	for ticks := time.Tick(min(idlePause, sup.Idle)); ; {
		select {
		case <-owner:
			return
		case <-sup.halted:
			return
		case <-sup.terminated:
			return
		case <-ticks:
		}
		socket, err := os.Stat(sup.Home + "/socket")
		isGone := os.IsNotExist(err) || err == nil && !os.SameFile(socket, sup.socket)
		if sup.closeIf(func() bool { return sup.commands == 0 && (isGone || time.Since(sup.lastUsed) > sup.Idle) }) {
			return
		}
	}
}

// drain gives the running commands a moment to report.
func (a *admission) drain() {
	for deadline := time.Now().Add(Grace + killTimeout); a.running() > 0 && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
	}
}

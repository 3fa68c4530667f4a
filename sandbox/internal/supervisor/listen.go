package supervisor

import (
	"encoding/gob"
	"net"
	"os"
	"sync"
	"time"
)

// homePause spaces the looks at whether a supervisor is idle, or its folder gone.
const homePause = time.Second

// reception takes callers at a supervisor's socket. That is in the state folder,
// which only its owner can enter and no jail can see.
type reception struct {
	listener *net.UnixListener
	socket   os.FileInfo

	mu sync.Mutex
	// commands counts those that are running, and lastUsed is when one last ended.
	commands int
	lastUsed time.Time
	closing  bool
}

func (sup *supervisor) listen() (r *reception, err error) {
	r = &reception{lastUsed: time.Now()}
	err = atSocket(sup.Home, func(path string) (err error) {
		_ = os.Remove(path) // that of a supervisor that is gone
		if r.listener, err = net.ListenUnix("unix", &net.UnixAddr{Name: path}); err != nil {
			return err
		}
		// By the time this one closes, the name may be the next supervisor's.
		r.listener.SetUnlinkOnClose(false)
		if err := os.Chmod(path, 0o600); err != nil { // guard: the supervisor's socket is its owner's
			return err
		}
		r.socket, err = os.Stat(path)
		return err
	})
	return r, err
}

func (r *reception) accept(serve func(*session)) {
	for {
		conn, err := r.listener.AcceptUnix()
		if err != nil {
			if r.isClosing() {
				return
			}
			time.Sleep(lingerPause)
			continue
		}
		line := &link{socket: conn}
		go serve(newSession(line, gob.NewDecoder(line)))
	}
}

func (r *reception) isClosing() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.closing
}

// admit counts a command in, unless the supervisor is about to end.
func (r *reception) admit() (leave func(), ok bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closing {
		return nil, false
	}
	r.commands++
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.commands, r.lastUsed = r.commands-1, time.Now()
	}, true
}

func (r *reception) running() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.commands
}

// closeIf admits no more commands if a test holds, and reports whether it did.
func (r *reception) closeIf(test func() bool) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.closing = r.closing || test()
	return r.closing
}

// await returns when the supervisor should end.
func (r *reception) await(sup *supervisor, stopped <-chan struct{}) {
	defer r.closeIf(func() bool { return true })
	for ticks := time.Tick(min(homePause, sup.Idle)); ; {
		select {
		case <-stopped:
			return
		case <-sup.terminated:
			return
		case <-ticks:
		}
		socket, err := os.Stat(sup.Home + "/socket")
		isGone := os.IsNotExist(err) || err == nil && !os.SameFile(socket, r.socket)
		if r.closeIf(func() bool { return r.commands == 0 && (isGone || time.Since(r.lastUsed) > sup.Idle) }) {
			return
		}
	}
}

// drain gives the running commands a moment to report.
func (r *reception) drain() {
	for deadline := time.Now().Add(Grace + endPatience); r.running() > 0 && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
	}
}

package resident

import (
	"fmt"
	"net"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// dispatcher has as many runners as there are clients at once, and keeps a few of them when they fall idle.
type dispatcher struct {
	options
	own context

	mu   sync.Mutex
	idle []*runner
	busy int
	// expiry ends the dispatcher, unless a runner is busy then.
	expiry *time.Timer
}

// runner is the dispatcher's handle on one. Closing the socket ends it, once it has no client.
type runner struct {
	socket *net.UnixConn
	gone   chan struct{}
}

func dispatch(o options) {
	unix.CloseOnExec(socketFD)
	unix.CloseOnExec(lockFD)
	// What the caller of `box warm` left open, such as a pipe, must not last as long as this process.
	closeInherited()
	listener, err := net.FileListener(os.NewFile(socketFD, "socket"))
	if err != nil {
		return
	}
	d := &dispatcher{options: o}
	if d.own, err = ownContext(); err != nil {
		return
	}
	stop := func() { _ = listener.Close() }
	d.expiry = time.AfterFunc(o.idle, func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		if d.busy == 0 {
			stop()
		}
	})
	go stopWithSocket(stop)
	if first, err := d.startRunner(); err == nil {
		d.keep(first)
	}
	for {
		client, err := listener.(*net.UnixListener).AcceptUnix()
		if err != nil {
			break
		}
		if !d.handOver(client) && isReplaced() {
			stop()
		}
		_ = client.Close()
	}
	d.close()
}

func closeInherited() {
	entries, _ := os.ReadDir("/proc/self/fd")
	for _, entry := range entries {
		var fd int
		_, _ = fmt.Sscan(entry.Name(), &fd)
		// Go opens all its own with close-on-exec.
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); fd > lockFD && err == nil && flags&unix.FD_CLOEXEC == 0 { // guard: a dispatcher holds no pipe open
			_ = unix.Close(fd)
		}
	}
}

// stopWithSocket calls stop when the socket has been removed, or at a signal.
func stopWithSocket(stop func()) {
	const dnDelete, dnMultishot = 0x8, 0x80000000
	signals := make(chan os.Signal, 4)
	signal.Notify(signals, unix.SIGIO, unix.SIGTERM, unix.SIGINT, unix.SIGHUP)
	// Without dnotify, it exits when it is idle. Without an owner, only the first thread could ask for the signal.
	_, _ = unix.FcntlInt(lockFD, unix.F_SETOWN, os.Getpid())
	_, _ = unix.FcntlInt(lockFD, unix.F_NOTIFY, dnDelete|dnMultishot)
	for unix.Faccessat(lockFD, socketName, unix.F_OK, 0) == nil {
		if <-signals != unix.SIGIO {
			break
		}
	}
	stop()
}

// isReplaced reports whether box was upgraded or removed. No client can be the same program then.
func isReplaced() bool {
	path, _ := os.Readlink("/proc/self/exe")
	return strings.HasSuffix(path, " (deleted)")
}

// handOver reports whether a runner has the client now. If not, the client goes on as a normal box.
func (d *dispatcher) handOver(client *net.UnixConn) (isTaken bool) {
	raw, _ := client.SyscallConn() // it fails only for nil
	_ = raw.Control(func(fd uintptr) {
		peer, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
		if err != nil || !d.own.admits(int(peer.Pid)) { // guard: a caller in another context goes cold
			return
		}
		if r, err := d.take(); err == nil {
			// If the runner has died, so does the connection.
			_, _, _ = r.socket.WriteMsgUnix([]byte{0}, unix.UnixRights(int(fd)), nil)
			isTaken = true
		}
	})
	return isTaken
}

// take returns the runner that was last used, or a new one. It is busy until it says otherwise, or ends.
func (d *dispatcher) take() (r *runner, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if last := len(d.idle) - 1; last >= 0 {
		r, d.idle = d.idle[last], d.idle[:last]
	} else if r, err = d.startRunner(); err != nil {
		return nil, err
	}
	d.busy++
	return r, nil
}

func (d *dispatcher) keep(r *runner) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.idle = append(d.idle, r); len(d.idle) > runtime.NumCPU()+1 {
		_ = d.idle[0].socket.Close()
	}
}

// release takes a runner off the idle list, or else off the count of busy ones.
func (d *dispatcher) release(r *runner) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if at := slices.Index(d.idle, r); at >= 0 {
		d.idle = slices.Delete(d.idle, at, at+1)
	} else if d.busy--; d.busy == 0 {
		d.expiry.Reset(d.options.idle)
	}
}

func (d *dispatcher) startRunner() (*runner, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	theirs := os.NewFile(uintptr(pair[1]), "dispatcher")
	defer theirs.Close()
	r := &runner{gone: make(chan struct{})}
	if r.socket, err = adopt(pair[0]); err != nil {
		return nil, err
	}
	pid, err := d.start(runnerName, theirs)
	if err != nil {
		_ = r.socket.Close()
		return nil, err
	}
	go func() {
		defer close(r.gone)
		// It sends a byte after each client.
		for n, _ := r.socket.Read([]byte{0}); n > 0; n, _ = r.socket.Read([]byte{0}) {
			d.release(r)
			d.keep(r)
		}
		d.release(r)
		_ = r.socket.Close()
		child, _ := os.FindProcess(pid) // it never fails on Linux
		_, _ = child.Wait()
	}()
	return r, nil
}

// close waits for the idle runners. A busy one ends after its client.
func (d *dispatcher) close() {
	empty(fmt.Sprint("/proc/self/fd/", lockFD))
	d.mu.Lock()
	idle := slices.Clone(d.idle)
	d.mu.Unlock()
	patience := time.After(stopTimeout / 2)
	for _, r := range idle {
		_ = r.socket.Close()
		select {
		case <-r.gone:
		case <-patience:
			return
		}
	}
}

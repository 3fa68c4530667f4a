// Package helper starts and confines the processes that read what a command made: the gateway,
// the workspace worker and WebAssembly's compiler. Each is box's own binary, and holds only what its job needs.
package helper

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/jail/pid1"
	"box/sandbox/internal/wire"
)

// Kind is a helper's name, as ps shows it.
type Kind string

// The values of Kind.
const (
	Gateway  Kind = "box-gateway"
	Worker   Kind = "box-worker"
	Compiler Kind = "box-compiler"
)

// Is reports whether this process was started as such a helper.
func (k Kind) Is() bool { return pid1.IsStage() && len(os.Args) == 1 && os.Args[0] == string(k) }

// Process is a supervisor's handle on a helper.
type Process struct {
	*wire.Peer
	kind    Kind
	stopped atomic.Bool
	// roots takes a folder to chroot the helper into, and rooted gives the result.
	roots  chan string
	rooted chan error
	// ended closes once the helper has been reaped.
	ended chan struct{}
}

// Start starts a helper, which ends with this process. If it ends sooner, and not through
// Stop, failed is called. serve registers the handlers, and limit bounds each message from the helper.
func (k Kind) Start(limit int64, serve func(*wire.Peer), failed func(error)) (*Process, error) {
	ours, theirs, err := wire.Pair()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	p := &Process{Peer: wire.NewPeer(ours), kind: k, roots: make(chan string), rooted: make(chan error), ended: make(chan struct{})}
	serve(p.Peer)
	go OnOwnThread(func() error { return p.parent(theirs, failed) }) //nolint:errcheck // p.rooted has it
	if err := <-p.rooted; err != nil {
		return nil, errors.Join(fmt.Errorf("start %s: %w", k, err), ours.Close())
	}
	go p.ServeUntrusted(limit)
	return p, nil
}

// OnOwnThread runs work on a thread that then ends, and takes its namespaces and its root folder with it.
func OnOwnThread(work func() error) error {
	done := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		// The first thread cannot end, and /proc/self follows it.
		if unix.Gettid() == os.Getpid() {
			defer runtime.UnlockOSThread()
			done <- OnOwnThread(work)
		} else {
			done <- work()
		}
	}()
	return <-done
}

// parent runs on the thread that the helper is forked from. The two share one
// root folder, so that thread can chroot a helper that has no capability.
func (p *Process) parent(socket *os.File, failed func(error)) error {
	defer close(p.ended)
	pid, log, err := p.fork(socket)
	defer log.Close()
	if p.rooted <- err; err != nil {
		return err
	}
	defer p.HangUp()
	for waiting := true; waiting; {
		select {
		case root := <-p.roots:
			p.rooted <- errors.Join(unix.Chroot(root), unix.Chdir("/")) // guard: the gateway has no files
		case <-p.Done:
			waiting = false
		}
	}
	_ = unix.Kill(pid, unix.SIGKILL) // it is not reaped yet, so the pid is still its own
	if !p.stopped.Load() {
		said, _ := io.ReadAll(io.NewSectionReader(log, 0, 200))
		said, _, _ = bytes.Cut(said, []byte("\n"))
		failed(fmt.Errorf("%s was killed or failed (%q)", p.kind, said))
	}
	Reap(pid)
	return nil
}

// fork returns the helper's pid, and the file that takes its crash report in place of the user's terminal.
func (p *Process) fork(socket *os.File) (pid int, log *os.File, err error) {
	fd, err := unix.MemfdCreate("log", unix.MFD_CLOEXEC)
	if err != nil {
		return 0, nil, err
	}
	log = os.NewFile(uintptr(fd), "log")
	if err := unix.Unshare(unix.CLONE_FS); err != nil {
		return 0, log, err
	}
	wanted := p.kind.capabilities()
	for c := uintptr(0); c < 64; c++ {
		if !slices.Contains(wanted, c) {
			_ = unix.Prctl(unix.PR_CAPBSET_DROP, c, 0, 0, 0) // Confine drops what this leaves
		}
	}
	pid, err = syscall.ForkExec("/proc/self/exe", []string{string(p.kind)}, &syscall.ProcAttr{
		Env: pid1.HelperEnv, Files: []uintptr{log.Fd(), log.Fd(), log.Fd(), socket.Fd()},
		Sys: &syscall.SysProcAttr{Cloneflags: unix.CLONE_FS, AmbientCaps: wanted, Pdeathsig: unix.SIGKILL, Setsid: true},
	})
	return pid, log, err
}

// Chroot gives a helper that has finished starting another root folder.
func (p *Process) Chroot(folder string) error {
	select {
	case p.roots <- folder:
		return <-p.rooted
	case <-p.ended:
		return wire.ErrGone
	}
}

// Stop ends the helper, if there is one. If that had failed already, Stop returns after the call that says so.
func (p *Process) Stop() {
	if p == nil {
		return
	}
	select {
	case <-p.Done:
	default:
		p.stopped.Store(true)
		p.HangUp()
	}
	<-p.ended
}

// StartCall sends a call with those of the files that are not nil, and returns what waits for the answer. If the
// helper has failed, that returns only after the failure was reported. With a nil helper, the answer is zero.
func StartCall[Q, A any](p *Process, method wire.Method[Q, A], request Q, files ...*os.File) func() (A, error) {
	if p == nil {
		return func() (none A, _ error) { return none, nil }
	}
	wait := method.Start(p.Peer, request, slices.DeleteFunc(files, func(f *os.File) bool { return f == nil })...)
	return func() (A, error) {
		answer, err := wait()
		if err != nil {
			p.Stop()
		}
		return answer, err
	}
}

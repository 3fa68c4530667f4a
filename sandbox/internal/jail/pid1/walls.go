package pid1

// #include "pid1.h"
import "C"

import (
	"errors"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/wire"
)

// PtsOptions are those of a jail's /dev/pts.
const PtsOptions = C.BOX_PTS_OPTIONS

// Walls is what turns a template into a jail.
type Walls struct {
	// SetToOne lists sysctl files.
	SetToOne, Masked, ReadOnly []string
	OwnKeyring                 bool
	// EntersImage has PID 1 leave the outer root for InnerRoot.
	EntersImage bool
	// ManyUsers gives a clone all the ids of a multi-user template.
	ManyUsers bool
}

// steps is a list of box_step.
type steps []byte

// add appends a step for each path. A step that needs no path takes its error message instead.
func (s *steps) add(step byte, paths ...string) {
	for _, path := range paths {
		*s = append(append(append(*s, step), path...), 0)
	}
}

func (s *steps) addWalls(w Walls) {
	if w.OwnKeyring {
		s.add(C.BOX_KEYRING, "make the jail's keyring")
	}
	s.add(C.BOX_SET_ONE, w.SetToOne...)
	s.add(C.BOX_READ_ONLY, w.ReadOnly...)
	s.add(C.BOX_MASK, w.Masked...)
}

func (s *steps) addPivot(w Walls) {
	if w.EntersImage {
		s.add(C.BOX_ENTER_IMAGE, "enter the image")
	}
}

// Init is a PID 1 on the host's kernel: a template's, or a jail's.
type Init struct {
	*Conn
	// Pid is its pid on the host.
	Pid int
	// Handle is its pidfd.
	Handle  *os.File
	stopped sync.Once
}

// BecomeJail makes the template itself the jail, which saves a clone where only one is needed.
func (i *Init) BecomeJail(w Walls) error {
	var all steps
	all.addWalls(w)
	if all.addPivot(w); len(all) == 0 {
		return nil
	}
	return i.take(all, nil)
}

func (i *Init) take(all steps, trees []*os.File) error {
	if err := i.sendFiles(C.BOX_MAKE_JAIL, 0, all, trees); err != nil {
		return err
	}
	ready, err := i.awaitReady()
	_ = ready.Handle.Close() // Handle is the same
	return err
}

// Clone starts a PID 1 in new namespaces with their walls, and leaves the template as it is. It is no jail until FinishClone.
func (i *Init) Clone(w Walls) (*Init, error) {
	var all steps
	all.add(C.BOX_LOOPBACK, "start the job's loopback") // guard: a job's network namespace
	all.add(C.BOX_PROC, "/proc")
	all.add(C.BOX_PTS, "/dev/pts")
	all.addWalls(w)
	flags := C.int32_t(C.BOX_CLONES)
	if w.ManyUsers {
		flags |= C.BOX_MANY_USERS
	}
	conn, ready, err := i.forkChild(C.BOX_MAKE_JAIL, flags, all)
	if err != nil {
		return nil, err
	}
	return &Init{Conn: conn, Pid: ready.HostPid, Handle: ready.Handle}, nil
}

// FinishClone gives a clone its own mounts. Trees are detached mounts, each file named for its mount point in the jail.
func (i *Init) FinishClone(w Walls, trees []*os.File) error {
	var all steps
	for _, tree := range trees {
		all.add(C.BOX_ATTACH, tree.Name())
	}
	all.addPivot(w)
	return i.take(all, trees)
}

// Kill ends PID 1, whereupon the kernel ends everything in the jail. It may be gone already.
func (i *Init) Kill() {
	wire.Control(i.Handle, func(fd int) { _ = unix.PidfdSendSignal(fd, unix.SIGKILL, nil, 0) })
}

// HasEnded reports whether PID 1 is gone, as when somebody has killed it.
func (i *Init) HasEnded() bool {
	ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(i.Handle.Fd()), Events: unix.POLLIN}}, 0)
	return ready > 0
}

// Stop returns when no process of the jail is left.
func (i *Init) Stop() {
	i.stopped.Do(func() {
		i.Kill()
		fd := int(i.Handle.Fd())
		for err := error(unix.EINTR); errors.Is(err, unix.EINTR); {
			_, err = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, -1)
		}
		_ = unix.Waitid(unix.P_PIDFD, fd, nil, unix.WEXITED|unix.WNOHANG, nil) // a clone is the template's child, not ours
		_, _ = i.Handle.Close(), i.Close()
	})
}

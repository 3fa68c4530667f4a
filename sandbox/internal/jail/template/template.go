// Package template has libcontainer make a template: the namespaces and the root of a
// jail, with PID 1 waiting in them. It is the only user of libcontainer.
package template

import (
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"

	"github.com/opencontainers/runc/libcontainer"
	_ "github.com/opencontainers/runc/libcontainer/nsenter" // makes the namespaces before Go starts
	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"

	"box/sandbox/internal/jail/pid1"
	"box/sandbox/internal/jail/rootfs"
)

// Enter does not return in libcontainer's own child. The argument
// alone would not tell that from a user's `box init`.
func Enter() {
	if len(os.Args) == 2 && os.Args[1] == "init" && os.Getenv("_LIBCONTAINER_INITPIPE") != "" {
		go exitWithSupervisor() // guard: libcontainer's child ends with its supervisor
		libcontainer.Init()
	}
}

// exitWithSupervisor ends libcontainer's child, which would wait on its FIFO for ever.
// A parent-death signal will not do: it follows one thread, and Go ends threads.
func exitWithSupervisor() {
	const pid1Socket = 3 // the first of ExtraFiles
	hangUp := []unix.PollFd{{Fd: pid1Socket}}
	for err := error(unix.EINTR); errors.Is(err, unix.EINTR); {
		_, err = unix.Poll(hangUp, -1)
	}
	if hangUp[0].Revents&unix.POLLHUP != 0 {
		os.Exit(1)
	}
}

// Start makes a template on a root. libcontainer's child boots meanwhile, and calls awaitRoot before it
// pivots. Beside an error, Start may return a PID 1 that must be stopped.
func Start(id string, root *rootfs.Root, awaitRoot func() error) (*pid1.Init, error) {
	logrus.SetOutput(io.Discard)
	// libcontainer hands this to its child, which starts faster on one thread.
	if err := os.Setenv("GOMAXPROCS", "1"); err != nil {
		return nil, err
	}
	conn, pid1End, err := pid1.NewConn()
	if err != nil {
		return nil, err
	}
	defer pid1End.Close()
	// /proc/self/exe is by then libcontainer's sealed copy, not the host's file.
	process := &libcontainer.Process{Args: []string{"/proc/self/exe"}, Env: pid1.Env, Cwd: "/", ExtraFiles: []*os.File{pid1End}, Init: true}
	// libcontainer's state lives on the stage, and so ends with the supervisor.
	inner, err := libcontainer.Create(rootfs.StagePath+"/libcontainer", id, config(id, root.Top, root.Owner, awaitRoot))
	if err == nil && root.Owner.Image.Many() && !root.Owner.StandIn {
		err = withRightToMapIDs(func() error { return inner.Run(process) })
	} else if err == nil {
		err = inner.Run(process)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("start the jail: %w", err), conn.Close())
	}
	pid, _ := process.Pid() // it has one, since it runs
	handle, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("open PID 1's pidfd: %w", err), conn.Close())
	}
	return &pid1.Init{Conn: conn, Pid: pid, Handle: os.NewFile(uintptr(handle), "pidfd")}, restoreAffinity(pid)
}

// withRightToMapIDs lets a child keep what it needs to map many ids. An ordinary user's loses its capabilities at exec.
func withRightToMapIDs(start func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	header := &unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var before [2]unix.CapUserData
	if err := unix.Capget(header, &before[0]); err != nil {
		return err
	}
	defer unix.Capset(header, &before[0]) //nolint:errcheck // it only lowers, which also clears the ambient set
	raised := before
	raised[0].Inheritable |= 1<<unix.CAP_SETUID | 1<<unix.CAP_SETGID
	raise := func(capability uintptr) error {
		return unix.Prctl(unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_RAISE, capability, 0, 0)
	}
	if err := errors.Join(unix.Capset(header, &raised[0]), raise(unix.CAP_SETUID), raise(unix.CAP_SETGID)); err != nil {
		return err
	}
	return start()
}

// restoreAffinity undoes libcontainer's reset, so that the caller's taskset holds.
func restoreAffinity(pid int) error {
	var cpus unix.CPUSet
	if unix.SchedGetaffinity(0, &cpus) != nil {
		return nil // more CPUs than the set can hold
	}
	return unix.SchedSetaffinity(pid, &cpus)
}

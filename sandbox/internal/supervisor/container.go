package supervisor

import (
	"errors"
	"fmt"
	"io"
	"os"
	"sync"

	"github.com/opencontainers/runc/libcontainer"
	"github.com/opencontainers/runc/libcontainer/configs"
	_ "github.com/opencontainers/runc/libcontainer/nsenter" // makes the namespaces before Go starts
	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"

	"box/sandbox/internal/jail/pid1"
	"box/sandbox/internal/jail/rootfs"
)

// enterContainerInit does not return in libcontainer's own child. The argument
// alone would not tell that from a user's `box init`.
func enterContainerInit() {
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

// container is the namespaces and the root of a jail, with PID 1 in them.
type container struct {
	*pid1.Conn
	// pid is PID 1's on the host.
	pid int
	// One of these is set: libcontainer's process, or a job's pidfd.
	process *libcontainer.Process
	handle  *os.File
	stopped sync.Once
}

func startContainer(id string, config *configs.Config) (*container, error) {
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
	inner, err := libcontainer.Create(rootfs.StagePath+"/libcontainer", id, config)
	if err == nil {
		err = inner.Run(process)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("start the jail: %w", err), conn.Close())
	}
	c := &container{Conn: conn, process: process}
	if c.pid, err = process.Pid(); err != nil {
		return c, err
	}
	return c, c.restoreAffinity()
}

// restoreAffinity undoes libcontainer's reset, so that the caller's taskset holds.
func (c *container) restoreAffinity() error {
	var cpus unix.CPUSet
	if unix.SchedGetaffinity(0, &cpus) != nil {
		return nil // more CPUs than the set can hold
	}
	return unix.SchedSetaffinity(c.pid, &cpus)
}

// kill ends PID 1, whereupon the kernel ends everything in the jail. It may be gone already.
func (c *container) kill() {
	if c.process != nil {
		_ = c.process.Signal(unix.SIGKILL)
	} else {
		_ = unix.PidfdSendSignal(int(c.handle.Fd()), unix.SIGKILL, nil, 0)
	}
}

// stop returns when no process of the jail is left.
func (c *container) stop() {
	c.stopped.Do(func() {
		c.kill()
		if c.process != nil {
			_, _ = c.process.Wait() // its status says nothing of the command's
		} else {
			for err := error(unix.EINTR); errors.Is(err, unix.EINTR); {
				_, err = unix.Poll([]unix.PollFd{{Fd: int32(c.handle.Fd()), Events: unix.POLLIN}}, -1)
			}
			_ = c.handle.Close()
		}
		_ = c.Close()
	})
}

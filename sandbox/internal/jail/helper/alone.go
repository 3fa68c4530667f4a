package helper

import (
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/jail/idmap"
	"box/sandbox/internal/jail/pid1"
	"box/sandbox/internal/wire"
)

// StartAlone starts a supervisor, or a worker for a task, in a user and a mount namespace of its own. It can outlive this process,
// and so clean up. It writes to stderr only if it crashes, and one that is meant to outlast the caller must not hold that open.
// MapIDs must come before any message to it.
func StartAlone(name string, outlasts bool) (pid int, socket *os.File, err error) {
	ours, theirs, err := wire.Pair()
	if err != nil {
		return 0, nil, err
	}
	defer theirs.Close()
	const closed = ^uintptr(0)
	files := []uintptr{closed, closed, uintptr(unix.Stderr), theirs.Fd()}
	if outlasts {
		files[2] = closed
	}
	// In its own session, it gets no signal from the terminal.
	pid, err = syscall.ForkExec("/proc/self/exe", []string{name}, &syscall.ProcAttr{Dir: "/", Files: files, Env: pid1.SupervisorEnv, Sys: &syscall.SysProcAttr{Setsid: true}})
	if err != nil {
		return 0, nil, errors.Join(fmt.Errorf("start %s: %w", name, err), ours.Close())
	}
	return pid, ours, nil
}

// MapIDs gives a process from StartAlone the caller's ids, and those of a multi-user image if owners has some.
func MapIDs(pid int, socket io.Reader, owners idmap.Owners) error {
	var needsIDs [1]byte
	if _, _ = socket.Read(needsIDs[:]); needsIDs[0] == 0 { // a process that is gone shows at the first message
		return nil
	}
	if owners.Many() && os.Geteuid() == 0 {
		return idmap.ErrNoStandIn
	}
	return owners.MapChild(pid)
}

// Reap waits for a child, unless pid is 0.
func Reap(pid int) {
	for err := error(unix.EINTR); pid != 0 && errors.Is(err, unix.EINTR); {
		_, err = unix.Wait4(pid, nil, 0, nil)
	}
}

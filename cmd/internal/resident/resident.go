// Package resident spares `box run` and the hooks the start of the Go runtime.
//
//	the client       client.c: hands its arguments, variables, folder and streams over, and passes signals on
//	box-dispatcher   one for each user: gives each client that is in its own context to an idle runner
//	 └─ box-runner   takes on those four, and does what box itself would have; then it waits for the next client
//
// A runner has one client at a time, so all of box's code works there unchanged. It exits if its client dies,
// which ends the command as box's death does. The socket is in the state folder, which no jail can see.
package resident

// #include "client.h"
// // The pid1 package has this. It is weak because cgo first links each package alone.
// __attribute__((weak)) void box_dismiss_early_supervisor(void);
import "C"

import (
	"errors"
	"fmt"
	"net"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// The names of the processes, which are also their first arguments.
const dispatcherName, runnerName = C.BOX_DISPATCHER_NAME, "box-runner"

// The descriptors that they start with.
const socketFD, lockFD = 3, 4

// See client.h.
const (
	folderName, socketName = C.BOX_FOLDER, C.BOX_SOCKET
	longestRequest         = C.BOX_LONGEST_REQUEST
	readPersonality        = C.BOX_READ_PERSONALITY
	clientFolder           = C.BOX_CLIENT_FOLDER
	clientFiles            = C.BOX_CLIENT_FDS
	taken, exit, declined  = C.BOX_TAKEN, C.BOX_EXIT, C.BOX_DECLINED
)

// DismissEarlySupervisor ends the supervisor that was started ahead of Go, if no run has used it.
func DismissEarlySupervisor() { C.box_dismiss_early_supervisor() }

func inheritedFileLimit() unix.Rlimit {
	limit := C.box_inherited_files
	return unix.Rlimit{Cur: uint64(limit.rlim_cur), Max: uint64(limit.rlim_max)}
}

// Enter runs the dispatcher or a runner, if this process was started as one. It reports whether it did.
func Enter(h Handler) bool {
	if len(os.Args) != 3 || os.Args[0] != dispatcherName && os.Args[0] != runnerName {
		return false
	}
	_ = os.WriteFile("/proc/self/comm", []byte(os.Args[0]), 0) // the name is only for people
	idle, _ := time.ParseDuration(os.Args[2])                  // start wrote it
	if o := (options{templates: os.Args[1], idle: idle}); os.Args[0] == runnerName {
		serveClients(o, h)
	} else {
		dispatch(o)
	}
	return true
}

type options struct {
	// templates is their folder, or "" if none are to be kept.
	templates string
	idle      time.Duration
}

// start starts one of the two processes in a session of its own. It keeps none of the caller's streams, folder or variables.
func (o options) start(name string, files ...*os.File) (pid int, err error) {
	const closed = ^uintptr(0)
	numbers := []uintptr{closed, closed, closed}
	for _, file := range files {
		numbers = append(numbers, file.Fd())
	}
	return syscall.ForkExec("/proc/self/exe", []string{name, o.templates, o.idle.String()},
		&syscall.ProcAttr{Dir: "/", Files: numbers, Env: []string{"GODEBUG=containermaxprocs=0", "GOGC=400"}, Sys: &syscall.SysProcAttr{Setsid: true}})
}

// address is short enough, however long the folder's own path is.
func address(folder *os.File) *net.UnixAddr {
	return &net.UnixAddr{Net: "unixpacket", Name: fmt.Sprintf("/proc/self/fd/%d/%s", folder.Fd(), socketName)}
}

// adopt takes a socket's descriptor over.
func adopt(fd int) (*net.UnixConn, error) {
	file := os.NewFile(uintptr(fd), "socket")
	defer file.Close()
	conn, err := net.FileConn(file)
	socket, _ := conn.(*net.UnixConn)
	return socket, err
}

// receive reads one packet, which must come with so many descriptors.
func receive(from *net.UnixConn, buffer []byte, count int) (packet []byte, fds []int, err error) {
	control := make([]byte, unix.CmsgSpace(4*count))
	n, controlBytes, _, _, err := from.ReadMsgUnix(buffer, control)
	if err != nil {
		return nil, nil, err
	}
	if messages, _ := unix.ParseSocketControlMessage(control[:controlBytes]); len(messages) > 0 {
		fds, _ = unix.ParseUnixRights(&messages[0])
	}
	if len(fds) != count {
		closeAll(fds)
		return nil, nil, errors.New("the packet lacks its descriptors")
	}
	return buffer[:n], fds, nil
}

func closeAll(fds []int) {
	for _, fd := range fds {
		_ = unix.Close(fd)
	}
}

package pid1

// #include "pid1.h"
import "C"

import (
	"errors"
	"os"
	"slices"
	"time"
)

// Share makes this PID 1 that of a named box. Of the launch, only the ids, the User, MaxTasks and the cgroups count.
func (c *Conn) Share(l Launch) error {
	err := c.sendFiles(C.BOX_SHARE, 0, l.encode(), l.Cgroups)
	if err == nil {
		_, err = c.awaitReady()
	}
	return err
}

// Reaper has a named box's PID 1 start a reaper, which then takes a launch as a PID 1 does.
func (c *Conn) Reaper() (*Conn, Ready, error) { return c.forkChild(C.BOX_REAPER, 0, nil) }

// KillProcesses has a named box's PID 1 send SIGKILL to some of its processes.
func (c *Conn) KillProcesses(pids []int) (err error) {
	for chunk := range slices.Chunk(pids, len(C.struct_box_message{}.pids)) {
		message := C.struct_box_message{kind: C.BOX_KILL}
		for i, pid := range chunk {
			message.pids[i] = C.int32_t(pid)
		}
		err = c.send(message, nil)
	}
	return err
}

// forkChild has PID 1 fork a reaper or a jail's PID 1, and returns the connection to it.
func (c *Conn) forkChild(kind, flags C.int32_t, spec []byte) (*Conn, Ready, error) {
	conn, theirs, err := NewConn()
	if err != nil {
		return nil, Ready{}, err
	}
	err = c.sendFiles(kind, flags, spec, []*os.File{theirs})
	_ = theirs.Close()
	var ready Ready
	if err == nil {
		ready, err = conn.awaitReady()
	}
	if err != nil {
		return nil, ready, errors.Join(err, conn.Close())
	}
	return conn, ready, nil
}

// readyTimeout ends the wait for a reaper that a process in the box has stopped.
const readyTimeout = 30 * time.Second

func (c *Conn) awaitReady() (Ready, error) {
	_ = c.socket.SetReadDeadline(time.Now().Add(readyTimeout))
	event, _ := c.Receive()
	switch e := event.(type) {
	case Ready:
		return e, c.socket.SetReadDeadline(time.Time{})
	case Failed:
		return Ready{}, e
	}
	return Ready{}, errors.New("the jail's PID 1 did not answer")
}

package pid1

// #include "pid1.h"
import "C"

import (
	"errors"
	"os"
	"time"
)

// PtsOptions are those of a jail's /dev/pts.
const PtsOptions = C.BOX_PTS_OPTIONS

// Spawn describes what a job's jail has of its own, beyond its namespaces.
type Spawn struct {
	// Trees are detached mounts, each named for its place.
	Trees []*os.File
	// SetToOne lists sysctl files.
	SetToOne, Masked, ReadOnly []string
	OwnNetwork, OwnKeyring     bool
}

// Spawn has a ready jail's PID 1 make a job's jail, and returns the line to that one's.
func (c *Conn) Spawn(s Spawn) (*Conn, Ready, error) {
	var steps []byte
	add := func(step byte, paths ...string) {
		for _, path := range paths {
			steps = append(append(append(steps, step), path...), 0)
		}
	}
	if s.OwnNetwork {
		add(C.BOX_LOOPBACK, "start the job's loopback")
	}
	if s.OwnKeyring {
		add(C.BOX_KEYRING, "make the job's keyring")
	}
	for _, tree := range s.Trees {
		add(C.BOX_ATTACH, tree.Name())
	}
	add(C.BOX_PROC, "/proc")
	add(C.BOX_PTS, "/dev/pts")
	add(C.BOX_SET_ONE, s.SetToOne...)
	add(C.BOX_READ_ONLY, s.ReadOnly...)
	add(C.BOX_MASK, s.Masked...)
	return c.branch(C.BOX_SPAWN, steps, s.Trees)
}

// Share makes this PID 1 that of a named box. Of the launch, only the ids and the cgroups count.
func (c *Conn) Share(l Launch) error {
	err := c.sendFiles(C.BOX_SHARE, 0, l.encode(), l.Cgroups)
	if err == nil {
		_, err = c.awaitReady()
	}
	return err
}

// Reaper has a named box's PID 1 start a reaper, which then takes a launch as a PID 1 does.
func (c *Conn) Reaper() (*Conn, Ready, error) { return c.branch(C.BOX_REAPER, nil, nil) }

func (c *Conn) branch(kind C.int32_t, spec []byte, files []*os.File) (*Conn, Ready, error) {
	conn, theirs, err := NewConn()
	if err != nil {
		return nil, Ready{}, err
	}
	err = c.sendFiles(kind, 0, spec, append([]*os.File{theirs}, files...))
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

// readyPatience ends the wait for a reaper that a process in the box has stopped.
const readyPatience = 30 * time.Second

func (c *Conn) awaitReady() (Ready, error) {
	_ = c.socket.SetReadDeadline(time.Now().Add(readyPatience))
	event, _ := c.Receive()
	switch e := event.(type) {
	case Ready:
		return e, c.socket.SetReadDeadline(time.Time{})
	case Failed:
		return Ready{}, e
	}
	return Ready{}, errors.New("the jail's PID 1 did not answer")
}

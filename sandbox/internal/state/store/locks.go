package store

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// LockRun keeps others from changing a run, and with exclusive from reading it too.
// It does not wait, since the holder may be a diff in somebody's pager.
func (s Store) LockRun(id string, exclusive bool) (*os.File, error) {
	how := unix.LOCK_SH
	if exclusive {
		how = unix.LOCK_EX
	}
	held, err := Lock(s.Run(id), how|unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) {
		return nil, fmt.Errorf("another box command is using run %s; try again when it has ended", id)
	}
	return held, err
}

// PendingDir is the folder that Pending lists.
func (s Store) PendingDir() string { return filepath.Join(s.Dir, "pending") }

// LockHost waits until no other box is writing to a workspace. There is one lock
// for all of them, because workspaces can nest and share a git folder.
func (s Store) LockHost() (*os.File, error) { return LockNew(s.PendingDir(), unix.LOCK_EX) }

// Pending lists the runs whose apply or undo has begun and not ended.
func (s Store) Pending() []string { return List(s.PendingDir()) }

// IsPending reports whether a run is among Pending.
func (s Store) IsPending(id string) bool {
	_, err := os.Lstat(filepath.Join(s.PendingDir(), id))
	return !errors.Is(err, fs.ErrNotExist)
}

// SetPending adds a run to Pending, or takes it off.
func (s Store) SetPending(id string, pending bool) error {
	if pending {
		return os.WriteFile(filepath.Join(s.PendingDir(), id), nil, 0o600)
	}
	return os.Remove(filepath.Join(s.PendingDir(), id))
}

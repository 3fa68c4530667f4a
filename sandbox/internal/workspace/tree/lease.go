package tree

import (
	"errors"
	"slices"

	"golang.org/x/sys/unix"
)

var (
	// ErrInUse reports a file that a process has open in a way that a lease excludes.
	ErrInUse = errors.New("a program has it open")
	// ErrNotOwner reports a file on which only its owner could take a lease.
	ErrNotOwner = errors.New("it has another owner")
)

// Lease keeps other processes from opening a file: they wait until its release,
// so hold it only for moments. A nil Lease excludes nobody.
type Lease struct{ fd, kind int }

// ExcludeWriters fails with ErrInUse if any process has the file open or mapped for writing.
func (e *Entry) ExcludeWriters() (*Lease, error) { return e.lease(unix.F_RDLCK) }

// ExcludeAll fails with ErrInUse if any process has the file open or mapped at all.
func (e *Entry) ExcludeAll() (*Lease, error) { return e.lease(unix.F_WRLCK) }

// HasWriters is ExcludeWriters that releases the lease at once.
func (e *Entry) HasWriters() error {
	lease, err := e.ExcludeWriters()
	lease.Release()
	return err
}

// serverLeases lists the filesystems that refuse a lease unless their server has granted one.
var serverLeases = []uint32{unix.NFS_SUPER_MAGIC, unix.CIFS_SUPER_MAGIC, unix.SMB2_SUPER_MAGIC}

func (e *Entry) lease(kind int) (*Lease, error) {
	if e == nil || e.Type() != unix.S_IFREG { // guard: open files
		return nil, nil
	}
	fd, err := e.open()
	switch {
	case errors.Is(err, unix.EWOULDBLOCK): // another process has a lease
		return nil, ErrInUse
	case errors.Is(err, unix.EACCES):
		return nil, ErrNotOwner
	case err != nil:
		return nil, nil // it is gone, which the caller's next step finds
	}
	if _, err = unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, kind); err == nil {
		return &Lease{fd, kind}, nil
	}
	defer unix.Close(fd)
	// Without a lease, an open database can still be found by its byte-range locks.
	lock := unix.Flock_t{Type: unix.F_WRLCK}
	switch isLocked := unix.FcntlFlock(uintptr(fd), unix.F_OFD_GETLK, &lock) == nil && lock.Type != unix.F_UNLCK; {
	case isLocked || errors.Is(err, unix.EAGAIN) && !slices.Contains(serverLeases, filesystemOf(fd)):
		return nil, ErrInUse
	case errors.Is(err, unix.EACCES):
		return nil, ErrNotOwner
	}
	return nil, nil
}

// Contested reports whether a process is waiting to open the file.
func (l *Lease) Contested() bool {
	if l == nil {
		return false
	}
	kind, _ := unix.FcntlInt(uintptr(l.fd), unix.F_GETLEASE, 0)
	return kind != l.kind
}

// Release ends the lease, so that waiting processes can open the file.
func (l *Lease) Release() {
	if l != nil {
		_ = unix.Close(l.fd)
	}
}

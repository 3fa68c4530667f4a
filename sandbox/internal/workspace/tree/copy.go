package tree

import (
	"cmp"
	"errors"
	"io"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// Copier copies trees whole: modes, times, holes, and hard links between the
// files that it copied.
type Copier struct {
	// Visit, if set, is asked before each entry. With false, a folder is copied empty.
	Visit func(*Entry) (bool, error)
	// Inherit leaves each copy the group and the ACLs that its new folder gives it.
	Inherit bool

	linked map[[2]uint64]int
}

// Close releases the files that were kept open to link to.
func (c *Copier) Close() {
	for _, fd := range c.linked {
		_ = unix.Close(fd)
	}
	c.linked = nil
}

// Copy makes a copy of from under a name that is not taken.
func (c *Copier) Copy(from *Entry, to *Dir, name string) (err error) {
	descend := true
	if c.Visit != nil {
		if descend, err = c.Visit(from); err != nil {
			return err
		}
	}
	if err := c.create(from, to, name); err != nil {
		return from.fail("copy", err)
	}
	made, err := to.Lookup(name)
	if made == nil {
		return errors.Join(err, from.fail("copy", unix.ENOENT))
	}
	if from.IsDir() && descend {
		below, err := made.Enter()
		if below == nil {
			return errors.Join(err, from.fail("copy", unix.ENOTDIR))
		}
		defer below.Close()
		if err := from.Each(func(child *Entry) error { return c.Copy(child, below, child.Name) }); err != nil {
			return err
		}
	}
	return made.copyAttributes(from, c.Inherit)
}

func (c *Copier) create(from *Entry, to *Dir, name string) error {
	switch from.Type() {
	case unix.S_IFDIR:
		return unix.Mkdirat(to.Fd(), name, 0o700)
	case unix.S_IFREG:
		return c.copyFile(from, to, name)
	case unix.S_IFLNK:
		text, err := from.Readlink()
		if err != nil {
			return err
		}
		return unix.Symlinkat(text, to.Fd(), name)
	}
	return unix.Mknodat(to.Fd(), name, from.Type()|0o600, int(from.Rdev))
}

// maxLinked bounds the descriptors that a Copier holds; further links become copies.
const maxLinked = 500

func (c *Copier) copyFile(from *Entry, to *Dir, name string) error {
	id := [2]uint64{from.Dev, from.Ino}
	if first, ok := c.linked[id]; ok && unix.Linkat(unix.AT_FDCWD, "/proc/self/fd/"+strconv.Itoa(first), to.Fd(), name, unix.AT_SYMLINK_FOLLOW) == nil {
		return nil
	}
	source, err := from.Open()
	if err != nil {
		return err
	}
	defer source.Close()
	target, err := to.CreateFile(name, 0o600)
	if err != nil {
		return err
	}
	if _, known := c.linked[id]; from.Nlink > 1 && !known && len(c.linked) < maxLinked {
		if kept, err := unix.FcntlInt(target.Fd(), unix.F_DUPFD_CLOEXEC, 0); err == nil {
			if c.linked == nil {
				c.linked = map[[2]uint64]int{}
			}
			c.linked[id] = kept
		}
	}
	return errors.Join(copyData(target, source, from.Size), target.Close())
}

// copyData skips holes, which a command can make of any size.
func copyData(to, from *os.File, size int64) error {
	for end := int64(0); end < size; {
		start, err := from.Seek(end, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			break
		} else if err == nil {
			end, err = from.Seek(start, unix.SEEK_HOLE)
		}
		_, fromErr := from.Seek(start, io.SeekStart)
		_, toErr := to.Seek(start, io.SeekStart)
		if err = cmp.Or(err, fromErr, toErr); err == nil {
			_, err = io.CopyN(to, from, end-start)
		}
		if err != nil {
			return err
		}
	}
	return to.Truncate(size)
}

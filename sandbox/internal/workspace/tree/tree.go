// Package tree reads folders that a jail could write. It goes by descriptors,
// follows no link, and opens nothing but folders and regular files.
package tree

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// MaxPath bounds the paths in a tree, and with them a walk's depth and memory.
const MaxPath = 16384

// ErrTooDeep reports a path longer than MaxPath.
var ErrTooDeep = fmt.Errorf("folders nest to a path of more than %d bytes", MaxPath)

// Dir is an open folder.
type Dir struct {
	file *os.File
	// path is relative to the top of the tree, and "" for the top.
	path   string
	listed bool
}

// Open opens the top of a tree. The path is trusted.
func Open(path string) (*Dir, error) { return openDir(unix.AT_FDCWD, path, 0) }

func openDir(from int, path string, resolve uint64) (*Dir, error) {
	fd, err := unix.Openat2(from, path, &unix.OpenHow{Flags: unix.O_RDONLY | unix.O_DIRECTORY | unix.O_CLOEXEC, Resolve: resolve})
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return &Dir{file: os.NewFile(uintptr(fd), path)}, nil
}

// Close releases the folder. A nil Dir is an absent folder, and closes too.
func (d *Dir) Close() {
	if d != nil {
		_ = d.file.Close() // it was only read
	}
}

// Fd returns the folder's descriptor.
func (d *Dir) Fd() int { return int(d.file.Fd()) }

// Names lists the folder, sorted.
func (d *Dir) Names() ([]string, error) {
	if d == nil {
		return nil, nil
	}
	if d.listed {
		if _, err := d.file.Seek(0, io.SeekStart); err != nil {
			return nil, err
		}
	}
	d.listed = true
	names, err := d.file.Readdirnames(-1)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	slices.Sort(names)
	return names, err
}

// Entry is one name in a folder.
type Entry struct {
	Parent *Dir
	Name   string
	// Path is relative to the top of the tree.
	Path string
	unix.Stat_t
}

// Lookup returns nil if there is no such entry.
func (d *Dir) Lookup(name string) (*Entry, error) {
	if d == nil {
		return nil, nil
	}
	e := &Entry{Parent: d, Name: name, Path: name}
	if d.path != "" && d.path != "." {
		e.Path = d.path + "/" + name
	}
	if len(e.Path) > MaxPath {
		return nil, ErrTooDeep
	}
	err := unix.Fstatat(d.Fd(), name, &e.Stat_t, unix.AT_SYMLINK_NOFOLLOW) // guard: no link is followed
	if errors.Is(err, unix.ENOENT) {
		return nil, nil
	}
	if err != nil {
		return nil, e.fail("stat", err)
	}
	return e, nil
}

// Get is Lookup for a caller to whom an error means that nothing is there.
func (d *Dir) Get(name string) *Entry {
	e, _ := d.Lookup(name)
	return e
}

// fail adds the entry's path to an error, unless that is nil.
func (e *Entry) fail(op string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: op, Path: e.Path, Err: err}
}

// Type returns the S_IF* bits of the entry's mode.
func (e *Entry) Type() uint32 { return e.Mode & unix.S_IFMT }

// IsDir is false for a nil Entry.
func (e *Entry) IsDir() bool { return e != nil && e.Type() == unix.S_IFDIR }

// IsFile reports a regular file. It is false for a nil Entry.
func (e *Entry) IsFile() bool { return e != nil && e.Type() == unix.S_IFREG }

// Allocated returns the bytes that the entry takes on disk.
func (e *Entry) Allocated() int64 { return e.Blocks * 512 }

// Enter opens the entry as a folder. It returns nil if it is not one, or no longer.
func (e *Entry) Enter() (*Dir, error) {
	if !e.IsDir() {
		return nil, nil
	}
	fd, err := unix.Openat(e.Parent.Fd(), e.Name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) {
		return nil, nil
	}
	if err != nil {
		return nil, e.fail("open", err)
	}
	return &Dir{file: os.NewFile(uintptr(fd), e.Path), path: e.Path}, nil
}

// OpenBelow opens a folder at any depth, and follows no link. It returns nil if there is none.
func (d *Dir) OpenBelow(folder string) *Dir {
	below, err := openDir(d.Fd(), folder, unix.RESOLVE_NO_SYMLINKS|unix.RESOLVE_BENEATH)
	if err == nil {
		below.path = folder
	}
	return below
}

// Entries returns the next batch of a folder's entries, in no order, and none at the end.
func (d *Dir) Entries() []fs.DirEntry {
	d.listed = true
	entries, _ := d.file.ReadDir(1000)
	return entries
}

// Open opens the entry for reading, if it is a regular file.
func (e *Entry) Open() (*os.File, error) {
	fd, err := e.open()
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), e.Path), nil
}

func (e *Entry) open() (int, error) {
	if e.Type() != unix.S_IFREG {
		return -1, e.fail("open", unix.EINVAL)
	}
	// Without O_NONBLOCK, a FIFO swapped in since the stat would hang the open.
	const flags = unix.O_RDONLY | unix.O_NOFOLLOW | unix.O_NONBLOCK | unix.O_CLOEXEC // guard: no link is followed (2)
	// A new access time would cost a write for each file. Only the owner may use O_NOATIME.
	fd, err := unix.Openat(e.Parent.Fd(), e.Name, flags|unix.O_NOATIME, 0)
	if errors.Is(err, unix.EPERM) {
		fd, err = unix.Openat(e.Parent.Fd(), e.Name, flags, 0)
	}
	return fd, e.fail("open", err)
}

// readAt fills a buffer. An os.File would cost a small file twice the system calls.
func readAt(fd int, into []byte, offset int64) error {
	for len(into) > 0 {
		n, err := unix.Pread(fd, into, offset)
		if n <= 0 {
			return cmp.Or(err, io.ErrUnexpectedEOF)
		}
		into, offset = into[n:], offset+int64(n)
	}
	return nil
}

// Readlink returns the text of a symbolic link.
func (e *Entry) Readlink() (string, error) {
	text := make([]byte, unix.PathMax)
	n, err := unix.Readlinkat(e.Parent.Fd(), e.Name, text)
	return string(text[:max(n, 0)]), e.fail("readlink", err)
}

// Walk visits everything below d, parents first, and enters the folders for
// which visit returns true. It passes over entries that vanish meanwhile, and
// folders that are closed to this process.
func (d *Dir) Walk(visit func(*Entry) bool) error {
	names, err := d.Names()
	if err != nil {
		return err
	}
	for _, name := range names {
		if err := d.walkEntry(name, visit); err != nil && !errors.Is(err, unix.EACCES) {
			return err
		}
	}
	return nil
}

func (d *Dir) walkEntry(name string, visit func(*Entry) bool) error {
	e, err := d.Lookup(name)
	if e == nil || !visit(e) {
		return err
	}
	below, err := e.Enter()
	if below == nil {
		return err
	}
	defer below.Close()
	return below.Walk(visit)
}

// Walk opens the tree at path and walks it.
func Walk(path string, visit func(*Entry) bool) error {
	top, err := Open(path)
	if err != nil {
		return err
	}
	defer top.Close()
	return top.Walk(visit)
}

// Size returns the bytes that a tree takes on disk, as far as it can be read.
func Size(path string) (size int64) {
	_ = Walk(path, func(e *Entry) bool { size += e.Allocated(); return true })
	return size
}

// Read returns the content of a regular file or the text of a link, up to a limit.
func (e *Entry) Read(limit int64) ([]byte, error) {
	if e.Type() == unix.S_IFLNK {
		text, err := e.Readlink()
		return []byte(text), err
	}
	if e.Size > limit {
		return nil, e.fail("read", unix.EFBIG)
	}
	fd, err := e.open()
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	data := make([]byte, e.Size)
	return data, e.fail("read", readAt(fd, data, 0))
}

// Head returns up to the first n bytes of a regular file, and nil if there is none to read.
func (e *Entry) Head(n int64) []byte {
	if !e.IsFile() {
		return nil
	}
	start := *e
	start.Size = min(e.Size, n)
	data, _ := start.Read(n) // what was cut short meanwhile reads as zeros
	return data
}

// Adopt wraps an open folder, and takes the descriptor over.
func Adopt(fd int) *Dir { return &Dir{file: os.NewFile(uintptr(fd), "folder")} }

// Join is path.Join for a clean folder and one name.
func Join(folder, name string) string {
	if folder == "." {
		return name
	}
	return folder + "/" + name
}

// Below reports whether a path is dir or lies below it. Both are clean and relative.
func Below(at, dir string) bool {
	return at == dir || dir == "." && !strings.HasPrefix(at, "../") || strings.HasPrefix(at, dir) && at[len(dir)] == '/'
}

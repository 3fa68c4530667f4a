// Package view is the files that a module sees: its workspace and its grants, out of all that the jail has.
//
// WASI has no current folder, and its C library sends "data" and "/data" as the same path. So the module gets one
// root: a path that lies in one of its places names that, and any other starts at the folder where the command did.
//
// The kernel keeps each look-up beneath its place. With wazero's own DirFS, a module could make a link to /proc/self/mem,
// and write native code into the runtime.
package view

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strings"

	wasi "github.com/tetratelabs/wazero/experimental/sys"
	"github.com/tetratelabs/wazero/sys"
	"golang.org/x/sys/unix"

	"box/sandbox/internal/plan"
)

// View is a module's root.
type View struct {
	// places is by the paths that the module uses.
	places      map[string]*place
	dir         string
	descriptors map[string]*os.File
	// fixed is nil without a seed.
	fixed *fixed
}

// place is a folder or a file of the jail's.
type place struct {
	path string
	// folder is -1 until the first use. For a file it is the folder above, and file has the name.
	folder int
	file   string
}

// New takes places as protocol.Setup has them. The process must be in the folder that dir spells.
func New(places map[string]string, dir string, descriptors map[string]*os.File) (*View, error) {
	v := &View{places: map[string]*place{}, descriptors: descriptors}
	for name, target := range places {
		v.places[name] = &place{path: target, folder: -1}
	}
	var err error
	if v.dir, err = unix.Getwd(); err != nil {
		return nil, err
	}
	top := v.placeOf(v.dir)
	if top == "" { // guard: a module starts among its own files
		return nil, fmt.Errorf("it would start in %s, and a module sees only its workspace and its grants", dir)
	}
	// The caller may have come through a link, and the module's PWD then has that spelling.
	if spelled, ok := strings.CutSuffix(dir, v.dir[len(top):]); ok && spelled != "" && v.placeOf(dir) == "" {
		v.places[spelled] = v.places[top]
	} else if v.placeOf(dir) == "" {
		v.places[dir] = &place{path: v.dir, folder: -1}
	}
	return v, nil
}

// placeOf returns the name of the innermost place that holds a path, or "".
func (v *View) placeOf(absolute string) string {
	for ; absolute != "/" && absolute != "."; absolute = path.Dir(absolute) {
		if v.places[absolute] != nil {
			return absolute
		}
	}
	return ""
}

// locate returns the folder beneath which a module's path must stay, and the path from there.
func (v *View) locate(name string) (folder int, relative string, err error) {
	absolute := path.Join("/", name)
	if v.placeOf(absolute) == "" {
		absolute = path.Join(v.dir, absolute)
	}
	top := v.placeOf(absolute)
	p := v.places[top]
	if err := p.open(); err != nil {
		return -1, "", err
	}
	if relative = path.Join(".", p.file, absolute[len(top):]); strings.HasSuffix(name, "/") {
		relative += "/"
	}
	return p.folder, relative, nil
}

func (p *place) open() (err error) {
	if p.folder >= 0 {
		return nil
	}
	how := &unix.OpenHow{Flags: unix.O_PATH | unix.O_DIRECTORY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS}
	if p.folder, err = unix.Openat2(unix.AT_FDCWD, p.path, how); errors.Is(err, unix.ENOTDIR) {
		p.file = path.Base(p.path)
		p.folder, err = unix.Openat2(unix.AT_FDCWD, path.Dir(p.path), how)
	}
	return err
}

func openBeneath(folder int, relative string, flags int) (fd int, err error) {
	how := &unix.OpenHow{Flags: uint64(flags | unix.O_CLOEXEC), Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_MAGICLINKS} // guard: a module's links stay in its places
	if flags&unix.O_CREAT != 0 {
		how.Mode = 0o666
	}
	// The kernel gives up on a link with ".." in it when anything on the machine is renamed or mounted meanwhile.
	for range 100 {
		if fd, err = unix.Openat2(folder, relative, how); !errors.Is(err, unix.EAGAIN) && !errors.Is(err, unix.EINTR) {
			break
		}
	}
	if errors.Is(err, unix.EXDEV) {
		return -1, unix.EPERM
	}
	return fd, err
}

func (v *View) open(name string, flags int) (int, error) {
	if given := v.descriptors[path.Join("/", name)]; given != nil {
		return unix.FcntlInt(given.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	}
	folder, relative, err := v.locate(name)
	if err != nil {
		return -1, err
	}
	fd, err := openBeneath(folder, relative, flags)
	if err != nil {
		return -1, err
	}
	// A grant may have a /proc mounted in it, as a chroot's folder does.
	var volume unix.Statfs_t
	if err := unix.Fstatfs(fd, &volume); err != nil || volume.Type == unix.PROC_SUPER_MAGIC { // guard: a module has no /proc
		_ = unix.Close(fd)
		return -1, unix.EACCES
	}
	return fd, nil
}

// inParent does a call that follows no link at the path's last name.
func (v *View) inParent(name string, call func(parent int, base string) error) error {
	folder, relative, err := v.locate(name)
	if err != nil {
		return err
	}
	trimmed := strings.TrimSuffix(relative, "/")
	parent, err := openBeneath(folder, path.Dir(trimmed), unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer unix.Close(parent)
	// A slash at the end asks for a folder. The kernel would follow a link for it, wherever that leads.
	var info unix.Stat_t
	if base := path.Base(trimmed); trimmed == relative || unix.Fstatat(parent, base, &info, unix.AT_SYMLINK_NOFOLLOW) != nil || info.Mode&unix.S_IFMT == unix.S_IFDIR {
		return call(parent, base)
	}
	return unix.ENOTDIR
}

var openFlags = [...]struct {
	wasi wasi.Oflag
	unix int
}{
	{wasi.O_RDWR, unix.O_RDWR}, {wasi.O_WRONLY, unix.O_WRONLY}, {wasi.O_APPEND, unix.O_APPEND}, {wasi.O_CREAT, unix.O_CREAT},
	{wasi.O_DIRECTORY, unix.O_DIRECTORY}, {wasi.O_DSYNC, unix.O_DSYNC}, {wasi.O_EXCL, unix.O_EXCL}, {wasi.O_NOFOLLOW, unix.O_NOFOLLOW},
	{wasi.O_NONBLOCK, unix.O_NONBLOCK}, {wasi.O_SYNC, unix.O_SYNC}, {wasi.O_TRUNC, unix.O_TRUNC},
}

// OpenFile leaves a new file's mode to the umask. WASI has no modes, and wazero would make each file private.
func (v *View) OpenFile(name string, flag wasi.Oflag, _ fs.FileMode) (wasi.File, wasi.Errno) {
	flags := unix.O_NOCTTY
	for _, f := range openFlags {
		if flag&f.wasi != 0 {
			flags |= f.unix
		}
	}
	fd, err := v.open(name, flags)
	if err != nil {
		return nil, wasi.UnwrapOSError(err)
	}
	return &file{view: v, fd: fd, flags: flags}, 0
}

// Stat follows a link, and Lstat does not.
func (v *View) Stat(name string) (sys.Stat_t, wasi.Errno) { return v.stat(name, 0) }

// Lstat is as Stat.
func (v *View) Lstat(name string) (sys.Stat_t, wasi.Errno) { return v.stat(name, unix.O_NOFOLLOW) }

func (v *View) stat(name string, flags int) (sys.Stat_t, wasi.Errno) {
	fd, err := v.open(name, flags|unix.O_PATH)
	if errors.Is(err, unix.ENOENT) && flags == unix.O_NOFOLLOW && v.leadsToPlace(path.Join("/", name)) {
		return sys.Stat_t{Mode: fs.ModeDir, Nlink: 1}, 0
	} else if err != nil {
		return sys.Stat_t{}, wasi.UnwrapOSError(err)
	}
	defer unix.Close(fd)
	return v.describe(fd, "")
}

// leadsToPlace reports whether a path is a folder above a place, which realpath looks at with lstat or readlink.
// For every other call it is missing, so that a module can make a folder of that name, such as tmp or home.
func (v *View) leadsToPlace(absolute string) bool {
	for name := range v.places {
		if name != os.DevNull && name != absolute && plan.Within(name, absolute) {
			return true
		}
	}
	return false
}

// Mkdir leaves the mode to the umask.
func (v *View) Mkdir(name string, _ fs.FileMode) wasi.Errno {
	return wasi.UnwrapOSError(v.inParent(name, func(parent int, base string) error { return unix.Mkdirat(parent, base, 0o777) }))
}

// Chmod is no call of WASI's.
func (*View) Chmod(string, fs.FileMode) wasi.Errno { return wasi.ENOSYS }

// Rename is renameat.
func (v *View) Rename(from, to string) wasi.Errno {
	return v.between(from, to, func(fromParent int, fromBase string, toParent int, toBase string) error {
		return v.fixed.removing(toParent, toBase, func() error { return unix.Renameat(fromParent, fromBase, toParent, toBase) })
	})
}

// Link is linkat.
func (v *View) Link(from, to string) wasi.Errno {
	return v.between(from, to, func(fromParent int, fromBase string, toParent int, toBase string) error {
		return unix.Linkat(fromParent, fromBase, toParent, toBase, 0)
	})
}

func (v *View) between(from, to string, call func(int, string, int, string) error) wasi.Errno {
	err := v.inParent(from, func(fromParent int, fromBase string) error {
		return v.inParent(to, func(toParent int, toBase string) error { return call(fromParent, fromBase, toParent, toBase) })
	})
	if errors.Is(err, unix.EXDEV) {
		return wasi.ENOTSUP // wazero has no such number, and would say EIO
	}
	return wasi.UnwrapOSError(err)
}

// Rmdir is unlinkat for a folder.
func (v *View) Rmdir(name string) wasi.Errno { return v.remove(name, unix.AT_REMOVEDIR) }

// Unlink is unlinkat for a file.
func (v *View) Unlink(name string) wasi.Errno { return v.remove(name, 0) }

func (v *View) remove(name string, flags int) wasi.Errno {
	return wasi.UnwrapOSError(v.inParent(name, func(parent int, base string) error {
		return v.fixed.removing(parent, base, func() error { return unix.Unlinkat(parent, base, flags) })
	}))
}

// Symlink makes only relative links, as WASI says.
func (v *View) Symlink(target, name string) wasi.Errno {
	if path.IsAbs(target) {
		return wasi.EPERM
	}
	return wasi.UnwrapOSError(v.inParent(name, func(parent int, base string) error { return unix.Symlinkat(target, parent, base) }))
}

// Readlink is readlinkat.
func (v *View) Readlink(name string) (string, wasi.Errno) {
	target := make([]byte, unix.PathMax)
	err := v.inParent(name, func(parent int, base string) error {
		n, err := unix.Readlinkat(parent, base, target)
		target = target[:max(n, 0)]
		return err
	})
	if errors.Is(err, unix.ENOENT) && v.leadsToPlace(path.Join("/", name)) {
		return "", wasi.EINVAL
	} else if err != nil {
		return "", wasi.UnwrapOSError(err)
	}
	return string(target), 0
}

// Utimens follows a link.
func (v *View) Utimens(name string, accessed, modified int64) wasi.Errno {
	fd, err := v.open(name, unix.O_PATH)
	if err != nil {
		return wasi.UnwrapOSError(err)
	}
	defer unix.Close(fd)
	return (&file{fd: fd}).Utimens(accessed, modified)
}

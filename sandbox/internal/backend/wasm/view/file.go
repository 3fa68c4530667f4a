package view

import (
	"errors"
	"io"
	"io/fs"
	"slices"

	wasi "github.com/tetratelabs/wazero/experimental/sys"
	"github.com/tetratelabs/wazero/sys"
	"golang.org/x/sys/unix"
)

// file is a wasi.PollableFile on a descriptor. wazero's own opens its path again, wherever that leads by then.
type file struct {
	view      *View
	fd, flags int
	// unread is nil until a folder is listed, and then holds the names that are left.
	unread []string
}

var fileTypes = [...]fs.FileMode{
	unix.S_IFDIR >> 12: fs.ModeDir, unix.S_IFLNK >> 12: fs.ModeSymlink, unix.S_IFIFO >> 12: fs.ModeNamedPipe, unix.S_IFSOCK >> 12: fs.ModeSocket,
	unix.S_IFBLK >> 12: fs.ModeDevice, unix.S_IFCHR >> 12: fs.ModeDevice | fs.ModeCharDevice, unix.S_IFMT >> 12: fs.ModeIrregular,
}

// describe is fstatat for a name in a folder, or with "" for the descriptor itself.
func (v *View) describe(fd int, base string) (sys.Stat_t, wasi.Errno) {
	var st unix.Stat_t
	if err := unix.Fstatat(fd, base, &st, unix.AT_EMPTY_PATH|unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return sys.Stat_t{}, wasi.UnwrapOSError(err)
	}
	return v.fixed.show(sys.Stat_t{
		Dev: st.Dev, Ino: st.Ino, Mode: fileTypes[st.Mode&unix.S_IFMT>>12] | fs.FileMode(st.Mode).Perm(), Size: st.Size,
		Nlink: uint64(st.Nlink), //nolint:unconvert // it is narrower on arm64
		Atim:  st.Atim.Nano(), Mtim: st.Mtim.Nano(), Ctim: st.Ctim.Nano(),
	}), 0
}

func (f *file) Stat() (sys.Stat_t, wasi.Errno) { return f.view.describe(f.fd, "") }

func (f *file) Dev() (uint64, wasi.Errno) {
	st, errno := f.Stat()
	return st.Dev, errno
}

func (f *file) Ino() (sys.Inode, wasi.Errno) {
	st, errno := f.Stat()
	return st.Ino, errno
}

func (f *file) IsDir() (bool, wasi.Errno) {
	if f.flags&unix.O_DIRECTORY != 0 {
		return true, 0
	}
	st, errno := f.Stat()
	if st.Mode.IsDir() {
		f.flags |= unix.O_DIRECTORY // wazero asks this of the root for each path
	}
	return st.Mode.IsDir(), errno
}

func (f *file) IsAppend() bool                 { return f.flags&unix.O_APPEND != 0 }
func (f *file) IsNonblock() bool               { return f.flags&unix.O_NONBLOCK != 0 }
func (f *file) SetAppend(on bool) wasi.Errno   { return f.setFlag(unix.O_APPEND, on) }
func (f *file) SetNonblock(on bool) wasi.Errno { return f.setFlag(unix.O_NONBLOCK, on) }

func (f *file) setFlag(flag int, on bool) wasi.Errno {
	if f.flags &^= flag; on {
		f.flags |= flag
	}
	_, err := unix.FcntlInt(uintptr(f.fd), unix.F_SETFL, f.flags)
	return wasi.UnwrapOSError(err)
}

// transfer repeats a call that one of the Go runtime's signals interrupted.
func transfer(call func() (int, error)) (int, wasi.Errno) {
	for {
		if n, err := call(); !errors.Is(err, unix.EINTR) {
			return max(n, 0), wasi.UnwrapOSError(err)
		}
	}
}

func (f *file) Read(into []byte) (int, wasi.Errno) {
	return transfer(func() (int, error) { return unix.Read(f.fd, into) })
}

func (f *file) Pread(into []byte, offset int64) (int, wasi.Errno) {
	return transfer(func() (int, error) { return unix.Pread(f.fd, into, offset) })
}

func (f *file) Write(bytes []byte) (int, wasi.Errno) {
	return transfer(func() (int, error) { return unix.Write(f.fd, bytes) })
}

func (f *file) Pwrite(bytes []byte, offset int64) (int, wasi.Errno) {
	return transfer(func() (int, error) { return unix.Pwrite(f.fd, bytes, offset) })
}

func (f *file) Poll(flag wasi.Pflag, milliseconds int32) (bool, wasi.Errno) {
	watched := []unix.PollFd{{Fd: int32(f.fd), Events: unix.POLLIN}}
	if flag == wasi.POLLOUT {
		watched[0].Events = unix.POLLOUT
	}
	ready, errno := transfer(func() (int, error) { return unix.Poll(watched, int(milliseconds)) })
	return ready > 0, errno
}

// fileOffset keeps go vet from taking Seek for io.Seeker's. wazero's interface has another result.
type fileOffset = int64

func (f *file) Seek(offset fileOffset, whence int) (int64, wasi.Errno) {
	if whence < io.SeekStart || whence > io.SeekEnd {
		return 0, wasi.EINVAL
	}
	f.unread = nil
	position, err := unix.Seek(f.fd, offset, whence)
	if errors.Is(err, unix.ESPIPE) {
		return 0, wasi.ENOTSUP // wazero has no such number, and would say EIO
	}
	return position, wasi.UnwrapOSError(err)
}

// Readdir lists in the order of the names, since the filesystem's own differs from one copy of a folder to the next.
func (f *file) Readdir(most int) (entries []wasi.Dirent, errno wasi.Errno) {
	if f.unread == nil {
		names := []string{}
		for buffer, n := make([]byte, 32<<10), 1; n > 0; {
			if n, errno = transfer(func() (int, error) { return unix.Getdents(f.fd, buffer) }); errno != 0 {
				return nil, errno
			}
			_, _, names = unix.ParseDirent(buffer[:n], -1, names)
		}
		slices.Sort(names)
		f.unread = names
	}
	for ; len(f.unread) > 0 && (most <= 0 || len(entries) < most); f.unread = f.unread[1:] {
		if st, errno := f.view.describe(f.fd, f.unread[0]); errno != wasi.ENOENT {
			entries = append(entries, wasi.Dirent{Name: f.unread[0], Ino: st.Ino, Type: st.Mode.Type()})
		}
	}
	return entries, 0
}

func (f *file) Truncate(size int64) wasi.Errno { return wasi.UnwrapOSError(unix.Ftruncate(f.fd, size)) }
func (f *file) Sync() wasi.Errno               { return wasi.UnwrapOSError(unix.Fsync(f.fd)) }
func (f *file) Datasync() wasi.Errno           { return wasi.UnwrapOSError(unix.Fdatasync(f.fd)) }

func (f *file) Utimens(accessed, modified int64) wasi.Errno {
	var times []unix.Timespec
	for _, nanoseconds := range []int64{accessed, modified} {
		spec := unix.NsecToTimespec(nanoseconds)
		if nanoseconds == wasi.UTIME_OMIT {
			spec = unix.Timespec{Nsec: unix.UTIME_OMIT}
		}
		times = append(times, spec)
	}
	return wasi.UnwrapOSError(unix.UtimesNanoAt(f.fd, "", times, unix.AT_EMPTY_PATH))
}

func (f *file) Close() wasi.Errno {
	fd := f.fd
	if f.fd = -1; fd < 0 {
		return 0
	}
	return wasi.UnwrapOSError(unix.Close(fd))
}

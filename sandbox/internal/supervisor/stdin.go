package supervisor

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"box/policy"
)

// largestCopy bounds the memory that a copy of the command's input takes.
const largestCopy = 64 << 20

// inputFile is the caller's file on stdin. The command never holds it: with that descriptor it could
// change the file's mode, or reopen it for writing. It gets a read-only view or a sealed copy.
type inputFile struct {
	*os.File
	// start is the caller's offset before the command.
	start int64
}

// showInput returns what the command gets for the caller's file, or nil if it must read the pipe.
func (p *process) showInput() *os.File {
	shown, err := p.openInput()
	if err == nil {
		if p.input.start, err = p.input.Seek(0, io.SeekCurrent); err == nil {
			_, err = shown.Seek(p.input.start, io.SeekStart)
		}
	}
	if err != nil {
		_ = shown.Close()
		p.outcome.warn("stdin is a pipe, with no size and no seeking: " + err.Error() + "; name the file instead, and grant it with --read")
		p.input = nil
		p.report(Report{NeedsPipe: true})
		return nil
	}
	return shown
}

func (p *process) openInput() (*os.File, error) {
	var stat unix.Stat_t
	if err := unix.Fstat(int(p.input.Fd()), &stat); err != nil {
		return nil, err
	}
	most, why := int64(largestCopy), "box cannot open the file by its path"
	if p.Limits.Memory != policy.None {
		most = min(most, p.Limits.Memory/8) // a copy may count as the command's memory
	}
	if p.traits().Guest {
		why = "a guest kernel needs a copy of the file"
	} else if p.runsJobs() { // guard: a job's stdin is a file whatever its size
		return p.jobsInput(stat.Size)
	} else if view, err := p.viewInput(&stat); err == nil {
		return view, nil
	}
	if stat.Size > most { // guard: a copy of stdin is bounded
		return nil, fmt.Errorf("%s, and copies no more than %d MB", why, most>>20)
	}
	return sealedCopy(p.input.File, stat.Size)
}

// jobsInput needs no bound, since the caller has all of it in memory too.
func (p *process) jobsInput(size int64) (*os.File, error) {
	view, err := p.root.ShowInput(io.NewSectionReader(p.input, 0, size))
	if err != nil {
		return nil, err
	}
	defer unix.Close(view)
	return openReadOnly(view)
}

// viewInput opens the file through a read-only mount of it alone, which is attached nowhere.
func (p *process) viewInput(stat *unix.Stat_t) (*os.File, error) {
	// The descriptor's own mount is in the caller's namespace, and so cannot be cloned here.
	path, err := os.Readlink(ownDescriptor(int(p.input.Fd())))
	if err != nil {
		return nil, err
	}
	tree, err := unix.OpenTree(unix.AT_FDCWD, path, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_SYMLINK_NOFOLLOW)
	if err != nil {
		return nil, err
	}
	defer unix.Close(tree)
	var found unix.Stat_t
	if err := unix.Fstat(tree, &found); err != nil || found.Dev != stat.Dev || found.Ino != stat.Ino { // guard: stdin is the caller's file, not its namesake
		return nil, os.ErrNotExist
	}
	attr := unix.MountAttr{Attr_set: unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV | unix.MOUNT_ATTR_NOEXEC}
	attr.Attr_set |= unix.MOUNT_ATTR_RDONLY // guard: a file on stdin is read-only
	// Root's stand-in can open /dev/stdin only if the file is public, or shown as its own.
	if p.root.Owner.StandIn && stat.Mode&unix.S_IROTH == 0 {
		if stat.Uid != 0 {
			return nil, os.ErrPermission
		}
		ids, err := os.Open(fmt.Sprintf("/proc/%d/ns/user", p.init.Pid))
		if err != nil {
			return nil, err
		}
		defer ids.Close()
		attr.Attr_set, attr.Userns_fd = attr.Attr_set|unix.MOUNT_ATTR_IDMAP, uint64(ids.Fd())
	}
	if err := unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH, &attr); err != nil {
		return nil, err
	}
	return openReadOnly(tree)
}

func sealedCopy(file *os.File, size int64) (*os.File, error) {
	fd, err := unix.MemfdCreate("stdin", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, err
	}
	copied := os.NewFile(uintptr(fd), "stdin")
	defer copied.Close()
	_, err = io.Copy(copied, io.NewSectionReader(file, 0, size))
	_, unsealed := unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, unix.F_SEAL_WRITE|unix.F_SEAL_GROW|unix.F_SEAL_SHRINK|unix.F_SEAL_SEAL)
	if err := errors.Join(err, unsealed); err != nil {
		return nil, err
	}
	return openReadOnly(fd)
}

// openReadOnly avoids os.Open, which would make the command's descriptor non-blocking.
func openReadOnly(fd int) (*os.File, error) {
	opened, err := unix.Open(ownDescriptor(fd), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(opened), "stdin"), nil
}

func ownDescriptor(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

// advance leaves the caller's offset where the command stopped reading. It moves only as reading could have
// moved it, since the file may be the script that the caller's shell is running.
func (in *inputFile) advance(offset int64) {
	info, err := in.Stat()
	if err != nil {
		return
	}
	if offset = min(offset, info.Size()); offset > in.start { // guard: stdin is never rewound
		_, _ = in.Seek(offset, io.SeekStart)
	}
}

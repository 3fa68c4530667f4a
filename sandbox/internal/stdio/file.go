package stdio

import (
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// inputFile returns Stdin if it is an ordinary file that the command may read, and else nil.
func (s *Streams) inputFile(stat *unix.Stat_t) *os.File {
	if stat == nil || stat.Mode&unix.S_IFMT != unix.S_IFREG {
		return nil
	}
	file := s.options.Stdin.(*os.File)
	// The supervisor opens the file anew, which must not give more than the caller's descriptor does.
	if readable, _ := accessOf(file); !readable { // guard: a write-only stdin stays unread
		return nil
	}
	// A file of /proc or /sys has no true size, and what it holds depends on who opens it.
	var fs unix.Statfs_t
	holdsData := []int64{unix.TMPFS_MAGIC, unix.RAMFS_MAGIC, unix.FUSE_SUPER_MAGIC}
	if unix.Fstatfs(int(file.Fd()), &fs) != nil || fs.Blocks == 0 && !slices.Contains(holdsData, fs.Type) {
		return nil
	}
	return file
}

func accessOf(file *os.File) (readable, writable bool) {
	flags, err := unix.FcntlInt(file.Fd(), unix.F_GETFL, 0)
	if err != nil || flags&unix.O_PATH != 0 {
		return false, false
	}
	mode := flags & unix.O_ACCMODE
	return mode == unix.O_RDONLY || mode == unix.O_RDWR, mode == unix.O_WRONLY || mode == unix.O_RDWR
}

// PipeFile feeds InputFile through the pipe after all, for a supervisor that cannot show it as a file.
func (s *Streams) PipeFile() {
	if s.InputFile != nil {
		s.InputFile = nil
		s.input.start()
	}
}

// TextFile returns a file in memory, for a command's Stdin.
func TextFile(text string) (*os.File, error) {
	fd, err := unix.MemfdCreate("box-input", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), "input")
	if _, err := file.WriteAt([]byte(text), 0); err != nil {
		_ = file.Close()
		return nil, err
	}
	return file, nil
}

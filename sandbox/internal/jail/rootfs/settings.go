package rootfs

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// copiedAt is the modification time of a copy of the user's settings that no command has written to.
var copiedAt = unix.Timespec{Sec: 1_000_000_000}

// renewSettings brings a named box's copies of the user's settings up to date. Those that the box wrote itself stay.
func (r *Root) renewSettings() error {
	if r.options.Top == "" {
		return nil
	}
	for path, text := range r.plan.Settings() {
		if err := r.renewCopy(path, text); err != nil {
			return fmt.Errorf("renew %s in the box: %w", path, err)
		}
	}
	return nil
}

// renewCopy removes the copy if text is "".
func (r *Root) renewCopy(path, text string) error {
	parent, err := r.open(filepath.Dir(path))
	if err != nil {
		return nil // there is no copy
	}
	defer unix.Close(parent)
	name := filepath.Base(path)
	var stat unix.Stat_t
	if unix.Fstatat(parent, name, &stat, unix.AT_SYMLINK_NOFOLLOW) != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG {
		return nil
	}
	isCopy, isCurrent := stat.Mtim == copiedAt, text != "" && stat.Size == int64(len(text)) && holds(parent, name, text)
	if isCopy == isCurrent { // guard: a box's own settings
		return nil // it is up to date, or the box's own
	}
	if !isCurrent {
		if err := unix.Unlinkat(parent, name, 0); err != nil || text == "" {
			return err
		}
		err = r.makeFile(path, text)
	}
	return errors.Join(err, unix.UtimesNanoAt(parent, name, []unix.Timespec{copiedAt, copiedAt}, unix.AT_SYMLINK_NOFOLLOW))
}

func holds(parent int, name, text string) bool {
	fd, err := unix.Openat(parent, name, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	file := os.NewFile(uintptr(fd), name)
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, int64(len(text))+1))
	return err == nil && string(data) == text
}

package layers

import (
	"fmt"
	"strings"

	"golang.org/x/sys/unix"
)

// Mount puts an overlay at target. lower lists its folders, the newest first.
func Mount(target, upper, work string, lower []string) error {
	// The overlay needs user extended attributes. Without them it still mounts, but replacing a folder fails later.
	if err := unix.Setxattr(work, "user.box", nil, 0); err != nil {
		return fmt.Errorf("set an extended attribute: %w", err)
	}
	// Folders are named by descriptor, since a comma or a colon in a user's path would have a meaning in the options.
	var names []string
	for _, folder := range append([]string{upper, work}, lower...) {
		fd, err := unix.Open(folder, unix.O_PATH|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
		if err != nil {
			return fmt.Errorf("open %s: %w", folder, err)
		}
		defer unix.Close(fd)
		names = append(names, fmt.Sprint("/proc/self/fd/", fd))
	}
	// Without volatile, unmounting would sync the whole disk.
	options := fmt.Sprintf("lowerdir=%s,upperdir=%s,workdir=%s,userxattr,volatile,index=off", strings.Join(names[2:], ":"), names[0], names[1])
	if err := unix.Mount("box", target, "overlay", 0, options); err != nil {
		return fmt.Errorf("mount an overlay: %w", err)
	}
	return nil
}

// Refresh makes an overlay forget what it has looked up, so that it shows what
// has changed below it since. A path that a process holds open stays as it was.
func Refresh(target string) {
	if fd, err := unix.Fspick(unix.AT_FDCWD, target, unix.FSPICK_CLOEXEC); err == nil {
		_ = unix.FsconfigReconfigure(fd) // the caller looks at what the overlay then shows
		_ = unix.Close(fd)
	}
}

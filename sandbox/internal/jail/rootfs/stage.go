package rootfs

import (
	"errors"
	"fmt"
	"os"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/jail/idmap"
)

const (
	// StagePath is where the supervisor mounts a tmpfs for its own use. It covers /dev/pts
	// because every host has that folder, every user can enter it, and no plan binds anything from it.
	StagePath = "/dev/pts"

	// The command's terminal is bound here, so that ttyname(3) finds it.
	consolePath = "/dev/console"

	emptyFile   = StagePath + "/empty-file"
	emptyFolder = StagePath + "/empty-folder"
)

// Stage is where a supervisor assembles roots.
type Stage struct {
	// Owner is who the jails' processes are on the host.
	Owner Owner

	idmaps *idmaps
	// console is a detached mount of the first command's terminal, or -1.
	console int
	roots   atomic.Int64
}

// OpenStage makes this mount namespace private, and mounts StagePath. console is the host path of a terminal, or "".
func OpenStage(workspace, console string, image idmap.Owners) (s *Stage, err error) {
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return nil, fmt.Errorf("make a private mount namespace: %w", err)
	}
	s = &Stage{idmaps: &idmaps{namespaces: map[idmap.IDs]int{}, image: image}, console: -1}
	if s.Owner = s.chooseOwner(workspace); s.Owner.IsRoot() && image.Many() { // guard: an image's root is never the host's
		return nil, idmap.ErrNoStandIn
	}
	if console != "" {
		// The terminal is in /dev/pts, which the tmpfs is about to cover.
		if s.console, err = clone(console, device); err != nil {
			return nil, err
		}
	}
	if err := mountMemory(StagePath); err != nil {
		return nil, err
	}
	return s, errors.Join(os.Mkdir(emptyFolder, 0o555), os.WriteFile(emptyFile, nil, 0o444))
}

func mountMemory(path string) error {
	if err := unix.Mount("box", path, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "mode=755"); err != nil {
		return fmt.Errorf("mount a tmpfs on %s: %w", path, err)
	}
	return nil
}

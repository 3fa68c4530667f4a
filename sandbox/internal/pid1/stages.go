package pid1

// #include "pid1.h"
import "C"

import (
	"fmt"
	"os"
	"syscall"
)

// The environments that make box's own binary play another part.
var (
	// Env is PID 1's. The command's variables travel apart, so that LD_PRELOAD
	// cannot reach this process.
	Env = []string{C.BOX_STAGE_VARIABLE + "=" + C.BOX_STAGE_PID1, "HOME=/"}
	// GuestEnv is that of a PID 1 under another kernel.
	GuestEnv = []string{C.BOX_STAGE_VARIABLE + "=" + C.BOX_STAGE_GUEST}
	// KeeperEnv gives the process a user and a mount namespace of its own.
	KeeperEnv = []string{C.BOX_STAGE_VARIABLE + "=" + C.BOX_STAGE_KEEPER}
	// ExitEnv is for a process that is wanted only for its namespaces.
	ExitEnv = []string{C.BOX_STAGE_VARIABLE + "=" + C.BOX_STAGE_EXIT}
)

// IsKeeper reports whether this process was started with KeeperEnv.
func IsKeeper() bool { return os.Getenv(C.BOX_STAGE_VARIABLE) == C.BOX_STAGE_KEEPER }

// KeeperError says why the keeper did not get its namespaces. It must then mount nothing.
func KeeperError() error {
	if C.box_keeper_error != 0 {
		return fmt.Errorf("create a user and mount namespace: %w", syscall.Errno(C.box_keeper_error))
	}
	return nil
}

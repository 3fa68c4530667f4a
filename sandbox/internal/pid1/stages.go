package pid1

// #include "pid1.h"
import "C"

import (
	"fmt"
	"os"
	"sync/atomic"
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
	KeeperEnv = []string{C.BOX_KEEPER_THREADS, C.BOX_STAGE_VARIABLE + "=" + C.BOX_STAGE_KEEPER}
	// ExitEnv is for a process that is wanted only for its namespaces.
	ExitEnv = []string{C.BOX_STAGE_VARIABLE + "=" + C.BOX_STAGE_EXIT}
)

// KeeperName is the keeper's only argument.
const KeeperName = C.BOX_KEEPER_NAME

// TakeEarlyKeeper returns, once, the keeper that started before Go did, and the socket to it.
func TakeEarlyKeeper() (pid int, socket *os.File) {
	if pid = int(atomic.SwapInt32((*int32)(&C.box_early_keeper), 0)); pid == 0 {
		return 0, nil
	}
	return pid, os.NewFile(uintptr(C.box_early_socket), "keeper")
}

// IsKeeper reports whether this process was started with KeeperEnv.
func IsKeeper() bool { return os.Getenv(C.BOX_STAGE_VARIABLE) == C.BOX_STAGE_KEEPER }

// KeeperError says why the keeper did not get its namespaces. It must then mount nothing.
func KeeperError() error {
	if C.box_keeper_error != 0 {
		return fmt.Errorf("create a user and mount namespace: %w", syscall.Errno(C.box_keeper_error))
	}
	return nil
}

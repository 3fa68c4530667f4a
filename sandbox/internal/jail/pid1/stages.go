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
	// cannot reach this process. The rest is for a child that becomes WebAssembly's runtime: Go cannot
	// preempt a module's code, and with a second processor its collector would spin while it waits.
	Env = []string{C.BOX_STAGE_VARIABLE + "=" + C.BOX_STAGE_PID1, "HOME=/", "GOMAXPROCS=1", "GODEBUG=asyncpreemptoff=1,containermaxprocs=0"}
	// GuestEnv is that of a PID 1 under another kernel.
	GuestEnv = []string{C.BOX_STAGE_VARIABLE + "=" + C.BOX_STAGE_GUEST}
	// SupervisorEnv gives the process a user and a mount namespace of its own.
	SupervisorEnv = []string{C.BOX_SUPERVISOR_THREADS, C.BOX_STAGE_VARIABLE + "=" + C.BOX_STAGE_SUPERVISOR}
	// HelperEnv is for a supervisor's helpers. Go's own resolver loads no library of the host's, and its runtime need not hold the cgroup's files open.
	HelperEnv = []string{C.BOX_SUPERVISOR_THREADS, C.BOX_STAGE_VARIABLE + "=" + C.BOX_STAGE_HELPER, "GODEBUG=netdns=go,containermaxprocs=0"}
	// ExitEnv is for a process that is wanted only for its namespaces.
	ExitEnv = []string{C.BOX_STAGE_VARIABLE + "=" + C.BOX_STAGE_EXIT}
)

// SupervisorName is the supervisor's only argument.
const SupervisorName = C.BOX_SUPERVISOR_NAME

// TakeEarlySupervisor returns, once, the supervisor that started before Go did, and the socket to it.
func TakeEarlySupervisor() (pid int, socket *os.File) {
	if pid = int(atomic.SwapInt32((*int32)(&C.box_early_supervisor), 0)); pid == 0 {
		return 0, nil
	}
	return pid, os.NewFile(uintptr(C.box_early_socket), "supervisor")
}

// IsStage reports whether box itself started this process.
func IsStage() bool { return os.Getenv(C.BOX_STAGE_VARIABLE) != "" }

// IsSupervisor reports whether this process was started with SupervisorEnv.
func IsSupervisor() bool { return os.Getenv(C.BOX_STAGE_VARIABLE) == C.BOX_STAGE_SUPERVISOR }

// SupervisorError says why the supervisor did not get its namespaces. It must then mount nothing.
func SupervisorError() error {
	if C.box_supervisor_error != 0 {
		return fmt.Errorf("create a user and mount namespace: %w", syscall.Errno(C.box_supervisor_error))
	}
	return nil
}

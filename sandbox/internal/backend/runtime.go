package backend

import (
	"context"
	"os"
	"time"

	"box/policy"
	"box/receipt"
	"box/sandbox/internal/jail/pid1"
	"box/sandbox/internal/plan"
)

// A Runtime is the Kernel of a backend whose commands are modules, which box's own code runs.
type Runtime interface {
	// Load turns a launch into that of the runtime. Once that was sent, the caller must call serve,
	// which returns when the runtime has ended or ctx has.
	Load(launch *pid1.Launch, m Module) (serve func(ctx context.Context) Loaded, socket *os.File, err error)
}

// Module is what a Runtime needs beyond the launch.
type Module struct {
	Plan   *plan.Plan
	Seed   string
	Limits policy.Limits
	// Began is when box began to make the command's files, by the clock that stamps them.
	Began time.Time
	// Compiling is called with true when the command starts to wait for the compiler, and then with false.
	Compiling func(bool)
}

// Loaded is what became of a Module.
type Loaded struct {
	// Receipt is nil if there was no file to read.
	Receipt *receipt.Module
	// Unusable says why the module never ran, and IsMissing that this was for lack of the file.
	Unusable  string
	IsMissing bool
	// Trap says why the runtime aborted the module.
	Trap string
	// Failure is box's own.
	Failure string
}

package sandbox

import (
	"context"
	"io"
	"os"
	"runtime/debug"
	"sync/atomic"

	"box/policy"
	"box/receipt"
	"box/sandbox/internal/state/store"
	"box/sandbox/internal/supervisor"
	"box/sandbox/internal/verdict"
)

// Command says what to run, where, and with which streams.
type Command struct {
	// Args holds the program and its arguments. With no host workspace, none means the image's ENTRYPOINT and CMD.
	Args []string
	// Dir is where the command starts, by default the current folder. If that is
	// outside the workspace, it starts at the workspace's top.
	Dir string
	// Workspace is the folder that the command works on, by default Dir.
	Workspace string
	// Cwd takes the place of Dir, and may be any folder of the jail. If it is relative, it begins where the command would have.
	Cwd string

	// A nil Stdin is empty, and a nil Stdout or Stderr drops the output. For a
	// stream that is a terminal, the command gets a pty. A Stdin that is
	// a file keeps its size and can seek, and the command cannot change it.
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	// Descriptors gives the command up to 12 more, by their numbers there, from 3. Each file must be open
	// either for reading or for writing. The command gets a pipe for it, and what it writes counts as output.
	Descriptors map[int]*os.File
	// Terminal gives the command a pty of that size for all three streams, and its output goes to Stdout.
	Terminal *Size
	// Capture puts the output in the receipt instead of Stdout and Stderr.
	Capture bool
	// Signed says that the caller will sign the receipt with the policy's key. A policy that has a key is refused without it.
	Signed bool

	// Signals are passed on to the command. All but SIGUSR1 and SIGUSR2 cancel
	// the run: the command has five seconds to clean up, and is then killed.
	Signals <-chan os.Signal
	// Progress is told how far a long apply has come. It may be nil.
	Progress func(done, total int)
	// Pulling is told how many bytes of an image have come. It may be nil.
	Pulling func(done, total int64)

	// Session and Wrapper are for Run alone. The commands of one session and
	// workspace share /tmp, and reach each other's TCP servers on loopback.
	Session string
	Wrapper *Wrapper
	// SessionID names an agent's conversation. History can treat the runs that have the same one, and the same Session, as one change.
	SessionID string
}

// Wrapper is a launcher that runs a command, such as an agent's shell. The
// receipt and a replay have the command itself.
type Wrapper struct {
	Args []string
	// Read and Write are the launcher's own host files, granted as in a policy.
	Read, Write []string
}

var initialized atomic.Bool

// Init must be the first call in main, or in TestMain. It reports true in a
// process that Run started, which must then exit with no other work.
func Init() bool {
	initialized.Store(true)
	return supervisor.Enter()
}

// Run runs a command in a fresh jail under a policy. Ending ctx cancels the run
// as SIGTERM would.
//
// There is always a receipt. The error is for a failure of box's own, and is in
// the receipt as well; how the command ended is never an error.
func Run(ctx context.Context, p *policy.Policy, command Command) (*receipt.Receipt, error) {
	r := newRun(p, command)
	err := r.execute(ctx)
	return r.receipt, err
}

// Reject returns the receipt of a run that cannot start, such as for a bad or
// untrusted policy.
func Reject(command Command, cause error) *receipt.Receipt {
	r := newRun(nil, command)
	verdict.Fail(r.receipt, cause)
	return r.receipt
}

// TrustStore returns the caller's record of trusted policies, which no jail can reach.
func TrustStore() (policy.TrustStore, error) {
	state, err := store.Open()
	return policy.TrustStore{Dir: state.Dir + "/trust"}, err
}

// OwnFolders returns the paths of box's state and cache, which no jail can see.
func OwnFolders() (state, cache string, err error) {
	if state, err = store.Locate("XDG_STATE_HOME", ".local/state"); err == nil {
		cache, _ = store.Locate("XDG_CACHE_HOME", ".cache") // without a home, there is none
	}
	return state, cache, err
}

// version is set by the linker in a build from the Makefile.
var version string

// Version returns box's version.
func Version() string {
	if version != "" {
		return version
	}
	if build, ok := debug.ReadBuildInfo(); ok && build.Main.Version != "" && build.Main.Version != "(devel)" {
		return build.Main.Version
	}
	return "devel"
}

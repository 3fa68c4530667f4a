// Package supervisor is the process that builds jails, watches them and clears them
// away, and the caller's handle on that process.
//
// The supervisor has a user and a mount namespace of its own. That lets an ordinary user assemble a root,
// and start libcontainer without copying the binary. It outlives a caller that is killed, and cleans up
// after it. It leaves the parsing of a command's bytes to its two helpers, the gateway and the worker.
package supervisor

import (
	"encoding/json"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"box/policy"
	"box/receipt"
	"box/sandbox/internal/backend"
	"box/sandbox/internal/image/cache"
	"box/sandbox/internal/jail/idmap"
	"box/sandbox/internal/monitor/audit"
	"box/sandbox/internal/monitor/limits"
	"box/sandbox/internal/net/gateway"
	"box/sandbox/internal/net/netns"
	"box/sandbox/internal/net/secrets"
	"box/sandbox/internal/plan"
	"box/sandbox/internal/state/store"
	"box/sandbox/internal/workspace/baseline"
	"box/sandbox/internal/workspace/fetch"
)

const controlFD = 3

// Protocol counts the releases that added a message. See BoxStatus.
const Protocol = 4

// TakesDescriptors is the first Protocol with a Command's Descriptors and InputFile.
const TakesDescriptors = 2

// TakesFreeze is the first with Freeze, Thaw, Measure and Connect.
const TakesFreeze = 3

// TakesDone is the first with Done, and so the first whose named box takes more than one command on a connection.
const TakesDone = 4

// Setup is all that a new supervisor needs to build a jail. Its two parts are the first two messages, so that libcontainer
// starts while the plan is made. Messages to it travel as gob, which unlike JSON keeps arguments and paths that are not UTF-8.
type Setup struct {
	Outline
	Details
}

// Outline is what is known before the plan.
type Outline struct {
	ID     string
	Store  store.Store
	Policy policy.Policy
	// Workspace and Owners are as the plan will have them. They decide who the jail's processes are on the host.
	Workspace string
	Owners    idmap.Owners
	// Clones gives each command a fresh jail, cloned from the template. Otherwise there is one
	// jail, which ends with its first command unless it has a Live layer.
	Clones bool
	// Warm is true if those commands are plain runs, and not jobs.
	Warm bool
	// RuntimeDir is the caller's XDG_RUNTIME_DIR.
	RuntimeDir string
	// Console is the host path of a single command's pty, or "".
	Console string
	// Live and Frozen are a named box's layers. Jobs can start from frozen ones too.
	Live   string
	Frozen []string
	// ForAgent is true for a named box whose commands may bring a Login.
	ForAgent bool
	// Began, Applies and Applied are as in baseline.Box.
	Began   time.Time
	Applies []baseline.Span
	Applied string
	// Home is the folder of the supervisor's socket, or "" if it serves only the caller that started it.
	// With an Idle time, it outlasts that caller until it has had no command for so long.
	Home string
	Idle time.Duration
}

// Details is the rest of a Setup.
type Details struct {
	Plan plan.Plan
	Host gateway.Host
	// Session is the folder that a single command shares with others, or "".
	Session string
	// KeepRoot is where a single command's changes to its image go if it succeeds, or "".
	KeepRoot string
}

// Order is any later message to the supervisor. A named box's supervisor outlasts an upgrade and
// skips the fields that it lacks, so a guard must not rest on a new one.
type Order struct {
	// Filter follows the Setup, so that it is compiled while the jail is built.
	// KernelFilter is for a guest kernel's own processes.
	Filter, KernelFilter []byte
	// Unassisted is true inside another sandbox that has the one seccomp listener that the kernel allows.
	Unassisted bool
	Command    *Command
	// Control is for a named box, but a Warm template takes a Status too, and then makes the jail for the ID and
	// the Limits of the Command, which may follow in full. A Checkpoint may fill Layer, and an Update has a Policy.
	Control Control
	Layer   string
	Port    uint16
	Policy  *policy.Policy

	// Signal is passed on to the command. With Cancel, a kill follows after the grace period.
	Signal syscall.Signal
	Cancel bool
	// Exceeded stops the run for a limit that the caller watches.
	Exceeded string
	// Broken is the place, among a Command's attached files, of an output whose reader has gone. Closing it gives the command SIGPIPE.
	Broken int
	// Done says that the caller has read all that it will of the last command's outputs.
	Done bool
	// Login replaces the command's own.
	Login *secrets.Secret
	// Answer follows a Report's Question.
	Answer Answer
	// Terminal says how to restore the caller's terminal, should the caller die.
	Terminal *TerminalModes
}

// Command is one command. Attached are its three streams, then the caller's
// terminal if Keyboard is set, and then the outputs' other ends if it may leave processes.
// After those, and not counted in Attached, come its Descriptors, its InputFile, and the file that takes a Fetch.
type Command struct {
	ID   string
	Args []string
	Dir  string
	// User is nil unless the command is another of a multi-user image's users than the jail's.
	User *cache.User
	// Env is the caller's, of which the policy passes a part. Set goes on top.
	Env    []string
	Set    map[string]string
	Limits policy.Limits
	// Given holds a job's files, by their paths in the jail. Fetch is nil unless it returns some.
	Given map[string]string
	Fetch *fetch.Request
	// IsAgent ends the box with its last command. Login is one more sealed value, for as long as this one runs.
	IsAgent bool
	Login   *secrets.Secret
	// NullStdin gives the command /dev/null in place of the stream.
	NullStdin bool
	Keyboard  bool
	// Descriptors has the numbers at which the command gets more pipes.
	Descriptors []int
	// InputFile is true if the caller's stdin is a file, to be shown in place of the stream.
	InputFile bool
	// ReportsPid asks for a Report with the pid.
	ReportsPid bool
	Attached   int
}

// Control is something that a named box's supervisor does between commands.
type Control int

// The values of Control.
const (
	Status Control = iota + 1
	// Pause holds the box's processes still until the caller hangs up.
	Pause
	// Checkpoint stops the supervisor if the box has no processes, and else copies its live layer.
	Checkpoint
	// Stop ends the box's processes and the supervisor. Abandon does so without syncing the layers to disk.
	Stop
	Abandon
	// Record stores the baselines of all the paths that the box has written so far.
	Record
	// Update puts in force what it can of a new policy. For the rest the box stops, at once or with its last command.
	Update
	// StopIfUnused is Stop, unless a command is running.
	StopIfUnused
	// Seal returns the Args of the order's Command with placeholders for the values that the box has.
	Seal
	// Freeze holds the box's processes still until Thaw.
	Freeze
	Thaw
	// Measure fills the status's Usage.
	Measure
	// Connect comes with a socket, over which it sends a connection to the order's Port.
	Connect
)

// BoxStatus answers a Control.
type BoxStatus struct {
	// Protocol is 0 from a supervisor of the first release, which reports no pid, and has no file calls and no Update.
	Protocol            int
	Commands, Processes int
	// Stopped is true once nothing can write to the live layer.
	Stopped bool
	Failure string
	// Waiting lists the keys of an Update that need a restart.
	Waiting []string
	// Sealed answers a Seal. It is nil from a supervisor of an earlier release.
	Sealed []string
	Usage  limits.Usage
	// Denied has the network refusals that are in no receipt yet.
	Denied []receipt.Denial
}

// Answer is the user's. It is never zero, which gob would not send.
type Answer int

// The values of Answer.
const (
	No Answer = iota + 1
	Yes
)

// TerminalModes are the caller's terminal before and after box made it raw.
type TerminalModes struct{ Original, Raw unix.Termios }

// Report is a message from the supervisor. It travels as JSON, which unlike gob
// keeps a measured zero apart from null. Only LeftBehind can follow the outcome.
type Report struct {
	// Ready says that a supervisor of many commands takes them now, and Accepted that it has taken one.
	Ready, Accepted bool
	// Protocol comes with Accepted, from TakesDone on.
	Protocol int
	Status   *BoxStatus
	// Pid says that the command has started, if it ReportsPid.
	Pid       int
	Suspended bool
	// NeedsPipe asks the caller to feed its InputFile through the stream.
	NeedsPipe bool
	// Question is for the user to answer with yes or no.
	Question string
	Outcome  *Outcome
	// LeftBehind has warnings from the clearing away of a single command's jail.
	LeftBehind []string
}

// PrepareReports is for an idle moment. The JSON package takes a millisecond to learn these types, which would else delay the outcome.
func PrepareReports() {
	text, _ := json.Marshal(Report{Outcome: &Outcome{}})
	_ = json.Unmarshal(text, &Report{})
}

// Outcome is the facts of a run.
type Outcome struct {
	// Failure says what box could not do. With Refused, the policy forbade going on.
	Failure string
	Refused bool
	// Built is true once the jail was complete. An earlier failure may mean that the host forbids jails.
	Built bool
	// ExecError is why exec failed, in a jail that was complete.
	ExecError syscall.Errno
	Status    *syscall.WaitStatus
	// Module is zero unless the command is one.
	Module backend.Loaded `json:",omitzero"`
	// Canceled is the signal that ended the run from outside.
	Canceled syscall.Signal
	// Exceeded is the limit for which the run was stopped, and Hits all that were hit.
	Exceeded string
	Hits     []string

	Usage          receipt.Usage
	Limits         map[string]receipt.Limit
	Changes        receipt.Changes
	ProcessesEnded *int
	Fetched        *fetch.Result
	// Commit is the workspace's HEAD. It is set for a named box's command and for a job. A plain run's caller reads HEAD itself.
	Commit string
	// PolicySHA256 is set for a named box's command.
	PolicySHA256 string
	Denied       []receipt.Denial
	Network      netns.Summary
	Audit        *audit.Report
	Warnings     []string
	// These are as in the receipt.
	Dropped          []receipt.Dropped
	DroppedTotal     int
	Stale, Unmatched []string
	// VM is nil unless the command ran in a virtual machine.
	VM *receipt.VM
	// NoCgroup says why a limit has no cgroup. RunsAsRoot is true if a root caller's jail had to run as uid 0.
	NoCgroup   string
	RunsAsRoot bool
}

// Package keeper is the process that builds one jail, watches it and clears it
// away, and the caller's handle on that process.
//
// The keeper has a user and a mount namespace of its own. That lets an ordinary
// user assemble the root, read whatever the command wrote regardless of its
// mode, and start libcontainer without copying the binary. It also outlives a
// caller that is killed, and cleans up after it.
package keeper

import (
	"syscall"

	"golang.org/x/sys/unix"

	"box/policy"
	"box/receipt"
	"box/sandbox/internal/clerk"
	"box/sandbox/internal/egress"
	"box/sandbox/internal/store"
	"box/sandbox/internal/view"
)

// The keeper's descriptors.
const (
	controlFD = 3 + iota
	stdinFD
	stdoutFD
	stderrFD
	// terminalFD is the caller's own terminal, which never enters the jail.
	terminalFD
)

// Plan is all that the keeper needs to build a jail.
type Plan struct {
	ID     string
	Store  store.Store
	Policy policy.Policy
	View   view.View
	Args   []string
	// RuntimeDir is the caller's XDG_RUNTIME_DIR.
	RuntimeDir string
	// NullStdin gives the command /dev/null in place of the stream.
	NullStdin bool
	// Console is the host path of the command's pty, or "".
	Console string
	Host    egress.Host
	// CanAsk is true if the caller has a user to put questions to.
	CanAsk bool
}

// Order is a message to the keeper. It travels as gob, which unlike JSON keeps
// arguments and paths that are not UTF-8. The plan comes first.
type Order struct {
	Plan *Plan
	// Task comes in place of a plan, for work on the store.
	Task *clerk.Task
	// Filter follows the plan, so that it is compiled while the jail is built.
	Filter []byte
	// Unassisted says that the filter can have no listener.
	Unassisted bool
	// Signal is passed on to the command. With Cancel, a kill follows after the grace period.
	Signal syscall.Signal
	Cancel bool
	// Exceeded stops the run for a limit that the caller watches.
	Exceeded string
	// Answer follows a Report's Question.
	Answer Answer
	// Terminal says how to restore the caller's terminal, should the caller die.
	Terminal *TerminalModes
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

// Report is a message from the keeper. It travels as JSON, which unlike gob
// keeps a measured zero apart from null. The outcome comes last.
type Report struct {
	Suspended bool
	// Question is for the user to answer with yes or no.
	Question string
	Outcome  *Outcome
	// Progress, as done and total, and Result answer a task.
	Progress *[2]int
	Result   *clerk.Result
}

// Outcome is the facts of a run.
type Outcome struct {
	// Failure says what box could not do. With Refused, the policy forbade going on.
	Failure string
	Refused bool
	// Built is true if the jail stood, so that a failure is not the host's refusal.
	Built bool
	// ExecError is why the program could not be started in a whole jail.
	ExecError syscall.Errno
	Status    *syscall.WaitStatus
	// Canceled is the signal that ended the run from outside.
	Canceled syscall.Signal
	// Exceeded is the limit for which the run was stopped, and Hits all that were hit.
	Exceeded string
	Hits     []string

	Usage          receipt.Usage
	Limits         map[string]receipt.Limit
	Changes        receipt.Changes
	ProcessesEnded *int
	Denied         []receipt.Denial
	Network        egress.Summary
	Warnings       []string
	// NoCgroup says why a limit has no cgroup. RunsAsRoot is true if root had no stand-in.
	NoCgroup   string
	RunsAsRoot bool
}

// Package backend is the interface between the supervisor and the kernel on which commands run.
// Every backend works inside the same jail, so the mounts, the cgroup and the network do not depend on it.
package backend

import (
	"os"

	"box/policy"
	"box/sandbox/internal/jail/cgroup"
	"box/sandbox/internal/jail/idmap"
	"box/sandbox/internal/jail/pid1"
)

// A Backend is one value of the policy's isolation. supervisor/backend.go has the table of them.
type Backend interface {
	Traits() Traits
	// Programs returns the host's programs that Start runs in the jail, or says how to install them.
	Programs() ([]string, error)
	// Filters compiles the seccomp filters for the command and for a guest kernel's host processes.
	// assisted is false if the host has no seccomp listener to give.
	Filters(p *policy.Policy, assisted bool) (command, kernel []byte, err error)
	// Start returns once the kernel can take a command.
	Start(Jail) (Kernel, error)
}

// Jail is a finished jail, in which nothing runs yet.
type Jail struct {
	Init  *pid1.Init
	Group *cgroup.Group
	// Top is where the supervisor sees the jail's outer root.
	Top string
	// Programs and Filter are what the Backend returned for a guest kernel.
	Programs []string
	Filter   []byte
	// Console is the terminal of the jail's only command, or nil.
	Console *os.File
	// Named is true for a named box.
	Named bool
	// SharesNetwork is true if the command must reach the jail's network namespace, where the gateway listens.
	SharesNetwork bool
	// HasPeers is true if other jails of a session expect to share its loopback.
	HasPeers bool
	// Limits are the jail's. IDs and User say who a multi-user image's root is, and else User is nil.
	Limits policy.Limits
	IDs    idmap.Map
	User   *pid1.User
	// Assist answers a seccomp listener until it ends, and Resolve answers a DNS query.
	Assist  func(listener *os.File)
	Resolve func(query []byte) []byte
}

// A Kernel runs the commands of one jail.
type Kernel interface {
	// Init leads to the PID 1 that starts commands.
	Init() *pid1.Conn
	// Warnings go into each command's receipt.
	Warnings() []string
	// Processes lists those of a guest, in the form of processes.c.
	Processes() []byte
	// Flush returns a channel that closes when all that a command has written so far is in its streams.
	// It is nil where commands write to those themselves.
	Flush(streams []*os.File) <-chan struct{}
	// Failure says why the connection to Init ended unasked.
	Failure() error
	// Close ends a guest kernel's host processes.
	Close()
}

// Package native runs commands on the host's kernel, as children of the jail's own PID 1.
package native

import (
	"errors"
	"os"

	"box/policy"
	"box/sandbox/internal/backend"
	"box/sandbox/internal/jail/pid1"
	"box/sandbox/internal/jail/seccomp"
)

// Backend is the isolation "namespaces".
type Backend struct{}

// Traits lists every feature but a seed.
func (Backend) Traits() backend.Traits {
	return backend.Traits{
		Features: backend.OfLinux | backend.Audit | backend.CommandRules | backend.PidsByCgroup | backend.CPUsByPausing |
			backend.DirectChanges | backend.NamedBoxes | backend.MultiUser | backend.FilteredRoot,
	}
}

// Programs returns none.
func (Backend) Programs() ([]string, error) { return nil, nil }

// Filters returns the command's alone.
func (Backend) Filters(p *policy.Policy, assisted bool) (command, kernel []byte, err error) {
	command, err = seccomp.Compile(p, assisted)
	return command, nil, err
}

// Start has nothing to boot.
func (Backend) Start(j backend.Jail) (backend.Kernel, error) { return kernel{j.Init.Conn}, nil }

type kernel struct{ conn *pid1.Conn }

func (k kernel) Init() *pid1.Conn { return k.conn }
func (kernel) Warnings() []string { return nil }
func (kernel) Processes() []byte  { return nil }
func (kernel) Close()             {}
func (kernel) Failure() error {
	return errors.New("the jail's PID 1 was killed, and the command with it")
}
func (kernel) Flush([]*os.File) <-chan struct{} { return nil }

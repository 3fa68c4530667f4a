package cmd

// What the command line does differently in a runner, where it stands in for a client's own process.

import (
	"errors"
	"slices"

	"box/cmd/internal/resident"
	"box/policy"
	"box/receipt"
	"box/sandbox"
)

// client is nil in a normal box.
var client *resident.Request

// templates is nil, which runs each command cold, unless the dispatcher is warm.
func templates() *sandbox.Templates {
	if client == nil {
		return nil
	}
	return client.Templates
}

// readsClientsFile reports whether this is a runner, and a secret is in a file that only its client can open.
func readsClientsFile(p *policy.Policy) bool {
	for _, secret := range p.Secrets {
		if client != nil && resident.NamesOwnFile(secret.FromFile) { // guard: a secret in the caller's descriptor goes cold
			return true
		}
	}
	return false
}

type handler struct{}

func (handler) IfLost(args []string) int {
	if args[0] == "hook" && slices.Contains(args, "check") { // guard: a hook whose runner dies blocks
		return exitBlocks
	}
	return receipt.ExitBoxFailed
}

func (handler) Run(q *resident.Request) (int, error) {
	isCall := len(q.Args) > 1 && q.Args[0] == "hook" && slices.Contains([]string{"check", "exec", "shell"}, q.Args[1])
	if q.Args[0] != "run" && !isCall {
		return 0, resident.ErrDeclined
	}
	client = q
	err := execute(q.Args)
	if errors.Is(err, resident.ErrDeclined) {
		return 0, err
	}
	return exitCodeOf(err), nil
}

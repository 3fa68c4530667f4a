package cmd

import (
	"fmt"
	"os"

	"box/policy"
	"box/sandbox"
)

// project is the policy and the workspace that apply in the current folder.
type project struct {
	policy *policy.Policy
	// file is "" for the defaults.
	file       string
	discovered bool
	workspace  string
}

// findProject loads the named policy file, or else the one that it discovers.
func findProject(named string) (*project, error) {
	here, err := os.Getwd()
	if err != nil {
		return nil, fmt.Errorf("cannot find the current folder: %w", err)
	}
	return findProjectFrom(here, named)
}

func findProjectFrom(here, named string) (*project, error) {
	found, err := policy.Discover(here)
	if err != nil {
		return nil, err
	}
	p := &project{policy: policy.Default(), file: named}
	if named == "" {
		p.file, p.discovered = found.File, found.File != ""
	} else {
		found.File = ""
	}
	p.workspace = found.Workspace(here)
	if p.file != "" {
		p.policy, err = policy.Load(p.file)
	}
	return p, err
}

// checkTrust refuses a discovered policy that asks for more than it was given.
func (p *project) checkTrust() error {
	if !p.discovered || len(p.policy.Asks()) == 0 {
		return nil
	}
	trusted, err := sandbox.TrustStore()
	if err != nil {
		return err
	}
	return trusted.Check(p.policy)
}

func firstOrEmpty(args []string) string {
	if len(args) == 0 {
		return ""
	}
	return args[0]
}

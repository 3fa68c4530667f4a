package cmd

import (
	"cmp"
	"errors"

	"github.com/spf13/pflag"

	"box/policy"
	"box/sandbox"
)

// placeFlags choose the policy and the workspace of a jail.
type placeFlags struct {
	policyFlags
	workspace string
	// adjust changes the policy before the flags do.
	adjust func(*policy.Policy) error
}

func (f *placeFlags) register(flags *pflag.FlagSet) {
	f.policyFlags.register(flags)
	flags.StringVar(&f.workspace, "workspace", "", "`DIR` that it works on (default: the policy's folder, else the repository, else here)")
}

// openBox returns a box, and its policy with the flags laid over it.
func (f *placeFlags) openBox(name string) (*sandbox.Box, *policy.Policy, error) {
	if f.file != "" || f.workspace != "" {
		return nil, nil, errors.New("a box keeps the policy and the workspace that it was created with; leave --policy and --workspace out")
	}
	box, err := sandbox.OpenBox(name)
	if err != nil {
		return nil, nil, err
	}
	p := box.Policy()
	return box, p, f.complete(p)
}

func (f *placeFlags) complete(p *policy.Policy) error {
	if f.adjust != nil {
		if err := f.adjust(p); err != nil {
			return err
		}
	}
	return f.applyTo(p)
}

func (f *placeFlags) project() (*project, error) {
	p, err := findProject(f.file)
	if err == nil {
		err = p.checkTrust() // guard: trust
	}
	if err != nil {
		return nil, err
	}
	p.workspace = cmp.Or(f.workspace, p.workspace)
	f.top = p.workspace
	return p, f.complete(p.policy)
}

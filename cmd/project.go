package cmd

import (
	"cmp"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/pflag"

	"box/policy"
	"box/sandbox"
)

// project is the policy and the workspace that apply in the current folder.
type project struct {
	policy *policy.Policy
	// file is the project's policy, and userFile the user's own below it. Each is "" if there is none.
	file, userFile string
	discovered     bool
	workspace      string
}

// findProject loads the named policy file alone, or else the user's own and the one that it discovers.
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
	if named != "" {
		found.File = ""
		p := &project{file: named, workspace: found.Workspace(here)}
		p.policy, err = policy.Load(named)
		return p, err
	}
	p, err := loadOverUsers(found.File)
	if err != nil {
		return nil, err
	}
	p.discovered, p.workspace = found.File != "", found.Workspace(here)
	return p, nil
}

// loadOverUsers loads the user's own policy, and a project's file over it. file may be "".
func loadOverUsers(file string) (*project, error) {
	users, err := policy.LoadUser()
	if err != nil {
		return nil, err
	}
	p := &project{policy: cmp.Or(users, policy.Default())}
	if users != nil {
		p.userFile = policy.UserFile()
	}
	// In the folder of the user's own policy, the search finds that very file.
	if file != "" && !sameFile(file, policy.UserFile()) {
		p.file = file
		p.policy, err = policy.LoadOver(users, file)
	}
	return p, err
}

// sameFile is false if either is missing.
func sameFile(a, b string) bool {
	first, _ := os.Stat(a)
	second, _ := os.Stat(b)
	return os.SameFile(first, second)
}

// asks lists what the project's own file asks for.
func (p *project) asks() []policy.Setting {
	if p.file == "" {
		return []policy.Setting{}
	}
	return p.policy.Asks()
}

// checkTrust refuses a discovered policy that asks for more than the defaults, until `box trust` has accepted it.
func (p *project) checkTrust() error {
	if !p.discovered || len(p.asks()) == 0 {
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

// projectFlags choose the policy and the workspace of a jail.
type projectFlags struct {
	policyFlags
	workspace string
}

func (f *projectFlags) register(flags *pflag.FlagSet) {
	f.policyFlags.register(flags)
	flags.StringVar(&f.workspace, "workspace", "", "`DIR` that it works on (default: the policy's folder, else the repository, else here)")
}

// projectOrBox is project if name is "". Otherwise it returns that named box, and its policy with the flags applied.
func (f *projectFlags) projectOrBox(name string) (*project, *sandbox.Box, error) {
	if name == "" {
		p, err := f.project()
		return p, nil, err
	}
	if f.file != "" || f.workspace != "" {
		return nil, nil, errors.New("a box keeps the policy and the workspace that it was created with; leave --policy and --workspace out")
	}
	box, err := sandbox.OpenBox(name)
	if err != nil {
		return nil, nil, err
	}
	p := &project{policy: box.Policy()}
	return p, box, f.applyTo(p)
}

// projectForPrograms is project for a command of box's that starts a shell or other programs of its own choice.
func (f *projectFlags) projectForPrograms(command string) (*project, error) {
	p, err := f.project()
	if err != nil {
		return nil, err
	}
	return p, needPrograms(p.policy, command)
}

func needPrograms(p *policy.Policy, command string) error {
	if p.Isolation == policy.Wasm {
		return fmt.Errorf("box %s starts Linux programs, and isolation wasm runs only modules; choose another isolation", command)
	}
	return nil
}

// project returns the trusted policy, with the flags applied, and the workspace.
func (f *projectFlags) project() (*project, error) {
	p, err := findProject(f.file)
	if err == nil {
		err = p.checkTrust() // guard: trust
	}
	if err != nil {
		return nil, err
	}
	p.workspace = cmp.Or(f.workspace, p.workspace)
	if err = f.applyTo(p); err == nil && f.workspace != "" && !p.policy.Filesystem.OnHost() {
		err = errors.New("the jail is to have no host folder as its workspace; leave --workspace out")
	}
	return p, err
}

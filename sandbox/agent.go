package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"box/policy"
	"box/receipt"
	"box/sandbox/internal/net/secrets"
	"box/sandbox/internal/plan"
	"box/sandbox/internal/state/boxes"
	"box/sandbox/internal/supervisor"
)

// Agent is what a coding agent's box has of the user's set-up. The box stores it, so it must hold no secret.
type Agent struct {
	// Folder is the agent's own on the host. The box has a private one in its place, which lasts.
	Name, Folder string
	// Files are in that folder, by name, each until the agent writes its own version.
	Files map[string]string
	// LoginFile is one more, which holds LoginText and is read-only.
	LoginFile, LoginText string
	// Shown lists host folders to show copy-on-write, Linked the links in those whose targets to show read-only, and Hidden the files that no grant may show.
	Shown, Linked, Hidden []string
	// Variables can hold a login. Their values become placeholders for every command of the box.
	Variables []string
}

// Login is what lets an agent call its model.
type Login struct {
	// Value goes to Hosts in place of Placeholder(Name), as a sealed secret's does, until the command ends. It is "" for a model that asks for none.
	Name, Value string
	Hosts       []string
	// Renewed brings new values while the command runs. It may be nil.
	Renewed <-chan string
	// Unsealed says why the command gets the real login in another way. Nothing is sealed then, and the receipt says so.
	Unsealed string
}

// Placeholder returns what a command sees of a sealed secret or a login.
func Placeholder(name string) string { return secrets.Secret{Name: name}.Placeholder() }

// AgentOptions describe one start of an agent.
type AgentOptions struct {
	// Workspace is the folder that it works on, by default the current one.
	Workspace string
	Agent     Agent
	// Login is only kept out of what the box stores. RunAgent is what gives it.
	Login Login
	// Changes repeats the parts of the policy that win over the box's updates, for this start.
	Changes []Change
}

// OpenAgentBox makes a box for an agent, or gives the one that an earlier call made this policy and set-up.
// Its files stay, and so do its updates and what it hides. The policy's changes may be Direct.
func OpenAgentBox(ctx context.Context, name string, p *policy.Policy, options AgentOptions) (*Box, error) {
	if mode := p.Filesystem.Changes; mode != policy.Hold && mode != policy.Direct {
		return nil, fmt.Errorf("an agent's changes are hold or direct, not %s", mode)
	}
	b, err := OpenBox(name)
	if err != nil {
		// It fails in its turn for a box that is there but cannot be read.
		b, err = createBox(ctx, name, options.toStore(p.Clone()), (*plan.Agent)(&options.Agent), BoxOptions{Workspace: options.Workspace})
		if !errors.As(err, new(*boxes.TakenError)) {
			return b, err
		}
		b, err = OpenBox(name)
	}
	if err == nil {
		err = b.checkRefit(ctx, p, options.Agent.Name, options.Workspace)
	}
	if err == nil {
		err = b.locked(func(stored *boxes.Box) error { return b.refit(ctx, stored, p.Clone(), &options) })
	}
	if err != nil {
		return nil, err
	}
	return b, nil
}

// toStore takes the logins out of a policy's variables, and orders its hide rules so that two starts can be compared.
func (o *AgentOptions) toStore(p *policy.Policy) *policy.Policy {
	logins := loginsInEnvironment((*plan.Agent)(&o.Agent))
	if o.Login.Value != "" {
		logins = logins.With(secrets.Secret{Name: o.Login.Name, Value: o.Login.Value})
	}
	for name, value := range p.Env.Set {
		p.Env.Set[name] = logins.Seal([]string{value})[0] // guard: a login in the policy's variables
	}
	p.Filesystem.Hide = slices.Compact(slices.Sorted(slices.Values(p.Filesystem.Hide)))
	return p
}

// loginsInEnvironment returns those that this process has. They have no hosts, and so serve only to be replaced.
func loginsInEnvironment(agent *plan.Agent) (logins secrets.Secrets) {
	for _, name := range cmp.Or(agent, &plan.Agent{}).Variables {
		if value, err := secrets.Clean(os.Getenv(name), name); err == nil {
			logins = logins.With(secrets.Secret{Name: name, Value: value})
		}
	}
	return logins
}

// Agent returns the name of the agent that the box is for, or "".
func (b *Box) Agent() string { return cmp.Or(b.stored.Agent, &plan.Agent{}).Name }

// LatestAgentsBox names the box of the agent that was last started on the workspace.
// It is "" if there is none, if that one writes directly, or if a run has changed something since.
func (h *History) LatestAgentsBox() string {
	latest := &boxes.Box{}
	for _, name := range boxes.Names(h.store) {
		stored, err := boxes.Load(h.store, name)
		if err == nil && stored.Agent != nil && h.runs.IsOf(stored.Workspace) && stored.Opened.After(latest.Opened) {
			latest = stored
		}
	}
	if latest.Policy.Filesystem.Changes != policy.Hold || h.runs.ChangedSince(latest.Opened) {
		return ""
	}
	return latest.Name
}

func (b *Box) checkRefit(ctx context.Context, p *policy.Policy, agent, workspace string) error {
	const another = "give this one another --name"
	was := &b.stored.Policy
	switch workspace = newRun(nil, Command{Workspace: workspace}).command.Workspace; {
	case b.Agent() != agent || plan.Destination(b.Workspace()) != plan.Destination(workspace): // guard: a box is for one agent and workspace
		return fmt.Errorf("box %s is for %s in %s; %s", b.Name(), cmp.Or(b.Agent(), "no agent"), b.Workspace(), another)
	case was.Isolation != p.Isolation:
		return fmt.Errorf("box %s keeps its isolation; give --isolation %s, or %s", b.Name(), was.Isolation, another)
	case was.Filesystem.Changes == policy.Direct || p.Filesystem.Changes == policy.Hold:
		return nil
	}
	files, err := (&History{store: b.stored.Store}).Stat(ctx, b.Name())
	if slices.ContainsFunc(files, func(f FileStat) bool { return !f.Protected }) { // guard: direct mode hides no held change
		return fmt.Errorf("box %s holds changes, which the agent would not see in direct mode; take them with `box apply %[1]s`, or %s", b.Name(), another)
	}
	return err
}

// refit restarts a locked box, so that it has the user's settings as they are now. One that is running a command is joined as it is.
func (b *Box) refit(ctx context.Context, stored *boxes.Box, p *policy.Policy, options *AgentOptions) error {
	for _, c := range stored.Changes {
		_ = Change(c).applyTo(p) // what was revoked may be gone from the policy too
	}
	for _, c := range options.Changes {
		_ = c.applyTo(p) // p has those that cannot be changed
	}
	// The box's copy of git's index goes on treating a file as hidden, so it has to stay so.
	p.Filesystem.Hide = append(p.Filesystem.Hide, stored.Policy.Filesystem.Hide...)
	r := runFor(stored, options.toStore(p))
	if err := r.sealSecrets(); err != nil {
		return err
	}
	stored.Opened = time.Now()
	defer func() { b.stored.Record = stored.Record }()
	status, hangUp := control(stored, supervisor.StopIfUnused, "")
	if hangUp(); status == nil || status.Stopped {
		stored.Policy, stored.Agent = *r.policy, (*plan.Agent)(&options.Agent)
		return inOrder(stored.Save, func() error { return start(ctx, stored) })
	}
	if r.policy.SHA256() != options.toStore(stored.Policy.Clone()).SHA256() || options.Agent.LoginText != stored.Agent.LoginText { // guard: an agent joins only its own policy
		return fmt.Errorf("box %s is running a command with another policy or login; let that end, or give this one another --name", stored.Name)
	}
	return stored.Save()
}

// RunAgent is Run for the client in an agent's box. The box stops once it has no other command, which ends the processes that the agent left.
func (b *Box) RunAgent(ctx context.Context, p *policy.Policy, command Command, login Login) (*receipt.Receipt, error) {
	r := b.newRun(p, command)
	r.login, r.receipt.Agent = &login, &receipt.Agent{Name: b.Agent(), Login: receipt.Sealed}
	if login.Unsealed == "" && login.Value == "" {
		r.receipt.Agent.Login = receipt.NoLogin
	} else if login.Unsealed != "" {
		r.receipt.Agent.Login, r.withheld = receipt.Unsealed, nil
		r.warn("the agent had its real login, which was not sealed: " + login.Unsealed) // guard: an unsealed login is in the receipt
	}
	err := r.execute(ctx)
	return r.receipt, err
}

// checkLogin refuses a login that the gateway could not seal.
func (r *run) checkLogin() (err error) {
	switch {
	case r.login == nil:
	case r.receipt.Agent.Name == "":
		err = fmt.Errorf("box %s was not made for an agent", r.receipt.Box)
	case r.sealedLogin() != nil:
		r.login.Value, err = secrets.Clean(r.login.Value, "the login")
	}
	return err
}

// sealedLogin returns nil if there is none to seal.
func (r *run) sealedLogin() *secrets.Secret {
	if r.login == nil || r.login.Unsealed != "" || r.login.Value == "" {
		return nil
	}
	return &secrets.Secret{Secret: policy.Secret{Hosts: r.login.Hosts}, Name: r.login.Name, Value: r.login.Value}
}

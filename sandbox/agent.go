package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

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
	// Shown lists host folders to show copy-on-write, and Hidden the files that no grant may show.
	Shown, Hidden []string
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

// OpenAgentBox makes a box for an agent, or gives the one that an earlier call made this policy
// and set-up. Its files stay, and its updates are made again. The policy's changes may be Direct.
func OpenAgentBox(ctx context.Context, name string, p *policy.Policy, agent Agent, options BoxOptions) (*Box, error) {
	if mode := p.Filesystem.Changes; mode != policy.Hold && mode != policy.Direct {
		return nil, fmt.Errorf("an agent's changes are hold or direct, not %s", mode)
	}
	b, err := OpenBox(name)
	if err != nil {
		// It fails in its turn for a box that is there but cannot be read.
		if b, err = createBox(ctx, name, p, (*plan.Agent)(&agent), options); errors.As(err, new(*boxes.TakenError)) {
			b, err = OpenBox(name)
		} else {
			return b, err
		}
	}
	if err == nil {
		err = b.checkRefit(ctx, p, agent.Name, options.Workspace)
	}
	if err == nil {
		err = b.locked(func(stored *boxes.Box) error { return b.refit(ctx, stored, p.Clone(), (*plan.Agent)(&agent)) })
	}
	if err != nil {
		return nil, err
	}
	return b, nil
}

// Agent returns the name of the agent that the box is for, or "".
func (b *Box) Agent() string { return cmp.Or(b.stored.Agent, &plan.Agent{}).Name }

// LatestAgentsBox names the box in which an agent last worked on the workspace. It is "" if there is none, or a run has changed something since.
func (h *History) LatestAgentsBox() string {
	holding := slices.DeleteFunc(boxes.Names(h.store), func(name string) bool {
		stored, err := boxes.Load(h.store, name)
		return err != nil || stored.Agent == nil || stored.Policy.Filesystem.Changes != policy.Hold
	})
	if len(holding) == 0 {
		return ""
	}
	return h.runs.LatestAgentsBox(holding)
}

func (b *Box) checkRefit(ctx context.Context, p *policy.Policy, agent, workspace string) error {
	const another = "give this one another --name"
	was := &b.stored.Policy
	switch workspace = newRun(nil, Command{Workspace: workspace}).command.Workspace; {
	case b.Agent() != agent || plan.Destination(b.Workspace()) != plan.Destination(workspace): // guard: a box is for one agent and workspace
		return fmt.Errorf("box %s is for %s in %s; %s", b.Name(), cmp.Or(b.Agent(), "no agent"), b.Workspace(), another)
	case was.Isolation != p.Isolation:
		return fmt.Errorf("box %s has the isolation %s; %s", b.Name(), was.Isolation, another)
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
func (b *Box) refit(ctx context.Context, stored *boxes.Box, p *policy.Policy, agent *plan.Agent) error {
	for _, c := range stored.Changes {
		_ = Change(c).applyTo(p) // what was revoked may be gone from the policy too
	}
	r := runFor(stored, p)
	if err := r.sealSecrets(); err != nil {
		return err
	}
	status, hangUp := control(stored, supervisor.StopIfUnused, "")
	if hangUp(); status != nil && !status.Stopped {
		if r.policy.SHA256() != stored.Policy.SHA256() || agent.LoginText != stored.Agent.LoginText { // guard: an agent joins only its own policy
			return fmt.Errorf("box %s is running a command with another policy or login; let that end, or give this one another --name", stored.Name)
		}
		b.stored.Record = stored.Record
		return nil
	}
	stored.Policy, stored.Agent = *r.policy, agent
	if err := inOrder(stored.Save, func() error { return start(ctx, stored) }); err != nil {
		return err
	}
	b.stored.Record = stored.Record
	return nil
}

// RunAgent is Run for the client in an agent's box. The box stops once it has no other command, which ends the processes that the agent left.
func (b *Box) RunAgent(ctx context.Context, p *policy.Policy, command Command, login Login) (*receipt.Receipt, error) {
	r := b.newRun(p, command)
	r.login, r.receipt.Agent = &login, &receipt.Agent{Name: b.Agent(), Login: receipt.Sealed}
	if login.Unsealed == "" && login.Value == "" {
		r.receipt.Agent.Login = receipt.NoLogin
	} else if login.Unsealed != "" {
		r.receipt.Agent.Login = receipt.Unsealed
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

package sandbox

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"box/policy"
	"box/receipt"
	"box/sandbox/internal/state/boxes"
	"box/sandbox/internal/supervisor"
)

// Change is one edit to a box's policy.
type Change struct {
	// Key and Value are as in Policy.Set, with absolute paths. A value of env.set is NAME=VALUE.
	Key, Value string
	// Revoke takes Value out of each list of grants, rules, ports or passed variables that has it. Key is then "".
	Revoke bool
}

// fixedKeys decide how a box's files are stored.
var fixedKeys = []string{"isolation", "image", "user", "multi_user", "filesystem.changes", "filesystem.image_workspace", "filesystem.no_workspace"}

func (c Change) applyTo(p *policy.Policy) error {
	if c.Revoke {
		found := false
		for _, list := range []*[]string{&p.Network.Allow, &p.Network.Publish, &p.Filesystem.Read, &p.Filesystem.Write, &p.Filesystem.OptionalRead, &p.Filesystem.OptionalWrite, &p.Env.Pass} {
			found = found || slices.Contains(*list, c.Value)
			*list = slices.DeleteFunc(slices.Clone(*list), func(item string) bool { return item == c.Value })
		}
		if !found {
			return fmt.Errorf("it has no rule, grant, port or variable %.200q", c.Value)
		}
		return nil
	}
	if c.Key == "env.pass" {
		delete(p.Env.Set, c.Value) // else that would win
	}
	if slices.Contains(fixedKeys, c.Key) {
		return fmt.Errorf("%s is fixed; for another, create another box", c.Key)
	}
	value := any(c.Value)
	if name, text, _ := strings.Cut(c.Value, "="); c.Key == "env.set" {
		value = map[string]string{name: text}
	}
	// A list that has the item already stays as it is, so that repeating an update restarts nothing.
	if slices.ContainsFunc(p.Settings(), func(s policy.Setting) bool {
		list, _ := s.Value.([]string)
		return s.Key == c.Key && slices.Contains(list, c.Value)
	}) {
		return nil
	}
	return p.Set(c.Key, value, "", "box update")
}

// Updated says when an update takes effect.
type Updated struct {
	// NeedRestart lists the keys that the running box could not take. The others are in force.
	NeedRestart []string `json:"need_restart"`
	// Restarted is true if the box was stopped for them, which ended so many processes. Otherwise it stops when its running commands have ended.
	Restarted      bool `json:"restarted"`
	ProcessesEnded int  `json:"processes_ended"`
}

// Update changes the box's policy. Network rules and ports reach the commands that are running, and variables
// and the limits timeout, cpu_time and output the next ones. Any other key needs a restart, which keeps the
// box's files. That waits for its running commands, unless now is true.
func (b *Box) Update(ctx context.Context, now bool, changes ...Change) (*Updated, error) {
	return b.update(now, func(stored *boxes.Box) error { return change(ctx, stored, changes) })
}

// SetPolicy replaces the box's policy, but for the keys that Update cannot change either, and the variables that p does not set.
// If the running box cannot take it, that is stopped at once.
func (b *Box) SetPolicy(ctx context.Context, p *policy.Policy) (*Updated, error) {
	return b.update(true, func(stored *boxes.Box) error {
		wanted, err := withFixedKeys(p, &stored.Policy)
		if err != nil {
			return err
		}
		stored.Policy, stored.Changes = *wanted, nil
		return change(ctx, stored, nil)
	})
}

// update edits the box's record, and saves it once the running box has taken its policy.
func (b *Box) update(now bool, edit func(*boxes.Box) error) (updated *Updated, err error) {
	err = b.locked(func(stored *boxes.Box) (err error) {
		if err = edit(stored); err == nil {
			updated, err = announce(stored, now)
		}
		if err != nil {
			return err
		}
		b.stored.Policy = stored.Policy
		return stored.Save()
	})
	if err != nil {
		return nil, fmt.Errorf("cannot update box %s: %w", b.Name(), err)
	}
	return updated, nil
}

func withFixedKeys(wanted, old *policy.Policy) (*policy.Policy, error) {
	p := wanted.Clone()
	for _, s := range old.Settings() {
		if !slices.Contains(fixedKeys, s.Key) {
			continue
		}
		if err := p.Set(s.Key, s.Value, "", s.Origin); err != nil {
			return nil, fmt.Errorf("%s: %w", s.Key, err)
		}
	}
	p.Env.Set = map[string]string{}
	maps.Copy(p.Env.Set, old.Env.Set)
	maps.Copy(p.Env.Set, wanted.Env.Set)
	return p, nil
}

// change edits a record's policy, and does not save it.
func change(ctx context.Context, stored *boxes.Box, changes []Change) error {
	changes, err := sealChanges(stored, changes) // guard: a secret that the updater lacks
	if err != nil {
		return err
	}
	wanted := stored.Policy.Clone()
	for _, c := range changes {
		if err := c.applyTo(wanted); err != nil {
			return err
		}
	}
	r := runFor(stored, wanted)
	r.withheld = loginsInEnvironment(stored.Agent)
	_ = r.sealSecrets() // the running box has the values, so this caller may lack them
	if _, err := r.rehearse(ctx); err != nil {
		return err
	}
	for _, c := range changes {
		c.Value = r.secrets.Seal([]string{c.Value})[0] // guard: a secret in an update
		stored.Changes = append(stored.Changes, boxes.Change(c))
	}
	stored.Policy = *r.policy
	return nil
}

// sealChanges keeps the box's secrets out of the variables that an update sets, which are stored.
func sealChanges(stored *boxes.Box, changes []Change) ([]Change, error) {
	changes = slices.Clone(changes)
	for i, c := range changes {
		if c.Key != "env.set" {
			continue
		}
		sealed, ok := sealInBox(stored, []string{c.Value})
		if !ok { // guard: an update that cannot be checked for secrets
			return nil, errors.New("a new variable is stored, and cannot be checked for the box's secrets without their values; set their variables in this shell")
		}
		changes[i].Value = sealed[0]
	}
	return changes, nil
}

// rehearse plans a jail and starts none, so that a policy under which the box could not start is never stored.
func (r *run) rehearse(ctx context.Context) (*supervisor.Setup, error) {
	defer func() { r.heldImage.Release() }()
	if err := inOrder(r.checkHost, r.openStore, func() error { return r.holdImage(ctx) }); err != nil {
		return nil, err
	}
	return r.makeSetup("")
}

// announce gives a locked box's policy to its supervisor, if it has one, and stops that if need be.
func announce(stored *boxes.Box, now bool) (*Updated, error) {
	updated := &Updated{NeedRestart: []string{}}
	status, hangUp := order(stored, supervisor.Order{Control: supervisor.Update, Policy: &stored.Policy})
	switch hangUp(); {
	case status == nil || status.Stopped && len(status.Waiting) == 0:
		return updated, nil
	case status.Failure != "":
		return nil, errors.New(status.Failure)
	case status.Protocol < supervisor.TakesDescriptors && status.Commands > 0 && !now:
		return nil, fmt.Errorf("an earlier release of box is running %s in it, and takes no update; add --restart, which keeps the files", receipt.Count(status.Commands, "command"))
	case status.Protocol < supervisor.TakesDescriptors:
		status.Waiting, now = []string{"a box of an earlier release"}, true
	}
	if len(status.Waiting) > 0 && now && !status.Stopped {
		_, hangUp := control(stored, supervisor.Stop, "")
		hangUp()
	}
	if updated.NeedRestart = append(updated.NeedRestart, status.Waiting...); len(status.Waiting) > 0 && (now || status.Stopped) {
		updated.Restarted, updated.ProcessesEnded = true, status.Processes
	}
	return updated, nil
}

// Denied lists the network refusals of the box's running commands, which have no receipt yet.
func (b *Box) Denied() []receipt.Denial {
	status, hangUp := control(b.stored, supervisor.Status, "")
	if hangUp(); status == nil {
		return nil
	}
	return status.Denied
}

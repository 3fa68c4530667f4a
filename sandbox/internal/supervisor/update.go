package supervisor

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"box/policy"
	"box/sandbox/internal/net/secrets"
)

// updates is the part of a named box's Setup that can change while it runs.
type updates struct {
	mu sync.Mutex
	// inForce is nil until the first update.
	inForce *policy.Policy
	// waiting lists the keys that only a restart can change.
	waiting []string
	// stops is true if the box ends with its last command.
	stops bool
	// taken has the settings that have changed so far, as lines of a policy.
	taken []string
	// logins has those of the commands that are running.
	logins map[*process]secrets.Secret
}

// current returns the policy in force, and how many settings have changed so far.
func (sup *supervisor) current() (policy.Policy, int) {
	u := &sup.updates
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.inForce == nil {
		return sup.Policy, 0
	}
	return *u.inForce, len(u.taken)
}

// update takes what it can of a new policy, and returns the keys that need a restart. Its callers take turns, by the box's lock.
func (sup *supervisor) update(wanted *policy.Policy) (waiting []string, err error) {
	was, _ := sup.current()
	next := withOwnLimits(was, wanted.Limits)
	next.Env = wanted.Env
	// A jail cannot be given the authority that a preset's paths need.
	lacksAuthority := sup.authority == nil && len(wanted.Network.WithPresetPaths().HTTP) > 0
	if !lacksAuthority && sup.template.takesRules(wanted.Network) {
		next.Network.Allow, next.Network.Publish = wanted.Network.Allow, wanted.Network.Publish
		if err := sup.template.gateway.SetRules(next.Network); err != nil {
			return nil, err
		}
	}
	for _, s := range changed(&next, wanted) {
		waiting = append(waiting, s.Key)
	}
	// Only a restart closes what a rule or a port has already opened.
	if lacksAny(next.Network.Allow, was.Network.Allow) { // guard: a revoked rule's connections end
		waiting = append(waiting, "network.allow")
	}
	if lacksAny(next.Network.Publish, was.Network.Publish) {
		waiting = append(waiting, "network.publish")
	}
	u := &sup.updates
	u.mu.Lock()
	defer u.mu.Unlock()
	// A running command keeps its own limits and variables.
	for _, s := range changed(&was, &next) {
		if strings.HasPrefix(s.Key, "network.") {
			u.taken = append(u.taken, s.String())
		}
	}
	u.inForce, u.waiting = &next, slices.Compact(slices.Sorted(slices.Values(append(u.waiting, waiting...))))
	return u.waiting, nil
}

// withOwnLimits takes from own the limits that each command has for itself. The rest are the whole box's.
func withOwnLimits(p policy.Policy, own policy.Limits) policy.Policy {
	p.Limits.Timeout, p.Limits.CPUTime, p.Limits.Output, p.Limits.OnOutput = own.Timeout, own.CPUTime, own.Output, own.OnOutput
	return p
}

func changed(from, to *policy.Policy) (settings []policy.Setting) {
	old := from.Settings()
	for i, s := range to.Settings() {
		if fmt.Sprintf("%q", s.Value) != fmt.Sprintf("%q", old[i].Value) {
			settings = append(settings, s)
		}
	}
	return settings
}

func lacksAny(list, items []string) bool {
	return slices.ContainsFunc(items, func(item string) bool { return !slices.Contains(list, item) })
}

// takePolicy gives a named box's command the policy in force, which an update can have made another
// than its caller's. The result puts that in the outcome, once the command has ended.
func (p *process) takePolicy() (describe func()) {
	inForce, before := p.current()
	inForce = withOwnLimits(inForce, p.Limits)
	p.Limits = inForce.Limits // guard: a receipt has the limits in force
	inForce.Env.Set = p.Set
	p.outcome.PolicySHA256 = inForce.SHA256()
	return func() {
		u := &p.updates
		u.mu.Lock()
		defer u.mu.Unlock()
		for _, line := range u.taken[before:] {
			p.outcome.warn("the box was updated while the command ran, to " + line) // guard: an update is in the receipt
		}
		if len(u.waiting) > 0 {
			p.outcome.warn("an update of " + strings.Join(u.waiting, ", ") + " was waiting for the box to restart")
		}
	}
}

// setLogin lets the gateway use a command's login, or with nil takes it back.
func (p *process) setLogin(login *secrets.Secret) {
	u := &p.updates
	u.mu.Lock()
	defer u.mu.Unlock()
	if delete(u.logins, p); login != nil {
		if u.logins == nil {
			u.logins = map[*process]secrets.Secret{}
		}
		u.logins[p] = *login
	}
	p.gateway.SetSecrets(p.Host.Secrets.With(slices.Collect(maps.Values(u.logins))...))
}

// sealed returns the policy's secrets and the running commands' logins.
func (sup *supervisor) sealed() secrets.Secrets {
	u := &sup.updates
	u.mu.Lock()
	defer u.mu.Unlock()
	return sup.Host.Secrets.With(slices.Collect(maps.Values(u.logins))...)
}

// stopIfDue ends a named box whose last command has ended, if an update waits for that. So it does after
// an agent, whose servers should not outlast it.
func (sup *supervisor) stopIfDue(ended *Command) {
	u := &sup.updates
	u.mu.Lock()
	u.stops = u.stops || len(u.waiting) > 0 || ended.IsAgent
	stops := u.stops
	u.mu.Unlock()
	if stops && sup.closeIf(func() bool { return sup.commands == 0 }) {
		go sup.halt()
	}
}

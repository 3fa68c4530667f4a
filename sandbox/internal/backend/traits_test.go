package backend

import (
	"strings"
	"testing"

	"box/policy"
)

func TestWhatIsNotDeclaredIsRefused(t *testing.T) {
	for name, c := range map[string]struct {
		needs Feature
		ask   func(*policy.Policy, *Use)
	}{
		"audit":                               {Audit, func(p *policy.Policy, _ *Use) { p.Audit = true }},
		"commands.deny":                       {CommandRules, func(p *policy.Policy, _ *Use) { p.Commands.Deny = []string{"rm *"} }},
		"commands.ask":                        {CommandRules, func(p *policy.Policy, _ *Use) { p.Commands.Ask = []string{"rm *"} }},
		"limits.strict":                       {PidsByCgroup, func(p *policy.Policy, _ *Use) { p.Limits.Strict = true }},
		"limits.cpus":                         {CPUsByPausing, func(p *policy.Policy, use *Use) { p.Limits.CPUs, use.LacksCPUCgroup = 1, true }},
		"filesystem.changes":                  {DirectChanges, func(p *policy.Policy, _ *Use) { p.Filesystem.Changes = policy.Direct }},
		"image":                               {Images, func(p *policy.Policy, _ *Use) { p.Image = "debian" }},
		"secrets":                             {Network, func(p *policy.Policy, _ *Use) { p.Secrets = map[string]policy.Secret{"TOKEN": {}} }},
		"network.http":                        {Network, func(p *policy.Policy, _ *Use) { p.Network.HTTP = []policy.HTTPRule{{}} }},
		"network.allow":                       {Network, func(p *policy.Policy, _ *Use) { p.Network.Allow = []string{"example.com"} }},
		"network.ask":                         {Network, func(p *policy.Policy, _ *Use) { p.Network.Ask = true }},
		"network.publish":                     {Network, func(p *policy.Policy, _ *Use) { p.Network.Publish = []string{"80:80"} }},
		"syscalls.allow":                      {SyscallRules, func(p *policy.Policy, _ *Use) { p.Syscalls.Allow = []string{"bpf"} }},
		"syscalls.deny":                       {SyscallRules, func(p *policy.Policy, _ *Use) { p.Syscalls.Deny = []string{"sync"} }},
		"syscalls.deny in a multi-user image": {FilteredRoot, func(p *policy.Policy, _ *Use) { p.MultiUser, p.Syscalls.Deny = true, []string{"sync"} }},
		"seed":                                {Seed, func(p *policy.Policy, _ *Use) { p.Seed = "0" }},
		"a named box":                         {NamedBoxes, func(_ *policy.Policy, use *Use) { use.Named = true }},
	} {
		p, use := policy.Default(), Use{}
		c.ask(p, &use)
		if err := (Traits{Features: ^c.needs}).Refuse(p, use); err == nil || !strings.Contains(err.Error(), "cannot enforce "+name+": ") {
			t.Errorf("got %v, want a refusal of %s", err, name)
		}
		if err := (Traits{Features: c.needs | MultiUser | SyscallRules}).Refuse(p, use); err != nil {
			t.Errorf("with the feature for %s: %v", name, err)
		}
	}
}

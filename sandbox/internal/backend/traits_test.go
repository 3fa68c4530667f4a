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
		"audit":              {Audit, func(p *policy.Policy, _ *Use) { p.Audit = true }},
		"commands.deny":      {CommandRules, func(p *policy.Policy, _ *Use) { p.Commands.Deny = []string{"rm *"} }},
		"commands.ask":       {CommandRules, func(p *policy.Policy, _ *Use) { p.Commands.Ask = []string{"rm *"} }},
		"limits.strict":      {PidsByCgroup, func(p *policy.Policy, _ *Use) { p.Limits.Strict = true }},
		"limits.cpus":        {CPUsByPausing, func(p *policy.Policy, use *Use) { p.Limits.CPUs, use.LacksCPUCgroup = 1, true }},
		"filesystem.changes": {DirectChanges, func(p *policy.Policy, _ *Use) { p.Filesystem.Changes = policy.Direct }},
		"a named box":        {NamedBoxes, func(_ *policy.Policy, use *Use) { use.Named = true }},
	} {
		p, use := policy.Default(), Use{}
		c.ask(p, &use)
		if err := (Traits{Features: ^c.needs}).Refuse(p, use); err == nil || !strings.Contains(err.Error(), "cannot enforce "+name+": ") {
			t.Errorf("got %v, want a refusal of %s", err, name)
		}
		if err := (Traits{Features: c.needs}).Refuse(p, use); err != nil {
			t.Errorf("with the feature for %s: %v", name, err)
		}
	}
}

package policy

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
)

// Clone returns a copy that Set can change without changing p.
func (p *Policy) Clone() *Policy {
	c := *p
	for _, list := range []*[]string{
		&c.Filesystem.Read, &c.Filesystem.Write, &c.Filesystem.Hide, &c.Filesystem.Protect, &c.Filesystem.Unprotect, &c.Env.Pass,
		&c.Network.Allow, &c.Network.Deny, &c.Network.Publish, &c.Commands.Deny, &c.Commands.Ask, &c.Syscalls.Allow, &c.Syscalls.Deny,
	} {
		*list = slices.Clip(*list)
	}
	c.Network.HTTP, c.Env.Set, c.Secrets, c.origins = slices.Clip(c.Network.HTTP), maps.Clone(c.Env.Set), maps.Clone(c.Secrets), maps.Clone(c.origins)
	for name, places := range c.origins {
		c.origins[name] = slices.Clip(places)
	}
	return &c
}

// Narrows returns an error unless p is base but for the named keys, and has
// raised none of those that are limits.
func (p *Policy) Narrows(base *Policy, adjustable ...string) error {
	for _, k := range keys {
		switch {
		case reflect.DeepEqual(k.bind(p).get(), k.bind(base).get()):
		case !slices.Contains(adjustable, k.name):
			return fmt.Errorf("%s is fixed", k.name) // guard: a box's policy is fixed
		case k.bind(p).amount != nil && k.bind(p).amount() > k.bind(base).amount(): // guard: a job cannot raise a limit
			return fmt.Errorf("%s can be lowered from %v, not raised", k.name, k.bind(base).get())
		}
	}
	return nil
}

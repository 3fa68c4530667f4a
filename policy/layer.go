package policy

import "reflect"

// LoadOver reads a policy file whose keys override base, such as a result of LoadUser, and whose lists add to
// its lists. Asks and TrustStore then judge the file alone: what it asks for beyond the defaults, and what it
// would undo of base. With a nil base it is Load.
func LoadOver(base *Policy, file string) (*Policy, error) {
	if base == nil {
		return Load(file)
	}
	// The file is read once, so that what is trusted is what is used.
	data, err := readFile(file)
	if err != nil {
		return nil, err
	}
	own, p := Default(), base.Clone()
	for _, into := range []*Policy{own, p} {
		if err := into.decodeFile(file, data); err != nil {
			return nil, err
		}
	}
	p.base, p.own = base, own
	return p, nil
}

// alone returns what p's own file says, without a base.
func (p *Policy) alone() *Policy {
	if p.own != nil {
		return p.own
	}
	return p
}

// undoesBase reports whether p's file, by setting a key, loosens what the base has.
func (p *Policy) undoesBase(k key) bool {
	if p.base == nil || len(p.own.origins[k.name]) == 0 {
		return false
	}
	was, is := k.bind(p.base), k.bind(p)
	switch {
	case k.name == "env.set":
		// The check gets these variables too, and PATH or LD_PRELOAD would replace it.
		if len(p.own.Env.Set) > 0 && len(p.base.Filesystem.Check) > 0 { // guard: variables for the user's check
			return true
		}
		for name, value := range p.base.Env.Set {
			if p.Env.Set[name] != value { // guard: the user's variables
				return true
			}
		}
		return false
	case k.name == "network.http":
		// A request needs only one rule that permits it, so each new rule can widen the others.
		return len(p.own.Network.HTTP) > 0 && len(p.base.Network.HTTP) > 0 // guard: the user's HTTP rules
	case is.amount != nil:
		return is.amount() > was.amount() // guard: the user's limits
	case is.adds:
		return false
	case k.name == "filesystem.changes":
		return p.base.Filesystem.Changes == Discard && p.Filesystem.Changes != Discard // guard: the user's discard
	case k.name == "network.ask":
		return false
	}
	// Any other value that the user chose stays, so a key that is added later is safe without a case here.
	return !reflect.DeepEqual(was.get(), k.bind(Default()).get()) && !reflect.DeepEqual(was.get(), is.get()) // guard: the user's choices
}

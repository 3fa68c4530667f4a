package policy

import (
	"fmt"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

// A key is one setting. Files, flags, validation, trust and `policy show` all
// go through this table, so they cannot disagree.
type key struct {
	name string
	bind func(*Policy) field
	// widens reports whether p's value reaches beyond the default.
	widens func(p *Policy) bool
}

var keys = []key{
	{"isolation", func(p *Policy) field { return choiceField(&p.Isolation, Namespaces, GVisor, VM, Wasm) }, nil},
	{"image", func(p *Policy) field { return imageField(&p.Image) }, func(p *Policy) bool { return p.Image != "" }}, // guard: an image needs trust
	{"user", func(p *Policy) field { return userField(&p.User) }, func(p *Policy) bool { return p.User != "" }},
	{"multi_user", func(p *Policy) field { return boolField(&p.MultiUser) }, func(p *Policy) bool { return p.MultiUser }},
	{"seed", func(p *Policy) field { return seedField(&p.Seed) }, nil},
	{"audit", func(p *Policy) field { return boolField(&p.Audit) }, nil},
	{"sign", func(p *Policy) field { return textField(&p.Sign, hostPathOrNone, "the path of an OpenSSH key") }, func(p *Policy) bool { return p.Sign != "" }}, // guard: a signing key needs trust

	limitKey("limits.timeout", func(l *Limits) *int64 { return (*int64)(&l.Timeout) }, durations),
	limitKey("limits.cpu_time", func(l *Limits) *int64 { return (*int64)(&l.CPUTime) }, durations),
	limitKey("limits.cpus", func(l *Limits) *float64 { return &l.CPUs }, rates),
	limitKey("limits.memory", func(l *Limits) *int64 { return &l.Memory }, sizes),
	limitKey("limits.pids", func(l *Limits) *int64 { return &l.Pids }, counts),
	limitKey("limits.disk", func(l *Limits) *int64 { return &l.Disk }, sizes),
	limitKey("limits.output", func(l *Limits) *int64 { return &l.Output }, sizes),
	{"limits.on_output", func(p *Policy) field { return laterChoiceField(&p.Limits.OnOutput, Kill, Truncate) }, nil},
	{"limits.strict", func(p *Policy) field { return boolField(&p.Limits.Strict) }, nil},

	{
		"filesystem.changes",
		func(p *Policy) field { return choiceField(&p.Filesystem.Changes, Hold, Apply, Discard, Direct) },
		func(p *Policy) bool { return p.Filesystem.Changes != Hold && p.Filesystem.Changes != Discard }, // guard: apply needs trust
	},
	{"filesystem.image_workspace", func(p *Policy) field { return textField(&p.Filesystem.ImageWorkspace, imageFolder, imageFolderForm) }, nil},
	{"filesystem.no_workspace", func(p *Policy) field { return boolField(&p.Filesystem.NoWorkspace) }, nil},
	grantKey("filesystem.read", func(p *Policy) *[]string { return &p.Filesystem.Read }, hostPath),
	grantKey("filesystem.write", func(p *Policy) *[]string { return &p.Filesystem.Write }, hostPath),
	grantKey("filesystem.optional_read", func(p *Policy) *[]string { return &p.Filesystem.OptionalRead }, hostPath),
	grantKey("filesystem.optional_write", func(p *Policy) *[]string { return &p.Filesystem.OptionalWrite }, hostPath),
	{"filesystem.caches", func(p *Policy) field { return laterChoiceField(&p.Filesystem.Caches, KeepCaches, DropCaches) }, nil},
	{"filesystem.hide", func(p *Policy) field { return listField(&p.Filesystem.Hide, fileGlob) }, nil},
	{"filesystem.check", func(p *Policy) field { return commandField(&p.Filesystem.Check) }, nil},
	{"filesystem.protect", func(p *Policy) field { return listField(&p.Filesystem.Protect, fileGlob) }, nil},
	grantKey("filesystem.unprotect", func(p *Policy) *[]string { return &p.Filesystem.Unprotect }, fileGlob),

	grantKey("env.pass", func(p *Policy) *[]string { return &p.Env.Pass }, variableGlob),
	{"env.set", func(p *Policy) field { return variablesField(&p.Env.Set) }, nil},

	grantKey("network.allow", func(p *Policy) *[]string { return &p.Network.Allow }, networkRule),
	{"network.deny", func(p *Policy) field { return listField(&p.Network.Deny, networkRule) }, nil},
	{"network.ask", func(p *Policy) field { return boolField(&p.Network.Ask) }, func(p *Policy) bool { return p.Network.Ask }},
	{"network.publish", func(p *Policy) field { return publishField(&p.Network.Publish) }, func(p *Policy) bool { return len(p.Network.Publish) > 0 }},
	{"network.http", func(p *Policy) field { return httpField(&p.Network.HTTP) }, nil},
	{"secrets", func(p *Policy) field { return secretsField(&p.Secrets) }, func(p *Policy) bool { return len(p.Secrets) > 0 }}, // guard: a secret needs trust

	{"commands.deny", func(p *Policy) field { return listField(&p.Commands.Deny, commandPattern) }, nil},
	{"commands.ask", func(p *Policy) field { return listField(&p.Commands.Ask, commandPattern) }, nil},

	grantKey("syscalls.allow", func(p *Policy) *[]string { return &p.Syscalls.Allow }, syscallName),
	{"syscalls.deny", func(p *Policy) field { return listField(&p.Syscalls.Deny, deniableSyscall) }, nil},

	{"vm.kernel", func(p *Policy) field { return textField(&p.VM.Kernel, hostPathOrNone, "a folder's path") }, func(p *Policy) bool { return p.VM.Kernel != "" }},
	{"vm.emulate", func(p *Policy) field { return boolField(&p.VM.Emulate) }, func(p *Policy) bool { return p.VM.Emulate }},
}

func limitKey[T int64 | float64](name string, limit func(*Limits) *T, u unit[T]) key {
	bind := func(p *Policy) field { return limitField(limit(&p.Limits), u) }
	return key{
		name,
		bind,
		func(p *Policy) bool { return bind(p).amount() > bind(Default()).amount() }, // guard: a raised limit needs trust
	}
}

// grantKey is a list in which every item gives the command something more.
func grantKey(name string, list func(*Policy) *[]string, item itemRule) key {
	return key{
		name,
		func(p *Policy) field { return listField(list(p), item) },
		func(p *Policy) bool { return len(*list(p)) > 0 }, // guard: a grant needs trust
	}
}

// Set gives a key a value, as a line of a policy file would: it replaces a
// single value and adds to a list or table. The value is a string, bool,
// int64, float64, or a list or table as Setting.Value has it. Relative paths start at dir.
// Settings reports origin as the place that the value came from.
func (p *Policy) Set(name string, value any, dir, origin string) error {
	i := slices.IndexFunc(keys, func(k key) bool { return k.name == name })
	if i < 0 {
		return unknownKey(name)
	}
	f := keys[i].bind(p)
	if err := f.set(value, dir); err != nil {
		return err
	}
	if p.origins == nil {
		p.origins = map[string][]string{}
	}
	if !f.adds {
		p.origins[name] = nil
	}
	if !slices.Contains(p.origins[name], origin) {
		p.origins[name] = append(p.origins[name], origin)
	}
	return nil
}

// DefaultOrigin is the origin of a value that nothing has set.
const DefaultOrigin = "default"

// Setting is one key of the effective policy.
type Setting struct {
	Key string `json:"key"`
	// Value is spelt as a policy file would have it.
	Value  any    `json:"value"`
	Origin string `json:"origin"`
}

// Settings lists every key with its value and where that came from.
func (p *Policy) Settings() []Setting {
	settings := make([]Setting, len(keys))
	for i, k := range keys {
		settings[i] = p.setting(k)
	}
	return settings
}

func (p *Policy) setting(k key) Setting {
	origin := DefaultOrigin
	if places := p.origins[k.name]; len(places) > 0 {
		origin = strings.Join(places, ", ")
	}
	return Setting{Key: k.name, Value: k.bind(p).get(), Origin: origin}
}

func keyNames() []string {
	var names []string
	for _, k := range keys {
		names = append(names, k.name)
	}
	return names
}

// isSection reports whether name is a table that holds keys, such as "limits".
func isSection(name string) bool {
	return slices.ContainsFunc(keyNames(), func(known string) bool { return strings.HasPrefix(known, name+".") })
}

func unknownKey(name string) error {
	const longestTypo = 3
	nearest, distance := nearestKey(name)
	if distance > longestTypo {
		return fmt.Errorf("unknown key; the nearest is %s, or the file is for a newer box", nearest)
	}
	return fmt.Errorf("unknown key; did you mean %s?", nearest)
}

// nearestKey also compares the parts after the last dot, to find a key that was put in the wrong section.
func nearestKey(name string) (string, int) {
	const longestCompared = 64
	name = strings.ToLower(name[:min(len(name), longestCompared)])
	last := func(s string) string { return s[strings.LastIndex(s, ".")+1:] }
	distance := func(known string) int {
		return min(levenshtein.ComputeDistance(name, known), levenshtein.ComputeDistance(last(name), last(known))+1)
	}
	nearest := slices.MinFunc(keyNames(), func(a, b string) int { return distance(a) - distance(b) })
	return nearest, distance(nearest)
}

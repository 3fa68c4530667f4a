// Package policy turns a sandbox.toml file and command-line flags into a
// validated Policy, and decides whether a discovered file may be used.
package policy

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"sync"
	"time"
)

// FileName is the name under which a policy is discovered.
const FileName = "sandbox.toml"

// None lifts a limit. Zero is invalid, so that a forgotten field never means
// "unlimited".
const None = -1

// The values of isolation.
const (
	Namespaces = "namespaces"
	GVisor     = "gvisor"
	VM         = "vm"
	Wasm       = "wasm"
)

// Policy says what a command may see, do and use. Start from Default or Load.
type Policy struct {
	Limits     Limits
	Filesystem Filesystem
	Env        Env
	Network    Network
	// Secrets is keyed by the variable that holds each one's placeholder.
	Secrets  map[string]Secret
	Commands Commands
	Syscalls Syscalls
	VM       Machine
	// Isolation is Namespaces, GVisor, VM or Wasm.
	Isolation string
	// Image is a registry's reference or an absolute path, or "" for the host's own tools.
	Image string
	// User is the image's user to run as, by name or as UID[:GID], or "" for its own USER. It implies MultiUser.
	User string
	// MultiUser lets the image's files keep their owners, and its root become another user.
	MultiUser bool
	// Seed is a number in decimal from which a module's clocks and randomness follow, or "" for the host's. It needs Wasm.
	Seed string
	// Audit records each program that is started and each path that is refused.
	Audit bool
	// Sign is the absolute path of the OpenSSH key that signs the receipt, or "". The command cannot reach it, nor ssh-agent.
	Sign string

	// origins maps a key to the places that set it, in order.
	origins map[string][]string
	// file and content identify the file that was loaded, for trust.
	file    string
	content [sha256.Size]byte
	// base is what LoadOver put that file over, and own is the file alone. Otherwise both are nil.
	base, own *Policy
	// usersRules lists the rules to hide or protect that LoadUser read.
	usersRules []string
}

// Limits are the quotas of one run. Each is positive, or None.
type Limits struct {
	Timeout time.Duration
	CPUTime time.Duration
	CPUs    float64
	Memory  int64
	Pids    int64
	Disk    int64
	Output  int64
	// OnOutput is Kill or Truncate. "" is Kill.
	OnOutput string
	// Strict refuses to run when memory, pids or cpus cannot have a cgroup.
	Strict bool
}

// Lifted returns the limits of a command that may last, such as a shell or a server: no timeout and no output limit, where those are the defaults.
func (l Limits) Lifted() Limits {
	usual := Default().Limits
	if l.Timeout == usual.Timeout {
		l.Timeout = None
	}
	if l.Output == usual.Output {
		l.Output = None
	}
	return l
}

// The values of limits.on_output: at the output limit, end the command, or drop the rest and let it go on.
const (
	Kill     = "kill"
	Truncate = "truncate"
)

// Mode says what becomes of a command's changes to the workspace.
type Mode string

// The values of filesystem.changes.
const (
	Hold    Mode = "hold"
	Apply   Mode = "apply"
	Discard Mode = "discard"
	Direct  Mode = "direct"
)

// The values of filesystem.caches.
const (
	KeepCaches = "project"
	DropCaches = "drop"
)

// Filesystem says which host paths the command gets beyond the workspace.
type Filesystem struct {
	Changes Mode
	// Read and Write hold absolute paths or globs. OptionalRead and OptionalWrite are skipped where nothing is there.
	Read                        []string
	Write                       []string
	OptionalRead, OptionalWrite []string
	// Caches is KeepCaches or DropCaches. "" is KeepCaches.
	Caches string
	// Hide, Protect and Unprotect hold globs: from the workspace, from the root or from ~.
	Hide      []string
	Protect   []string
	Unprotect []string
	// Check is a command that must pass on the changes before they are applied.
	Check []string
	// ImageWorkspace is a folder of the image that is the workspace, and NoWorkspace asks for an empty one.
	// With either, no host folder is shown.
	ImageWorkspace string
	NoWorkspace    bool
}

// OnHost reports whether the workspace is a folder of the host's.
func (f Filesystem) OnHost() bool { return f.ImageWorkspace == "" && !f.NoWorkspace }

// Env says which variables the command gets beyond the built-in few.
type Env struct {
	// Pass holds names or globs of the caller's variables.
	Pass []string
	Set  map[string]string
}

// Syscalls adjusts the built-in system call profile. Deny wins.
type Syscalls struct {
	Allow []string
	Deny  []string
}

// Machine describes the virtual machine. Other kinds of isolation ignore it.
type Machine struct {
	// Kernel is a folder with boot/ and lib/modules/, or "" for the host's own.
	Kernel string
	// Emulate goes without KVM. An emulator is no security boundary.
	Emulate bool
}

// Default returns the policy of an empty file.
func Default() *Policy {
	return &Policy{
		Limits: Limits{
			Timeout: 10 * time.Minute,
			CPUTime: None,
			CPUs:    None,
			Memory:  4 << 30,
			Pids:    2048,
			Disk:    10 << 30,
			Output:  64 << 20,
		},
		Filesystem: Filesystem{Changes: Hold},
		Isolation:  Namespaces,
	}
}

// Validate checks a policy that was built in code as Load checks a file, and
// checks that its keys agree with each other. Call it after the last Set.
func (p *Policy) Validate() error {
	scratch := Default()
	for _, k := range keys {
		if err := k.bind(scratch).set(k.bind(p).get(), ""); err != nil {
			return fmt.Errorf("%s: %w", k.name, err)
		}
	}
	return cmp.Or(p.checkHosts(), p.checkImageKeys())
}

func (p *Policy) checkImageKeys() error {
	switch f := p.Filesystem; {
	case p.Image == "" && (p.User != "" || p.MultiUser || f.ImageWorkspace != ""):
		return errors.New("user, multi_user and filesystem.image_workspace need an image; name one with --image")
	case f.ImageWorkspace != "" && f.NoWorkspace:
		return errors.New("filesystem.image_workspace and filesystem.no_workspace both say what the workspace is; leave one out")
	case !f.OnHost() && f.Changes != Hold && f.Changes != Discard:
		return fmt.Errorf("with no host folder as the workspace, filesystem.changes cannot be %q; give --changes hold, and `box export` copies the files out", f.Changes)
	}
	return nil
}

// SHA256 identifies the effective policy. It covers the names in env.set but
// not their values, which could be guessed from a hash.
func (p *Policy) SHA256() string {
	hash := sha256.New()
	for i, k := range keys {
		// Default values are left out, so that adding a key to box does not change existing hashes.
		value := k.bind(p).get()
		if reflect.DeepEqual(value, defaultValues()[i]) {
			continue
		}
		if k.name == "env.set" {
			value = slices.Sorted(maps.Keys(p.Env.Set))
		}
		_, _ = fmt.Fprintf(hash, "%s=%#v\n", k.name, value)
	}
	return hex.EncodeToString(hash.Sum(nil))
}

// defaultValues is in the order of keys.
var defaultValues = sync.OnceValue(func() (values []any) {
	usual := Default()
	for _, k := range keys {
		values = append(values, k.bind(usual).get())
	}
	return values
})

// Clone returns a copy that Set can change without changing p.
func (p *Policy) Clone() *Policy {
	c := *p
	for _, list := range []*[]string{
		&c.Filesystem.Read, &c.Filesystem.Write, &c.Filesystem.OptionalRead, &c.Filesystem.OptionalWrite, &c.Filesystem.Hide, &c.Filesystem.Protect, &c.Filesystem.Unprotect, &c.Env.Pass,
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

// Narrows returns an error if p differs from base in a key that is not adjustable, or has raised a limit.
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

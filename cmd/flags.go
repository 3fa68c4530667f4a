package cmd

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"box/policy"
)

// keyFlags are the flags that set a policy key. The word in back quotes names
// the value in the help.
var keyFlags = []struct{ name, short, key, usage string }{
	{"timeout", "", "limits.timeout", "wall-clock `DURATION` before the command is killed (default 10m)"},
	{"cpu-time", "", "limits.cpu_time", "CPU `DURATION` of all its processes (default none)"},
	{"cpus", "", "limits.cpus", "`NUMBER` of CPUs' worth that it may use at once (default none)"},
	{"memory", "", "limits.memory", "memory `SIZE` of all its processes (default 4GB)"},
	{"pids", "", "limits.pids", "`NUMBER` of processes and threads (default 2048)"},
	{"disk", "", "limits.disk", "`SIZE` of all that it writes (default 10GB)"},
	{"output", "", "limits.output", "`SIZE` of stdout plus stderr (default 64MB)"},
	{"on-output", "", "limits.on_output", "`ACTION` at that size: kill, or truncate to drop the rest and let it go on (default kill)"},
	{"strict", "", "limits.strict", "refuse to run if memory, pids or cpus cannot have a cgroup"},
	{"changes", "", "filesystem.changes", "`MODE` for its changes: hold, apply, discard or direct (default hold)"},
	{"read", "", "filesystem.read", "show one more host `PATH` or glob, read-only; repeatable"},
	{"write", "", "filesystem.write", "let it write one more host `PATH` directly; repeatable"},
	{"optional-read", "", "filesystem.optional_read", "as --read, but skipped if `PATH` is not there"},
	{"optional-write", "", "filesystem.optional_write", "as --write, but skipped if `PATH` is not there"},
	{"hide", "", "filesystem.hide", "hide the paths, in the workspace or a grant, that match `GLOB`; repeatable"},
	{"env", "e", "env.pass", "pass the variable `NAME`, or set NAME=VALUE; repeatable"},
	{"allow-net", "", "network.allow", "let it reach `RULE`: host[:port], *.host, an IP or CIDR, localhost:PORT, @pypi, @npm, @go, @crates, @github, @anthropic, @openai or @gemini; repeatable"},
	{"publish", "", "network.publish", "lead `PORT[:INNER]` on the host's loopback to its server; repeatable"},
	{"image", "", "image", "use the system in `REF`: a registry's image, an OCI layout, a docker save archive or a root folder"},
	{"user", "", "user", "run as the image's user `NAME`, or UID[:GID]; implies --multi-user"},
	{"multi-user", "", "multi_user", "let the image's files keep their owners, and its root become other users"},
	{"image-workspace", "", "filesystem.image_workspace", "make the image's folder `DIR` the workspace, and show no host folder"},
	{"no-workspace", "", "filesystem.no_workspace", "give it an empty workspace, and show no host folder"},
	{"isolation", "", "isolation", "`NAME` of the wall: namespaces (the default), gvisor, vm, or wasm for a WASI module"},
	{"vm-kernel", "", "vm.kernel", "boot the VM's kernel from `DIR`, which has boot/ and lib/modules/ (default: the host's own)"},
	{"vm-emulate", "", "vm.emulate", "emulate the VM's processor, without KVM; that is slow, and no security boundary"},
	{"seed", "", "seed", "with wasm: fix the module's clocks, and take its randomness from `NUMBER`"},
	{"audit", "", "audit", "record each program that it starts, and each path that it is refused"},
	{"sign", "", "sign", "sign the file of --receipt, in FILE.sig, with `KEY`: an OpenSSH private key, or the public half of one in ssh-agent"},
}

// override is one use of a key flag. A command may start with some of its own, in which flag is its name.
type override struct{ flag, key, value string }

// policyFlags choose a policy file and override its keys.
type policyFlags struct {
	file      string
	overrides []override
}

func (f *policyFlags) register(flags *pflag.FlagSet) {
	f.registerKeys(flags)
	flags.StringVarP(&f.file, "policy", "p", "", "policy `FILE` (default: the nearest sandbox.toml)")
}

func (f *policyFlags) registerKeys(flags *pflag.FlagSet, except ...string) {
	flags.SortFlags = false
	for _, k := range keyFlags {
		if slices.Contains(except, k.name) {
			continue
		}
		collect := func(value string) error {
			f.overrides = append(f.overrides, override{"--" + k.name, k.key, value})
			return nil
		}
		if slices.Contains([]string{"strict", "audit", "multi-user", "no-workspace", "vm-emulate"}, k.name) {
			flags.BoolFunc(k.name, k.usage, collect)
		} else {
			flags.FuncP(k.name, k.short, k.usage, collect)
		}
	}
}

// applyTo sets the flags' values in a project's policy, in the order given.
func (f *policyFlags) applyTo(p *project) error {
	here, _ := os.Getwd() // without it, only relative paths fail
	for _, o := range f.overrides {
		key, value := o.key, any(o.value)
		if name, text, assigns := strings.Cut(o.value, "="); assigns && key == "env.pass" {
			key, value = "env.set", map[string]string{name: text}
		} else if key == "env.pass" {
			// A flag overrides the policy.
			delete(p.policy.Env.Set, name)
		} else if key == "filesystem.hide" {
			value = hideGlobs(o.value, here, p.workspace)
		}
		if err := p.policy.Set(key, value, here, o.flag); err != nil {
			return fmt.Errorf("%s: %w", o.flag, err)
		}
	}
	return nil
}

// hideGlobs returns what --hide means in a subfolder, where a relative path with a slash may start there or at
// the workspace's top. It leaves out the one that does not exist, so that only a typo is warned of as matching nothing.
func hideGlobs(glob, here, workspace string) []string {
	exists := func(dir string) bool { _, err := os.Lstat(filepath.Join(dir, glob)); return err == nil }
	resolved, _ := filepath.EvalSymlinks(here)
	top, _ := filepath.EvalSymlinks(workspace)
	if !filepath.IsLocal(glob) || glob[0] == '~' || !strings.Contains(strings.TrimSuffix(glob, "/"), "/") || workspace == "" || resolved == top {
		return []string{glob}
	}
	switch local := filepath.Join(policy.EscapeGlob(here), glob); {
	case exists(here) && !exists(top):
		return []string{local}
	case exists(here) || strings.ContainsAny(glob, "*?[{"):
		return []string{glob, local}
	}
	return []string{glob}
}

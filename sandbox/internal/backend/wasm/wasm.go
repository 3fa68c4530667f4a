// Package wasm runs WASI modules on wazero, inside a jail. This is the supervisor's side, which parses no module and no code.
//
// The jail's command is box's own runtime (package engine). It reads the module as the jail shows it, and asks the
// supervisor for the native code. Code that the cache lacks is made by a helper that has no files, and is stored under the
// hash that the supervisor took of that helper's input. So a module that breaks the runtime or the compiler
// can choose no code but its own, and no descriptor of the cache reaches either.
package wasm

import (
	"context"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

	"box/policy"
	"box/sandbox/internal/backend"
	"box/sandbox/internal/backend/native"
	_ "box/sandbox/internal/backend/wasm/engine" // takes over the runtime's and the compiler's processes
	"box/sandbox/internal/backend/wasm/protocol"
	"box/sandbox/internal/jail/pid1"
	"box/sandbox/internal/jail/seccomp"
	"box/sandbox/internal/wire"
)

// tempDir is the module's name for the jail's /tmp. To WASI's C library, /tmp would also be the workspace's own tmp.
const tempDir = "/.tmp"

// Backend is the isolation "wasm".
type Backend struct{}

// Traits has the limits, since those hold the runtime as they would any command.
func (Backend) Traits() backend.Traits {
	const noPrograms, noImage = "a module starts no programs", "a module sees only its workspace and its grants"
	return backend.Traits{
		Modules: true, Features: backend.Seed | backend.PidsByCgroup | backend.CPUsByPausing | backend.DirectChanges | backend.NamedBoxes,
		Why: map[backend.Feature]string{
			backend.Audit: noPrograms + ", and its paths never reach the kernel", backend.CommandRules: noPrograms,
			backend.Images: noImage, backend.MultiUser: noImage,
			backend.Network: "a module has no sockets", backend.SyscallRules: "a module makes no system calls",
		},
	}
}

// Programs returns none: the runtime is a child of PID 1 that goes on as box.
func (Backend) Programs() ([]string, error) { return nil, nil }

// Filters returns the runtime's.
func (Backend) Filters(p *policy.Policy, assisted bool) (command, kernel []byte, err error) {
	command, err = seccomp.CompileForRuntime(p, assisted)
	return command, nil, err
}

// Start has nothing to boot.
func (Backend) Start(j backend.Jail) (backend.Kernel, error) {
	host, err := native.Backend{}.Start(j)
	return runtime{host}, err
}

type runtime struct{ backend.Kernel }

func (runtime) Load(launch *pid1.Launch, m backend.Module) (func(context.Context) backend.Loaded, *os.File, error) {
	ours, theirs, err := wire.Pair()
	if err != nil {
		return nil, nil, err
	}
	workspace := m.Plan.WorkspaceInside()
	setup := &protocol.Setup{
		Args: launch.Args, Env: launch.Env, Dir: launch.Dir, Seed: m.Seed, Began: m.Began,
		Places: map[string]string{workspace: workspace, tempDir: "/tmp", os.DevNull: os.DevNull},
	}
	maps.Copy(setup.Places, m.Plan.Grants)
	if !slices.ContainsFunc(setup.Env, func(entry string) bool { return strings.HasPrefix(entry, "TMPDIR=") }) {
		setup.Env = append(setup.Env, "TMPDIR="+tempDir)
	}
	for _, number := range launch.Numbers {
		setup.Descriptors = append(setup.Descriptors, "/dev/fd/"+strconv.Itoa(number))
	}
	l := &loader{Module: m, socket: ours, compile: compileInHelper}
	attached := launch.Descriptors
	launch.IsRuntime, launch.Args, launch.Env = true, nil, nil
	launch.Descriptors, launch.Numbers = []*os.File{theirs}, []int{pid1.RuntimeSocket}
	return func(ctx context.Context) backend.Loaded { return l.serve(ctx, setup, attached) }, theirs, nil
}

package engine

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"strings"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"
	"github.com/tetratelabs/wazero/experimental"
	"github.com/tetratelabs/wazero/experimental/sysfs"
	wasi "github.com/tetratelabs/wazero/imports/wasi_snapshot_preview1"
	"github.com/tetratelabs/wazero/sys"
	"golang.org/x/sys/unix"

	"box/receipt"
	"box/sandbox/internal/backend/wasm/protocol"
	"box/sandbox/internal/backend/wasm/view"
	"box/sandbox/internal/jail/pid1"
)

// largeModule is the size from which loading leaves enough garbage to matter to limits.memory.
const largeModule = 1 << 20

// runtimeMain runs the module that is a jail's command, and exits as that did.
func runtimeMain() {
	// A module has no handlers, so a signal does what it does to any such program. Go would ignore some, and dump its stacks at others.
	pid1.DefaultSignals()
	_ = unix.SetNonblock(pid1.RuntimeSocket, false) // this process has nothing else to wait for
	s := &supervisor{}
	s.Socket = os.NewFile(pid1.RuntimeSocket, "supervisor")
	err := run(s)
	if exit, ok := errors.AsType[*sys.ExitError](err); ok {
		os.Exit(int(exit.ExitCode()))
	}
	switch aborted, isTrap := errors.AsType[trap](err); {
	case err == nil:
		os.Exit(0)
	case isTrap:
		_ = s.send(protocol.Trapped, []byte(brief(aborted.cause())))
		_, _ = fmt.Fprintln(os.Stderr, aborted)
		_ = unix.Tgkill(os.Getpid(), unix.Gettid(), unix.SIGABRT)
	case errors.Is(err, errMissing):
		_ = s.send(protocol.Missing, []byte(err.Error()))
	default:
		_ = s.send(protocol.Unusable, []byte(brief(err.Error())))
	}
	os.Exit(receipt.ExitCannotRun)
}

// trap is an error of a module that had begun to run. After its first line comes the stack.
type trap struct{ error }

func (t trap) Unwrap() error { return t.error }

func (t trap) cause() string {
	line, _, _ := strings.Cut(t.Error(), "\n")
	return strings.Replace(line, "wasm error: ", "", 1)
}

func run(s *supervisor) error {
	setup, descriptors, err := s.receiveSetup()
	if err != nil {
		return err
	}
	config, err := configure(setup, descriptors)
	if err != nil {
		return err
	}
	ctx := experimental.WithMemoryAllocator(context.Background(), experimental.MemoryAllocatorFunc(reserveMemory))
	engine, err := newRuntime(ctx, s)
	if err != nil {
		return err
	}
	module, err := load(ctx, engine, s, setup)
	if err != nil {
		return err
	}
	if _, err := wasi.Instantiate(ctx, engine); err != nil {
		return err
	}
	// A module's start section runs as it is instantiated.
	if err := s.send(protocol.Running, nil); err != nil {
		return err
	}
	instance, err := instantiate(ctx, engine, module, config)
	if err != nil {
		return err
	}
	if _, err := instance.ExportedFunction(entryPoint).Call(ctx); err != nil {
		return trap{err}
	}
	return nil
}

func load(ctx context.Context, engine wazero.Runtime, s *supervisor, setup *protocol.Setup) (wazero.CompiledModule, error) {
	search := ""
	for _, entry := range setup.Env {
		if value, ok := strings.CutPrefix(entry, "PATH="); ok {
			search = value
		}
	}
	bytes, err := readModule(setup.Args[0], search)
	if err != nil {
		return nil, err
	}
	hash := sha256.Sum256(bytes)
	if err := s.send(protocol.Hash, hash[:]); err != nil {
		return nil, err
	}
	if s.module = bytes; len(bytes) >= largeModule {
		defer debug.FreeOSMemory()
	}
	module, err := decode(ctx, engine, bytes)
	if err != nil {
		return nil, err
	}
	return module, checkInterface(module)
}

// decode validates a module, and gets its code from the engine's codeStore.
func decode(ctx context.Context, engine wazero.Runtime, bytes []byte) (module wazero.CompiledModule, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%v", cause)
		}
		switch {
		case err == nil || errors.Is(err, errNoCode):
		case strings.Contains(err.Error(), "threads"):
			err = errors.New("it needs threads, which box's WASI lacks" + retarget)
		case strings.Contains(err.Error(), "EOF"):
			err = fmt.Errorf("it is a WebAssembly module that was cut short or damaged: %w", err)
		default:
			err = fmt.Errorf("it is damaged, or uses a WebAssembly feature that box lacks: %w", err)
		}
	}()
	return engine.CompileModule(ctx, bytes)
}

func instantiate(ctx context.Context, engine wazero.Runtime, module wazero.CompiledModule, config wazero.ModuleConfig) (instance api.Module, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("it cannot be set up: %v", cause)
		}
	}()
	switch instance, err = engine.InstantiateModule(ctx, module, config); {
	case err == nil:
		return instance, nil
	case strings.HasPrefix(err.Error(), "start "):
		return nil, trap{err}
	}
	return nil, fmt.Errorf("it cannot be set up: %w", err)
}

// configure returns all that the module can reach.
func configure(setup *protocol.Setup, descriptors map[string]*os.File) (wazero.ModuleConfig, error) {
	files, err := view.New(setup.Places, setup.Dir, descriptors)
	if err != nil {
		return nil, err
	}
	config := wazero.NewModuleConfig().WithName("").WithStartFunctions().WithArgs(setup.Args...).
		WithFSConfig(wazero.NewFSConfig().(sysfs.FSConfig).WithSysFSMount(files, "/"))
	for _, entry := range setup.Env {
		name, value, _ := strings.Cut(entry, "=")
		config = config.WithEnv(name, value)
	}
	if setup.Seed != "" { // guard: a seed fixes clocks and randomness
		files.Fix(setup.Began, seededStart)
		return seeded(config, setup.Seed), nil
	}
	return config.WithStdin(os.Stdin).WithStdout(os.Stdout).WithStderr(os.Stderr).
		WithRandSource(rand.Reader).WithSysWalltime().WithSysNanotime().WithSysNanosleep(), nil
}

package engine

import (
	"context"
	"errors"
	"io"
	"os"
	"runtime"
	"runtime/debug"

	"github.com/tetratelabs/wazero/experimental"
	"golang.org/x/sys/unix"

	"box/sandbox/internal/backend/wasm/protocol"
	"box/sandbox/internal/jail/helper"
	"box/sandbox/internal/wire"
)

// compilerMain is the whole life of box-compiler.
func compilerMain() {
	supervisor := helper.Compiler.Connect()
	protocol.CompileCall.Handle(supervisor, func(memory int64, files []*os.File) string {
		defer wire.CloseAll(files)
		if len(files) != 2 {
			helper.Must(errors.New("the module did not arrive"))
		}
		helper.Must(unix.Setrlimit(unix.RLIMIT_DATA, &unix.Rlimit{Cur: uint64(memory), Max: uint64(memory)})) // guard: the compiler's memory
		debug.SetMemoryLimit(memory / 4 * 3)
		helper.Must(helper.Compiler.Confine(helper.Grants{})) // guard: the compiler is confined
		if err := compile(files[0], files[1]); err != nil {
			return brief(err.Error())
		}
		return ""
	})
	supervisor.Serve()
	os.Exit(0)
}

func compile(file *os.File, entry io.Writer) error {
	size, err := file.Seek(0, io.SeekEnd)
	module := make([]byte, size)
	if err == nil {
		_, err = file.ReadAt(module, 0)
	}
	if err != nil {
		return err
	}
	ctx := experimental.WithCompilationWorkers(context.Background(), runtime.GOMAXPROCS(0))
	engine, err := newRuntime(ctx, output{entry})
	if err == nil {
		_, err = engine.CompileModule(ctx, module)
	}
	return err
}

// output is the compiler's codeStore, which has nothing and passes on what it gets.
type output struct{ entry io.Writer }

func (output) Get(digest) (io.ReadCloser, bool, error) { return nil, false, nil }
func (output) Delete(digest) error                     { return nil }
func (o output) Add(key digest, code io.Reader) error {
	return writeEntry(o.entry, variantOf(key), code)
}

// brief cuts a reason, which may quote a module's names, to what a frame takes.
func brief(reason string) string { return reason[:min(len(reason), protocol.MaxReason)] }

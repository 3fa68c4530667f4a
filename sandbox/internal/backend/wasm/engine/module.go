package engine

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tetratelabs/wazero"
	wasi "github.com/tetratelabs/wazero/imports/wasi_snapshot_preview1"
	"golang.org/x/sys/unix"

	"box/sandbox/internal/backend/wasm/protocol"
)

const (
	magic, coreVersion = "\x00asm", "\x01\x00\x00\x00"
	entryPoint         = "_start"
	// retarget ends the message for a file that was built for something else.
	retarget = "; build it for WASI preview 1 (wasm32-wasip1, or GOOS=wasip1)"
)

var errMissing = errors.New("no such module in the jail; one outside the workspace needs --read")

// readModule looks for a bare name in the current folder, and then in the folders of search, a PATH.
func readModule(name, search string) ([]byte, error) {
	candidates := []string{name}
	if !strings.Contains(name, "/") {
		for _, dir := range filepath.SplitList(search) {
			candidates = append(candidates, filepath.Join(dir, name))
		}
	}
	for _, path := range candidates {
		// A FIFO would block the open.
		file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, fs.ErrPermission) && path != name {
			continue
		} else if err != nil {
			return nil, errors.Unwrap(err)
		}
		module, err := readChecked(file)
		return module, errors.Join(err, file.Close())
	}
	return nil, errMissing
}

// readChecked reads only the start of a file that is no module.
func readChecked(file *os.File) ([]byte, error) {
	info, err := file.Stat()
	switch {
	case err != nil:
		return nil, err
	case info.IsDir():
		return nil, errors.New("it is a folder, not a WebAssembly module")
	case !info.Mode().IsRegular():
		return nil, errors.New("it is a pipe or a device; a module has to be a regular file")
	}
	head := make([]byte, 256)
	n, _ := file.ReadAt(head, 0) // a short file ends sooner
	if err := checkHeader(head[:n]); err != nil {
		return nil, err
	}
	if info.Size() > protocol.MaxModule { // guard: a module's size
		return nil, fmt.Errorf("it has %d bytes, and a module may have %dMB", info.Size(), protocol.MaxModule>>20)
	}
	module := make([]byte, info.Size())
	_, err = io.ReadFull(file, module)
	return module, err
}

// checkHeader says what a file is instead, if it does not begin as a module does.
func checkHeader(head []byte) error {
	const elsewhere = "; run it without --isolation wasm"
	begins := func(prefixes ...string) bool {
		return slices.ContainsFunc(prefixes, func(prefix string) bool { return bytes.HasPrefix(head, []byte(prefix)) })
	}
	if begins(magic + coreVersion) {
		return nil
	}
	if head = bytes.TrimPrefix(head, []byte("\ufeff")); !begins(magic) {
		head = bytes.TrimLeft(head, " \t\r\n")
	}
	switch {
	case len(head) == 0:
		return errors.New("it is empty, or hidden, and so no WebAssembly module")
	case begins(magic) && len(head) < len(magic+coreVersion):
		return errors.New("it is a WebAssembly module that was cut short")
	case begins(magic) && head[6] == 1:
		return errors.New("it is a WebAssembly component, as for WASI 0.2, and box runs only core modules" + retarget)
	case begins(magic):
		return fmt.Errorf("it has the WebAssembly header %x, and box knows only version 1; was it copied as text?", head[:8])
	case begins("\x7fELF"):
		return errors.New("it is a native program, not a WebAssembly module" + elsewhere)
	case begins("#!"):
		return errors.New("it is a script, not a WebAssembly module; give it to an interpreter that is one, or" + elsewhere[1:])
	case begins("(module", "(component", ";;", "(;"):
		return errors.New("it is WebAssembly text; assemble it first, as wat2wasm does")
	case begins("\x1f\x8b", "\x28\xb5\x2f\xfd", "\xfd7zXZ", "BZh", "PK\x03\x04"):
		return errors.New("it is compressed; unpack the module first")
	case begins("version https://git-lfs"):
		return errors.New("it is a Git LFS pointer; fetch the module with git lfs pull")
	}
	return errors.New("it is not a WebAssembly module; a script needs its interpreter's module before it, as in python.wasm script.py")
}

// checkInterface refuses a module that wants more than WASI, or that is no command.
func checkInterface(module wazero.CompiledModule) error {
	for _, function := range module.ImportedFunctions() {
		switch from, name, _ := function.Import(); {
		case from == wasi.ModuleName:
		case from == "wasi" && name == "thread-spawn":
			return errors.New("it needs threads, which box's WASI lacks" + retarget)
		default:
			return fmt.Errorf("it imports %.80q from %.80q%s, and box provides only %s%s", name, from, builtFor(from), wasi.ModuleName, retarget)
		}
	}
	if memories := module.ImportedMemories(); len(memories) > 0 {
		return errors.New("it imports its memory, and box provides only the functions of " + wasi.ModuleName + retarget)
	}
	switch start := module.ExportedFunctions()[entryPoint]; {
	case start == nil:
		return errors.New("it exports no function " + entryPoint + ", so it is a library and not a command; build it as a program with a main")
	case len(start.ParamTypes()) > 0:
		return errors.New("its function " + entryPoint + " takes parameters, and a command's has none")
	}
	return nil
}

// builtFor names the host that provides such imports.
func builtFor(imported string) string {
	switch {
	case imported == "gojs" || imported == "go":
		return ", as with GOOS=js"
	case imported == "wasi_unstable":
		return ", WASI's first draft"
	case strings.Contains(imported, "wbindgen") || imported == "wbg" || strings.HasSuffix(imported, ".js"):
		return ", as for a browser"
	case imported == "env":
		return ", as Emscripten's modules and those with an undefined symbol do"
	}
	return ""
}

package sandbox

import (
	"context"
	"os"

	"box/policy"
)

// exitModule is (module (import "wasi_snapshot_preview1" "proc_exit" (func (param i32))) (func (export "_start") (call 0 (i32.const 42)))).
const exitModule = "\x00asm\x01\x00\x00\x00" + "\x01\x08\x02\x60\x01\x7f\x00\x60\x00\x00" +
	"\x02\x24\x01\x16wasi_snapshot_preview1\x09proc_exit\x00\x00" + "\x03\x02\x01\x01" +
	"\x07\x0a\x01\x06_start\x00\x01" + "\x0a\x08\x01\x06\x00\x41\x2a\x10\x00\x0b"

// checkWasm runs a module. A host can fail it by forbidding executable memory, or by having no cache folder.
func checkWasm(ctx context.Context, workspace string) Check {
	const name, module, code = "wasm", "probe.wasm", 42
	if err := os.WriteFile(workspace+"/"+module, []byte(exitModule), 0o644); err != nil {
		return Check{name, Absent, err.Error(), "point TMPDIR at a writable folder"}
	}
	p := policy.Default()
	p.Isolation, p.Filesystem.Changes = policy.Wasm, policy.Discard
	if probe, err := runInternal(ctx, p, Command{Args: []string{module}, Dir: workspace}); err != nil || probe.receipt.ExitCode != code {
		return absent(name, probe.receipt, err)
	}
	return Check{Name: name, Status: Good, Detail: "a WebAssembly module is compiled and runs"}
}

package wasm

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"box/policy"
	"box/sandbox/internal/backend"
	"box/sandbox/internal/backend/wasm/protocol"
	"box/sandbox/internal/plan"
	"box/sandbox/internal/wire"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// converse plays a runtime that sends some bytes. Its compiler's code is the module itself. It returns the cache's entries by their names.
func converse(t testing.TB, sent ...[]byte) (backend.Loaded, map[string]string) {
	ours, theirs, err := wire.Pair()
	must(t, err)
	defer theirs.Close()
	pl := &plan.Plan{}
	pl.Cache.Dir = t.TempDir()
	l := &loader{
		Module: backend.Module{Plan: pl, Limits: policy.Default().Limits, Compiling: func(bool) {}}, socket: ours,
		compile: func(_ context.Context, module *os.File, _ int64, code io.Writer) error {
			_, err := io.Copy(code, io.NewSectionReader(module, 0, protocol.MaxModule))
			return err
		},
	}
	go func() { _, _ = io.Copy(io.Discard, theirs) }()
	go func() {
		_ = wire.Send(theirs, slices.Concat(sent...))
		(&wire.Link{Socket: theirs}).CloseWrite()
	}()
	result, entries := l.serve(t.Context(), &protocol.Setup{}, nil), map[string]string{}
	files, _ := filepath.Glob(pl.Cache.Dir + "/*/*")
	for _, file := range files {
		code, err := os.ReadFile(file)
		must(t, err)
		entries[filepath.Base(file)] = string(code)
	}
	return result, entries
}

func hashFrame(module string) []byte {
	hash := sha256.Sum256([]byte(module))
	return protocol.Frame(protocol.Hash, hash[:])
}

var (
	lookupFrame  = protocol.Frame(protocol.Lookup, make([]byte, sha256.Size))
	compileFrame = protocol.Frame(protocol.Compile, []byte("module"))
)

func TestARuntimeCannotPlantCode(t *testing.T) {
	if result, entries := converse(t, hashFrame("module"), lookupFrame, compileFrame); len(entries) != 1 || result.Receipt.CompileMS == nil {
		t.Fatalf("an honest runtime got %+v and the entries %q", result, entries)
	}
	for name, frames := range map[string][][]byte{
		"under another's hash": {hashFrame("another"), lookupFrame, compileFrame},
		"once the module runs": {hashFrame("module"), lookupFrame, protocol.Frame(protocol.Running, nil), compileFrame},
		"with no hash":         {lookupFrame, compileFrame},
		"cut short":            {hashFrame("module"), lookupFrame, compileFrame[:8]},
	} {
		if result, entries := converse(t, frames...); len(entries) > 0 || result.Failure != "" {
			t.Errorf("%s: the cache has %q, after %+v", name, entries, result)
		}
	}
}

func TestARuntimesReasonIsShortText(t *testing.T) {
	if result, _ := converse(t, protocol.Frame(protocol.Unusable, []byte("a\x1b[2J\nb"))); result.Unusable != "a [2J b" {
		t.Errorf("the reason is %q", result.Unusable)
	}
	if result, _ := converse(t, protocol.Frame(protocol.Trapped, make([]byte, protocol.MaxReason+1))); result.Trap != "" {
		t.Errorf("a reason of %d bytes was taken", len(result.Trap))
	}
}

func FuzzRuntimesFrames(f *testing.F) {
	f.Add(slices.Concat(hashFrame("module"), lookupFrame, compileFrame, protocol.Frame(protocol.Running, nil), protocol.Frame(protocol.Trapped, []byte("why"))))
	f.Fuzz(func(t *testing.T, sent []byte) {
		result, entries := converse(t, sent)
		for name, code := range entries {
			if sum := sha256.Sum256([]byte(code)); result.Receipt.SHA256 != name[:64] || !slices.Equal(sent[5:37], sum[:]) {
				t.Errorf("%s has the code of %x", name, sum)
			}
		}
	})
}

// heavyModule has one function with many locals that are live across many branches, which takes the compiler much time and memory.
func heavyModule(t *testing.T, locals uint64, blocks int) *os.File {
	sized := func(bytes []byte) []byte { return append(binary.AppendUvarint(nil, uint64(len(bytes))), bytes...) }
	body := append(binary.AppendUvarint([]byte{1}, locals), 0x7f)
	body = append(body, strings.Repeat("\x20\x00\x04\x40\x0b", blocks)...)
	for local := range locals {
		body = append(binary.AppendUvarint(append(body, 0x20), local), 0x1a)
	}
	path := t.TempDir() + "/heavy.wasm"
	head := "\x00asm\x01\x00\x00\x00\x01\x04\x01\x60\x00\x00\x03\x02\x01\x00\x0a"
	must(t, os.WriteFile(path, append([]byte(head), sized(append([]byte{1}, sized(append(body, 0x0b))...))...), 0o600))
	module, err := os.Open(path)
	must(t, err)
	t.Cleanup(func() { _ = module.Close() })
	return module
}

func TestCompilerStopsAtItsMemory(t *testing.T) {
	err := compileInHelper(t.Context(), heavyModule(t, 2000, 4000), 200<<20, io.Discard)
	if reason, _ := errors.AsType[unusable](err); reason != "compiling it takes more than 200MB of memory; allow more with --memory" {
		t.Errorf("the compiler gave %v", err)
	}
}

func TestCompilerStopsAtItsTime(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	if err := compileInHelper(ctx, heavyModule(t, 300, 1000), 4<<30, io.Discard); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("the compiler gave %v", err)
	}
}

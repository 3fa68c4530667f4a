// Package engine is the only user of wazero's compiler and runtime, and all that parses a module. It has two processes:
// the compiler, a helper with no files, and the runtime, which is a jail's command.
package engine

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"reflect"
	"runtime/debug"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"
	"github.com/tetratelabs/wazero/experimental"

	"box/sandbox/internal/jail/helper"
	"box/sandbox/internal/jail/pid1"
)

// Both start from here and not from main, so that the initialisers that are left do not run in them. Those cost time,
// and the ones of a program that embeds box may need what the jail lacks.
func init() {
	if pid1.IsRuntime() {
		runtimeMain()
	} else if helper.Compiler.Is() {
		compilerMain()
	}
}

// features is WebAssembly 2.0, and the later proposals that compilers for WASI emit. Threads are left out, since WASI cannot start one here.
const features = api.CoreFeaturesV2 | experimental.CoreFeaturesTailCall | experimental.CoreFeaturesExtendedConst | experimental.CoreFeaturesExceptionHandling

// mostPages is one short of 4 GB, since wazero keeps a memory's size in 32 bits.
const mostPages = 1<<16 - 1

// digest is a SHA-256. wazero's key for a module's code is one, of the module and the processor's features.
type digest = [sha256.Size]byte

// codeStore has the methods of wazero's internal filecache.Cache.
type codeStore interface {
	Get(key digest) (code io.ReadCloser, found bool, err error)
	Add(key digest, code io.Reader) error
	Delete(key digest) error
}

// newRuntime returns one that gets and puts native code through store.
//
// wazero's own API takes only a folder. Then the compiler would need files, and would choose the names that it writes, and the
// jail would need the cache mounted. So this sets the private field behind that API.
func newRuntime(ctx context.Context, store codeStore) (wazero.Runtime, error) {
	cache := wazero.NewCompilationCache()
	field := reflect.ValueOf(cache).Elem().FieldByName("fileCache")
	if !field.IsValid() || !reflect.TypeOf(store).AssignableTo(field.Type()) {
		return nil, errors.New("this box was built with a wazero whose cache it does not know; build it with the version in box's go.mod")
	}
	reflect.NewAt(field.Type(), field.Addr().UnsafePointer()).Elem().Set(reflect.ValueOf(store))
	// Debug information would double the code to load at each start. A trap's stack still has the functions' names.
	config := wazero.NewRuntimeConfig().WithCoreFeatures(features).WithMemoryLimitPages(mostPages).WithDebugInfoEnabled(false)
	return wazero.NewRuntimeWithConfig(ctx, config.WithCompilationCache(cache)), nil
}

// variantOf identifies all that a module's code depends on.
func variantOf(key digest) digest {
	version := ""
	if build, ok := debug.ReadBuildInfo(); ok {
		for _, module := range build.Deps {
			if module.Path == "github.com/tetratelabs/wazero" {
				version = module.Version
			}
		}
	}
	return sha256.Sum256(fmt.Appendf(key[:], "%s %d %d", version, uint64(features), mostPages))
}

// writeEntry writes an entry of the cache: the variant, the code, and a checksum of both.
func writeEntry(to io.Writer, variant digest, code io.Reader) error {
	sum := crc32.NewIEEE()
	if _, err := io.Copy(io.MultiWriter(to, sum), io.MultiReader(bytes.NewReader(variant[:]), code)); err != nil {
		return err
	}
	_, err := to.Write(sum.Sum(nil))
	return err
}

// codeIn returns nil for an entry that is damaged, or is another variant's.
func codeIn(entry []byte, variant digest) []byte {
	end := len(entry) - crc32.Size
	if end <= len(variant) || digest(entry) != variant || crc32.ChecksumIEEE(entry[:end]) != binary.BigEndian.Uint32(entry[end:]) { // guard: damaged code is compiled again
		return nil
	}
	return entry[len(variant):end]
}

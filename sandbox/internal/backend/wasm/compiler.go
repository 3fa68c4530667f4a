package wasm

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"strings"
	"time"

	"box/policy"
	"box/sandbox/internal/backend/wasm/protocol"
	"box/sandbox/internal/jail/helper"
	"box/sandbox/internal/wire"
)

// compilerLimits returns the command's own, but no less than a large module needs. Under a job's
// tight limits, a module would otherwise run or not depending on what the cache held.
func compilerLimits(set policy.Limits) (timeout time.Duration, memory int64) {
	const leastTime, leastMemory, forEver = time.Minute, 2 << 30, 1000 * time.Hour
	timeout, memory = max(set.Timeout, leastTime), max(set.Memory, leastMemory)
	if set.Timeout == policy.None {
		timeout = forEver
	}
	if set.Memory == policy.None {
		memory = math.MaxInt64
	}
	return timeout, memory
}

// compileInHelper starts a compiler for this module alone, and has ended it when it returns.
func compileInHelper(ctx context.Context, module *os.File, memory int64, code io.Writer) error {
	output, compilersEnd, err := os.Pipe()
	if err != nil {
		return err
	}
	defer output.Close()
	defer compilersEnd.Close()
	var crash error
	compiler, err := helper.Compiler.Start(4*protocol.MaxReason, func(*wire.Peer) {}, func(cause error) { crash = cause })
	if err != nil {
		return err
	}
	defer compiler.Stop()
	defer context.AfterFunc(ctx, compiler.Stop)() // guard: the compiler's time
	await := helper.StartCall(compiler, protocol.CompileCall, memory, module, compilersEnd)
	_ = compilersEnd.Close()
	if size, err := io.Copy(code, io.LimitReader(output, protocol.MaxCode+1)); err != nil {
		return err
	} else if size > protocol.MaxCode {
		return unusable("its native code is larger than 1GB")
	}
	switch reason, lost := await(); {
	case lost == nil && reason == "":
		return nil
	case lost == nil:
		return unusable("it does not compile: " + reason)
	case crash == nil:
		return errors.Join(lost, ctx.Err())
	// Go's runtime and libc word this in several ways.
	case strings.Contains(crash.Error(), "memory") || strings.Contains(crash.Error(), "pthread_create"):
		return unusable(fmt.Sprintf("compiling it takes more than %dMB of memory; allow more with --memory", memory>>20))
	}
	return unusable("it does not compile: " + crash.Error())
}

package wasm

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"io/fs"
	"os"
	"strings"
	"time"
	"unicode"

	"golang.org/x/sys/unix"

	"box/receipt"
	"box/sandbox/internal/backend"
	"box/sandbox/internal/backend/wasm/protocol"
	"box/sandbox/internal/state/compiled"
	"box/sandbox/internal/wire"
)

// loader answers one runtime, and trusts none of its frames.
type loader struct {
	backend.Module
	socket  *os.File
	compile func(ctx context.Context, module *os.File, memory int64, code io.Writer) error
	result  backend.Loaded
	hash    [sha256.Size]byte
	// entry is "" until the lookup, and sent describes what that found.
	entry compiled.Entry
	sent  fs.FileInfo
}

// errBroken is for a runtime that has ended, or has sent what it may not.
var errBroken = errors.New("the runtime broke the protocol")

// unusable is why a module has no code, where that is no failure of box's.
type unusable string

func (u unusable) Error() string { return string(u) }

func (l *loader) serve(ctx context.Context, setup *protocol.Setup, attached []*os.File) backend.Loaded {
	defer l.socket.Close()
	// Unlike a close, this lets the last frame of a runtime that has ended be read.
	defer context.AfterFunc(ctx, l.hangUp)()
	err := wire.Send(l.socket, protocol.Frame(protocol.Start, setup.Encode()), attached...)
	for last := protocol.Code; err == nil; {
		kind, length, ended := protocol.ReadHeader(l.socket)
		if ended != nil || kind <= last { // guard: a module that runs cannot reach the cache
			break
		}
		last, err = kind, l.answer(ctx, kind, length)
		if reason, ok := errors.AsType[unusable](err); ok {
			l.result.Unusable = printable(string(reason))
		} else if err != nil && !errors.Is(err, errBroken) && ctx.Err() == nil {
			l.result.Failure = "compile the module: " + err.Error()
		}
	}
	return l.result
}

func (l *loader) hangUp() {
	wire.Control(l.socket, func(fd int) { _ = unix.Shutdown(fd, unix.SHUT_RDWR) })
}

func (l *loader) answer(ctx context.Context, kind protocol.Kind, length int64) error {
	if kind == protocol.Compile && l.entry != "" && length <= protocol.MaxModule {
		return l.replaceEntry(ctx, length)
	}
	if length > protocol.MaxReason { // guard: a runtime's frames are bounded
		return errBroken
	}
	payload := make([]byte, length)
	_, err := io.ReadFull(l.socket, payload)
	switch {
	case err != nil:
		return errBroken
	case kind == protocol.Hash && length == sha256.Size:
		l.hash, l.result.Receipt = [sha256.Size]byte(payload), &receipt.Module{SHA256: hex.EncodeToString(payload)}
	case kind == protocol.Lookup && length == sha256.Size && l.result.Receipt != nil:
		l.entry = compiled.In(l.Plan.Cache.Dir).Entry(l.hash, [sha256.Size]byte(payload))
		return l.sendEntry()
	case kind == protocol.Running:
	case kind == protocol.Missing || kind == protocol.Unusable:
		l.result.IsMissing = kind == protocol.Missing
		return unusable(payload)
	case kind == protocol.Trapped:
		l.result.Trap = printable(string(payload))
	default:
		return errBroken
	}
	return nil
}

// sendEntry sends a copy. With the descriptor, the jail could open the file again to write it.
func (l *loader) sendEntry() error {
	var size int64
	file, info := l.entry.Open()
	if l.sent = info; file != nil {
		defer file.Close()
		if info.Size() <= protocol.MaxCode {
			size = info.Size()
		}
	}
	err := wire.Send(l.socket, protocol.Header(protocol.Code, size))
	if err == nil && size > 0 {
		_, err = io.CopyN(l.socket, file, size)
	}
	if err != nil {
		return errBroken
	}
	return nil
}

// replaceEntry has the module that follows on the socket compiled, and sends its code.
func (l *loader) replaceEntry(ctx context.Context, length int64) error {
	began := time.Now()
	l.Compiling(true)
	defer func() {
		l.result.Receipt.CompileMS = new(time.Since(began).Milliseconds())
		l.Compiling(false)
	}()
	timeout, memory := compilerLimits(l.Limits)
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, unusable("compiling it took more than "+timeout.String()+"; allow more with --timeout"))
	defer cancel()
	deadline, _ := ctx.Deadline()
	_ = l.socket.SetDeadline(deadline) // the command's own clock stands still
	rest := &io.LimitedReader{R: l.socket, N: length}
	err := l.entry.Replace(ctx, l.sent, func(code io.Writer) error {
		module, err := l.receiveModule(rest)
		if err != nil {
			return err
		}
		defer module.Close()
		return l.compile(ctx, module, memory, code)
	})
	if err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	_, _ = io.Copy(io.Discard, rest) // another run may have compiled it
	err = l.sendEntry()
	_ = l.socket.SetDeadline(time.Time{})
	return err
}

// receiveModule returns a file whose bytes have the hash that names the entry.
func (l *loader) receiveModule(from *io.LimitedReader) (*os.File, error) {
	fd, err := unix.MemfdCreate("box-module", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	module, hash := os.NewFile(uintptr(fd), "module"), sha256.New()
	if _, err = io.Copy(io.MultiWriter(module, hash), from); err == nil && [sha256.Size]byte(hash.Sum(nil)) != l.hash { // guard: code is stored under its own module's hash
		err = errBroken
	}
	if err != nil {
		return nil, errors.Join(err, module.Close())
	}
	return module, nil
}

// printable returns one line that cannot steer a terminal.
func printable(reason string) string {
	return cmp.Or(strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) { // guard: a module's reason stays text
			return ' '
		}
		return r
	}, reason[:min(len(reason), protocol.MaxReason)]), "no reason was given")
}

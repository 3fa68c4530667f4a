package e2b

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"net/http"
	"slices"
	"strconv"
	"syscall"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/protoadapt"

	"box/cmd/internal/serve/web"
)

const (
	mostMessageBytes = 16 << 20
	// keepAlivePause keeps a client's own timers from ending a quiet stream.
	keepAlivePause = 20 * time.Second
)

func envdCalls() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /health", web.Handler(func(w http.ResponseWriter, _ *http.Request) error { return web.Reply(w, http.StatusNoContent, nil) }))
	mux.Handle("GET /files", web.Handler(download))
	mux.Handle("POST /files", web.Handler(upload))
	const process, files = "/process.Process/", "/filesystem.Filesystem/"
	unary(mux, process+"List", (*call).listProcesses)
	unary(mux, process+"Update", (*call).resize)
	unary(mux, process+"SendInput", (*call).sendInput)
	unary(mux, process+"SendSignal", (*call).sendSignal)
	unary(mux, process+"CloseStdin", (*call).closeStdin)
	streaming(mux, process+"Start", (*call).start)
	streaming(mux, process+"Connect", (*call).reconnect)
	mux.Handle(process+"StreamInput", connect.NewClientStreamHandler(process+"StreamInput", streamInput, rpcOptions()))
	unary(mux, files+"Stat", (*call).stat)
	unary(mux, files+"MakeDir", (*call).makeDir)
	unary(mux, files+"Move", (*call).move)
	unary(mux, files+"ListDir", (*call).listDir)
	unary(mux, files+"Remove", (*call).remove)
	streaming(mux, files+"WatchDir", (*call).watchDir)
	unary(mux, files+"CreateWatcher", (*call).createWatcher)
	unary(mux, files+"GetWatcherEvents", (*call).watcherEvents)
	unary(mux, files+"RemoveWatcher", (*call).removeWatcher)
	return mux
}

func rpcOptions() connect.HandlerOption {
	return connect.WithHandlerOptions(
		connect.WithCodec(jsonCodec("json")), connect.WithCodec(jsonCodec("json; charset=utf-8")), connect.WithCodec(binaryCodec{}),
		connect.WithReadMaxBytes(mostMessageBytes), connect.WithCompressMinBytes(mostMessageBytes),
	)
}

func unary[Q, A any](mux *http.ServeMux, path string, answer func(*call, context.Context, *Q) (*A, error)) {
	mux.Handle(path, connect.NewUnaryHandlerSimple(path, func(ctx context.Context, q *Q) (*A, error) {
		a, err := answer(callOf(ctx), ctx, q)
		return a, callOf(ctx).rpcError(err)
	}, rpcOptions()))
}

func streaming[Q, A any](mux *http.ServeMux, path string, answer func(*call, context.Context, *Q, *connect.ServerStream[A]) error) {
	mux.Handle(path, connect.NewServerStreamHandlerSimple(path, func(ctx context.Context, q *Q, to *connect.ServerStream[A]) error {
		return callOf(ctx).rpcError(answer(callOf(ctx), ctx, q, to))
	}, rpcOptions()))
}

// httpError gives a failed file call its status.
func (c *call) httpError(err error) *web.Error {
	status := web.AsError(err).Code
	is := func(causes ...error) bool {
		return slices.ContainsFunc(causes, func(cause error) bool { return errors.Is(err, cause) })
	}
	switch {
	case c.life.Err() != nil:
		return &web.Error{Code: http.StatusBadGateway, Message: notFound + ": the sandbox was killed or reached its end of life, or the server is stopping"}
	case is(fs.ErrNotExist):
		status = http.StatusNotFound
	case is(fs.ErrExist):
		status = http.StatusConflict
	case is(fs.ErrPermission, syscall.EROFS):
		status = http.StatusForbidden
	case is(syscall.EISDIR, syscall.ENOTDIR, syscall.EINVAL, syscall.ENAMETOOLONG, syscall.ELOOP):
		status = http.StatusBadRequest
	case is(syscall.ENOSPC):
		status = http.StatusInsufficientStorage
	}
	return &web.Error{Code: status, Message: err.Error()}
}

func (c *call) rpcError(err error) error {
	if err == nil || c.life.Err() == nil && (errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded)) {
		return err
	}
	failure := c.httpError(err)
	code, known := map[int]connect.Code{
		http.StatusBadRequest: connect.CodeInvalidArgument, http.StatusForbidden: connect.CodePermissionDenied, http.StatusNotFound: connect.CodeNotFound,
		http.StatusConflict: connect.CodeAlreadyExists, http.StatusTooManyRequests: connect.CodeResourceExhausted,
		http.StatusInsufficientStorage: connect.CodeResourceExhausted, http.StatusBadGateway: connect.CodeUnavailable,
	}[failure.Code]
	if !known {
		code = connect.CodeInternal
	}
	return connect.NewError(code, failure)
}

// The messages are plain structs with a tag for each encoding, so that no descriptor is built as box starts.
// A oneof is its fields, of which one is set.
type (
	jsonCodec   string
	binaryCodec struct{}
)

func (c jsonCodec) Name() string                           { return string(c) }
func (jsonCodec) Marshal(message any) ([]byte, error)      { return json.Marshal(message) }
func (jsonCodec) Unmarshal(data []byte, message any) error { return json.Unmarshal(data, message) }
func (binaryCodec) Name() string                           { return "proto" }

func (binaryCodec) Marshal(message any) ([]byte, error) {
	return proto.Marshal(protoadapt.MessageV2Of(message.(protoadapt.MessageV1)))
}

func (binaryCodec) Unmarshal(data []byte, message any) error {
	return proto.Unmarshal(data, protoadapt.MessageV2Of(message.(protoadapt.MessageV1)))
}

// signal is an enum, which JSON has by name.
type signal int32

func (s *signal) UnmarshalJSON(text []byte) error {
	number, _ := strconv.Atoi(string(text))
	*s = signal(number) + map[string]signal{`"SIGNAL_SIGTERM"`: 15, `"SIGNAL_SIGKILL"`: 9}[string(text)]
	return nil
}

type timestamp struct {
	Seconds int64 `protobuf:"varint,1,opt,name=seconds,proto3"`
	Nanos   int32 `protobuf:"varint,2,opt,name=nanos,proto3"`
}

// timestampOf keeps to the years that the type has. A file's may be any.
func timestampOf(t time.Time) *timestamp {
	const first, last = -62135596800, 253402300799
	return &timestamp{min(max(t.Unix(), first), last), int32(t.Nanosecond())}
}

func (t timestamp) MarshalJSON() ([]byte, error) {
	return time.Unix(t.Seconds, int64(t.Nanos)).UTC().MarshalJSON()
}

// message has what package protoadapt wants of a whole message. Each is new when it is read, so Reset has nothing to do.
type message struct{}

func (message) Reset()         {}
func (message) String() string { return "" }
func (message) ProtoMessage()  {}

type empty struct{ message }

package mcpserver

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// maxLine leaves room for the line's end within the SDK's own limit.
const maxLine = mcp.DefaultMaxLineLength - len("\r\n")

// batchVersions are the versions of the protocol that have batches.
var batchVersions = []string{"2024-11-05", "2025-03-26"}

// newTransport answers bad lines itself, and passes on the rest. The SDK would end the session at the first, and the boxes with it.
func newTransport(in io.Reader, out io.Writer) mcp.Transport {
	replies := &sharedWriter{to: out}
	return &mcp.IOTransport{Reader: io.NopCloser(&input{from: bufio.NewReader(in), replies: replies, batched: map[jsonrpc.ID]bool{}}), Writer: replies}
}

// sharedWriter keeps two writers' lines apart.
type sharedWriter struct {
	mu sync.Mutex
	to io.Writer
}

func (w *sharedWriter) Write(line []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.to.Write(line)
}

func (*sharedWriter) Close() error { return nil }

// input reads the lines that hold a message.
type input struct {
	from    *bufio.Reader
	replies io.Writer
	unread  []byte
	// version is the one that the client first asked for, and batched holds the ids that its batches have used.
	version string
	batched map[jsonrpc.ID]bool
}

func (in *input) Read(into []byte) (int, error) {
	for len(in.unread) == 0 {
		line, err := in.readLine()
		if len(line) == 0 && err != nil {
			return 0, err
		}
		isTooLong := len(line) > maxLine
		switch line = bytes.TrimSpace(line); {
		case isTooLong:
			err = in.refuse(nil, jsonrpc.CodeInvalidRequest, fmt.Errorf("a line may have at most %d bytes", maxLine))
		case len(line) == 0:
		case !json.Valid(line):
			err = in.refuse(nil, jsonrpc.CodeParseError, errors.New("the line is not JSON; send one message on each line"))
		default:
			if err = in.check(line); err != nil { // guard: a bad line does not end the server
				err = in.refuse(line, jsonrpc.CodeInvalidRequest, err)
			} else {
				in.unread = slices.Concat(line, []byte("\n"))
			}
		}
		if err != nil {
			return 0, err
		}
	}
	n := copy(into, in.unread)
	in.unread = in.unread[n:]
	return n, nil
}

// readLine keeps only the start of a line that is too long.
func (in *input) readLine() (line []byte, err error) {
	for {
		part, err := in.from.ReadSlice('\n')
		if len(line) <= maxLine {
			line = append(line, part...)
		}
		if !errors.Is(err, bufio.ErrBufferFull) {
			return line, err
		}
	}
}

func (in *input) check(line []byte) error {
	if line[0] == '[' {
		return in.checkBatch(line)
	}
	message, err := jsonrpc.DecodeMessage(line)
	if request, ok := message.(*jsonrpc.Request); ok && request.Method == "initialize" && in.version == "" {
		var params mcp.InitializeParams
		_ = json.Unmarshal(request.Params, &params) // the SDK answers bad ones
		in.version = params.ProtocolVersion
	}
	return err
}

func (in *input) checkBatch(line []byte) error {
	if !slices.Contains(batchVersions, in.version) {
		return errors.New("this version of the protocol has no batches; send one message on each line")
	}
	var items []json.RawMessage
	if json.Unmarshal(line, &items) != nil || len(items) == 0 {
		return errors.New("the batch is empty")
	}
	for _, item := range items {
		message, err := jsonrpc.DecodeMessage(item)
		if err != nil {
			return err
		}
		if request, ok := message.(*jsonrpc.Request); ok && request.IsCall() {
			if in.batched[request.ID] {
				return fmt.Errorf("the id %v was used before", request.ID.Raw())
			}
			in.batched[request.ID] = true
		}
	}
	return nil
}

// refuse answers with the request's id if the line has one, so that the client does not wait for it.
func (in *input) refuse(line []byte, code int64, cause error) error {
	var request struct{ ID, Method json.RawMessage }
	if json.Unmarshal(line, &request) != nil || request.Method == nil || bytes.IndexAny(request.ID, `"-0123456789`) != 0 {
		request.ID = nil
	}
	return json.NewEncoder(in.replies).Encode(map[string]any{
		"jsonrpc": "2.0", "id": request.ID, "error": jsonrpc.Error{Code: code, Message: fmt.Sprintf("%.200s", cause)},
	})
}

package mcpserver

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"box/sandbox"
)

// pageBytes is the most that one read_file returns.
const pageBytes = 32 << 10

type readInput struct {
	inBox
	Path   string `json:"path" jsonschema:"absolute, or from the workspace's top"`
	Offset uint32 `json:"offset,omitempty" jsonschema:"the byte to start at"`
}

type writeInput struct {
	inBox
	Path    string `json:"path" jsonschema:"absolute, or from the workspace's top"`
	Content string `json:"content"`
}

func (s *Server) addFileTools(server *mcp.Server) {
	addTool(s, server, &mcp.Tool{
		Name: "read_file", Description: "Read up to 32 KB of a file in the sandbox.", Annotations: &mcp.ToolAnnotations{ReadOnlyHint: true},
	}, s.readFile)
	addTool(s, server, &mcp.Tool{Name: "write_file", Description: "Write a file in the sandbox, and make its folders."},
		func(ctx context.Context, box *sandbox.Box, in writeInput) (*mcp.CallToolResult, error) {
			_, err := s.shell(ctx, box, strings.NewReader(in.Content), `mkdir -p -- "$(dirname -- "$1")" && cat >"$1"`, in.Path)
			return text(fmt.Sprintf("wrote %d bytes to %s", len(in.Content), in.Path)), err
		})
}

// shell works on files from inside the box, so that its walls hold whatever the path.
func (s *Server) shell(ctx context.Context, box *sandbox.Box, stdin io.Reader, script string, args ...string) ([]byte, error) {
	var stdout bytes.Buffer
	var stderr excerpt
	command := sandbox.Command{Args: append([]string{"sh", "-c", script, "sh"}, args...), Dir: s.Workspace, Stdin: stdin, Stdout: &stdout, Stderr: &stderr}
	if r, _ := box.Run(ctx, s.Policy, command); r.ExitCode != 0 {
		return nil, errors.New(cmp.Or(strings.TrimSpace(stderr.String()), r.Message))
	}
	return stdout.Bytes(), nil
}

func (s *Server) readFile(ctx context.Context, box *sandbox.Box, in readInput) (*mcp.CallToolResult, error) {
	const script = `test -f "$1" || { echo "there is no file $1 in the sandbox" >&2; exit 1; }; exec <"$1"; tail -c "+$2" | head -c "$3"`
	data, err := s.shell(ctx, box, nil, script, in.Path, strconv.Itoa(int(in.Offset)+1), strconv.Itoa(pageBytes+1))
	end := min(len(data), pageBytes)
	for end < len(data) && end > pageBytes-utf8.UTFMax && !utf8.RuneStart(data[end]) {
		end--
	}
	result := text(string(data[:end]))
	if !utf8.Valid(data[:end]) {
		result = text("[not UTF-8; as base64]", base64.StdEncoding.EncodeToString(data[:end]))
	}
	if end < len(data) {
		result.Content = append(result.Content, &mcp.TextContent{Text: fmt.Sprintf("[more from offset %d]", int(in.Offset)+end)})
	}
	return result, err
}

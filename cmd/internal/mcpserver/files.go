package mcpserver

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"
	"syscall"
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
	}, readFile)
	addTool(s, server, &mcp.Tool{Name: "write_file", Description: "Write a file in the sandbox, and make its folders."},
		func(ctx context.Context, box *sandbox.Box, in writeInput) (*mcp.CallToolResult, error) {
			err := box.WriteFile(ctx, in.Path, strings.NewReader(in.Content))
			return text(fmt.Sprintf("wrote %d bytes to %s", len(in.Content), in.Path)), err
		})
}

func readFile(ctx context.Context, box *sandbox.Box, in readInput) (*mcp.CallToolResult, error) {
	var page bytes.Buffer
	err := box.ReadFile(ctx, in.Path, int64(in.Offset), pageBytes+1, &page)
	if errors.Is(err, syscall.ENOENT) || errors.Is(err, syscall.EISDIR) || errors.Is(err, syscall.EINVAL) {
		return nil, fmt.Errorf("there is no file %s in the sandbox", in.Path)
	}
	data := page.Bytes()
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

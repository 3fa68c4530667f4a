// Package mcpserver offers named boxes to a model, as the tools of an MCP server.
// The policy is fixed at the start, and every tool works through a command in a box.
package mcpserver

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"box/policy"
	"box/sandbox"
)

const (
	mainBox  = "main"
	maxBoxes = 32
)

// Server is one client's boxes.
type Server struct {
	Policy    *policy.Policy
	Workspace string
	// AllowApply adds the one tool that writes to the host.
	AllowApply bool

	// prefix keeps the client from the user's other boxes.
	prefix string
	mu     sync.Mutex
	boxes  map[string]*sandbox.Box
}

// Serve ends with stdin or ctx. It returns the names of the boxes that it kept, because they hold changes.
func (s *Server) Serve(ctx context.Context) (kept []string, err error) {
	if s.AllowApply && !s.Policy.Filesystem.OnHost() {
		return nil, errors.New("with no host workspace there is nothing to apply to; leave --allow-apply out")
	}
	s.prefix = "mcp-" + strings.ToLower(rand.Text()[:5]) + "-"
	first, err := sandbox.CreateBox(ctx, s.prefix+mainBox, s.Policy, sandbox.BoxOptions{Workspace: s.Workspace})
	if err != nil {
		return nil, err
	}
	s.boxes = map[string]*sandbox.Box{mainBox: first}
	take := "box apply"
	if !s.Policy.Filesystem.OnHost() {
		take = "box export"
	}
	server := mcp.NewServer(&mcp.Implementation{Name: "box", Version: sandbox.Version()}, &mcp.ServerOptions{Instructions: fmt.Sprintf(
		"These tools work in a sandbox over %s. Its files and background processes last between calls, and the host stays untouched. "+
			"The user can review the changes with `box diff %s%s`, and take them with `%s`. Only the user can widen the sandbox.",
		first.Workspace(), s.prefix, mainBox, take)})
	s.addCommandTools(ctx, server)
	s.addFileTools(server)
	s.addBoxTools(server)
	if err = server.Run(ctx, newTransport(os.Stdin, os.Stdout)); ctx.Err() != nil {
		err = nil
	}
	return s.close(context.WithoutCancel(ctx)), err
}

func (s *Server) close(ctx context.Context) (kept []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(s.boxes)) {
		box := s.boxes[name]
		_ = box.Stop() // else it ends when idle
		history, err := s.history()
		var files []sandbox.FileStat
		if err == nil {
			files, err = history.Stat(ctx, box.Name())
		}
		if err != nil || len(files) > 0 || sandbox.RemoveBox(ctx, box.Name()) != nil {
			kept = append(kept, box.Name())
		}
	}
	return kept
}

func (s *Server) history() (*sandbox.History, error) { return sandbox.OpenHistory(s.Workspace, "") }

// inBox is a part of every tool's input.
type inBox struct {
	Box string `json:"box,omitempty" jsonschema:"main (the default), or the name of a fork"`
}

func (in inBox) boxName() string { return cmp.Or(in.Box, mainBox) }

// addTool adds a tool that works on one box. Its result is text, and may be a value too.
func addTool[In interface{ boxName() string }](s *Server, server *mcp.Server, tool *mcp.Tool, work func(context.Context, *sandbox.Box, In) (*mcp.CallToolResult, error)) {
	mcp.AddTool(server, tool, func(ctx context.Context, _ *mcp.CallToolRequest, in In) (*mcp.CallToolResult, any, error) {
		s.mu.Lock()
		box, names := s.boxes[in.boxName()], slices.Sorted(maps.Keys(s.boxes))
		s.mu.Unlock()
		if box == nil {
			return nil, nil, fmt.Errorf("there is no box %.80q; the boxes are %s", in.boxName(), strings.Join(names, ", "))
		}
		result, err := work(ctx, box, in)
		return result, nil, err
	})
}

func text(lines ...string) *mcp.CallToolResult {
	return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: strings.Join(lines, "\n")}}}
}

package mcpserver

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"box/receipt"
	"box/sandbox"
)

type tagInput struct {
	inBox
	Tag string `json:"tag" jsonschema:"the snapshot's name"`
}

type forkInput struct {
	inBox
	Name string `json:"name" jsonschema:"the new box's name"`
}

func (s *Server) addBoxTools(server *mcp.Server) {
	addTool(s, server, &mcp.Tool{
		Name: "diff", Description: "Show all that a box has changed in the workspace, as a patch.", Annotations: &mcp.ToolAnnotations{ReadOnlyHint: true},
	}, s.diff)
	addTool(s, server, &mcp.Tool{Name: "snapshot", Description: "Keep a box's files as they are now, for rollback."},
		func(_ context.Context, box *sandbox.Box, in tagInput) (*mcp.CallToolResult, error) {
			return text("took snapshot " + in.Tag), box.Snapshot(in.Tag)
		})
	addTool(s, server, &mcp.Tool{Name: "rollback", Description: "Take a box's files back to a snapshot. This ends its processes."},
		func(ctx context.Context, box *sandbox.Box, in tagInput) (*mcp.CallToolResult, error) {
			_, err := box.Rollback(ctx, in.Tag)
			return text("rolled back to " + in.Tag), err
		})
	addTool(s, server, &mcp.Tool{Name: "fork", Description: "Make another box with this one's files, to try something apart."}, s.fork)
	if s.AllowApply { // guard: no apply tool unasked
		addTool(s, server, &mcp.Tool{Name: "apply", Description: "Write a box's changes to the user's workspace, but for protected paths."}, s.apply)
	}
}

func (s *Server) diff(ctx context.Context, box *sandbox.Box, _ inBox) (*mcp.CallToolResult, error) {
	history, err := s.history()
	if err != nil {
		return nil, err
	}
	var notes []string
	var patch excerpt
	history.Notify = func(note string) { notes = append(notes, note) }
	err = history.Diff(ctx, box.Name(), &patch)
	return text(strings.TrimSpace(patch.String() + strings.Join(notes, "\n"))), err
}

func (s *Server) fork(_ context.Context, box *sandbox.Box, in forkInput) (*mcp.CallToolResult, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.boxes) >= maxBoxes || in.Name == "" {
		return nil, fmt.Errorf("a fork needs a name, and there can be %d boxes; roll one back to use it again", maxBoxes)
	}
	if err := box.Fork(s.prefix + in.Name); err != nil {
		return nil, err
	}
	fork, err := sandbox.OpenBox(s.prefix + in.Name)
	if err == nil {
		s.boxes[in.Name] = fork
	}
	return text(fmt.Sprintf("made box %s, which the user knows as %s%[1]s", in.Name, s.prefix)), err
}

func (s *Server) apply(ctx context.Context, box *sandbox.Box, _ inBox) (*mcp.CallToolResult, error) {
	history, err := s.history()
	if err != nil {
		return nil, err
	}
	moved, err := history.Apply(ctx, box.Name(), sandbox.MoveOptions{})
	if conflict := (*sandbox.ConflictError)(nil); errors.As(err, &conflict) {
		return nil, fmt.Errorf("nothing was written, because the host has changed %s too, or is writing it; only the user can override that", receipt.Some(conflict.Paths))
	} else if err != nil {
		return nil, err
	}
	lines := []string{fmt.Sprintf("applied %s; the user can take that back with `box undo %s`", receipt.Count(moved.Count, "change"), moved.ID)}
	if len(moved.Protected) > 0 {
		lines = append(lines, "left out protected paths: "+receipt.Some(moved.Protected))
	}
	return text(lines...), nil
}

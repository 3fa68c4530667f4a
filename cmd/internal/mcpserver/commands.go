package mcpserver

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"box/cmd/internal/advice"
	"box/policy"
	"box/receipt"
	"box/sandbox"
)

// mostListed is how much of each of a receipt's lists a model gets.
const mostListed = 50

type runOptions struct {
	inBox
	Stdin   string `json:"stdin,omitempty"`
	Dir     string `json:"cwd,omitempty" jsonschema:"the folder to start in, from the workspace's top"`
	Timeout string `json:"timeout,omitempty" jsonschema:"a time such as 30s; it can only lower the policy's"`
}

type runInput struct {
	runOptions
	Command string `json:"command" jsonschema:"a line of bash"`
}

type codeInput struct {
	runOptions
	Language string `json:"language" jsonschema:"python, javascript, bash, ruby or perl"`
	Code     string `json:"code"`
}

var interpreters = map[string][]string{
	"python": {"python3", "-c"}, "javascript": {"node", "-e"}, "bash": {"bash", "-c"}, "ruby": {"ruby", "-e"}, "perl": {"perl", "-e"},
}

// addCommandTools takes the server's own context, whose end must cancel the commands too.
func (s *Server) addCommandTools(serving context.Context, server *mcp.Server) {
	const result = " The result is its receipt, with the start and the end of long output."
	schema := json.RawMessage(receipt.Schema())
	run := func(ctx context.Context, box *sandbox.Box, options runOptions, args ...string) (*mcp.CallToolResult, error) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(serving, cancel)()
		return s.run(ctx, box, options, args)
	}
	addTool(s, server, &mcp.Tool{Name: "run", Description: "Run a shell command in the sandbox." + result, OutputSchema: schema},
		func(ctx context.Context, box *sandbox.Box, in runInput) (*mcp.CallToolResult, error) {
			return run(ctx, box, in.runOptions, "bash", "-c", in.Command)
		})
	addTool(s, server, &mcp.Tool{Name: "run_code", Description: "Run a snippet of up to 128 KB in the sandbox." + result, OutputSchema: schema},
		func(ctx context.Context, box *sandbox.Box, in codeInput) (*mcp.CallToolResult, error) {
			interpreter := interpreters[strings.ToLower(in.Language)]
			if interpreter == nil {
				return nil, fmt.Errorf("the language is one of %s; for another, use write_file and run", strings.Join(slices.Sorted(maps.Keys(interpreters)), ", "))
			}
			return run(ctx, box, in.runOptions, interpreter[0], interpreter[1], in.Code)
		})
}

func (s *Server) run(ctx context.Context, box *sandbox.Box, options runOptions, args []string) (*mcp.CallToolResult, error) {
	p, err := s.lowered(options.Timeout)
	if err != nil {
		return nil, err
	}
	var stdout, stderr excerpt
	command := sandbox.Command{Args: args, Stdout: &stdout, Stderr: &stderr}
	if command.Dir, err = folderIn(box.Workspace(), options.Dir); err != nil {
		return nil, err
	}
	if !p.Filesystem.OnHost() {
		command.Dir, command.Cwd = s.Workspace, command.Dir
	}
	if options.Stdin != "" {
		command.Stdin = strings.NewReader(options.Stdin)
	}
	r, _ := box.Run(ctx, p, command) // the receipt tells of it
	r.Output.Stdout.Text, r.Output.Stdout.Truncated = new(stdout.String()), r.Output.Stdout.Truncated || stdout.dropped > 0
	r.Output.Stderr.Text, r.Output.Stderr.Truncated = new(stderr.String()), r.Output.Stderr.Truncated || stderr.dropped > 0
	advised := advice.ForModel(r, args[2])
	// Some clients show the model only the structured result.
	r.Warnings = append(slices.DeleteFunc(r.Warnings, func(warning string) bool { return slices.Contains(advised, warning) }), advised...)
	lines := append([]string{*r.Output.Stdout.Text, *r.Output.Stderr.Text}, advised...)
	if r.Status == receipt.Exited || r.Status == receipt.Signaled {
		lines = append(lines, r.Message)
	}
	r.Changes.Files, r.Denied, r.Network, r.Processes = first(r.Changes.Files), first(r.Denied), first(r.Network), first(r.Processes)
	result := text(slices.DeleteFunc(lines, func(line string) bool { return line == "" })...)
	result.StructuredContent, result.IsError = r, r.Status == receipt.Error || r.Status == receipt.Refused
	return result, nil
}

func first[T any](list []T) []T { return list[:min(len(list), mostListed)] }

// lowered lets a tool only lower the server's timeout. Box.Run alone would let it raise a default one.
func (s *Server) lowered(timeout string) (*policy.Policy, error) {
	p := s.Policy.Clone()
	if timeout == "" {
		return p, nil
	}
	if err := p.Set("limits.timeout", timeout, "", "tool"); err != nil {
		return nil, fmt.Errorf("timeout: %w", err)
	}
	return p, p.Narrows(s.Policy, "limits.timeout") // guard: a tool cannot raise the timeout
}

func folderIn(workspace, dir string) (string, error) {
	at := cmp.Or(dir, ".")
	if filepath.IsAbs(dir) {
		at, _ = filepath.Rel(workspace, dir) // both are absolute
	}
	if !filepath.IsLocal(at) {
		return "", fmt.Errorf("cwd must be in the workspace, %s; a command can cd elsewhere", workspace)
	}
	return filepath.Join(workspace, at), nil
}

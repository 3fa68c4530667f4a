package cmd_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// A way is how a line of bash gets into a jail, under the project's own policy.
type way struct {
	// run returns what box printed, with the line's output and its receipt. Nothing is running afterwards.
	run func(s *scratch, line string) outcome
	// apply is the shell line that then writes the changes, or "" if they are written at once.
	apply string
}

type outcome struct {
	stdout, said string
	receipt      seenReceipt
}

var ways = map[string]way{
	"plain":  {runPlain, "box apply"},
	"warm":   {runWarm, "box apply"},
	"named":  {runNamed, "box apply work"},
	"batch":  {runJob, "box apply"},
	"hook":   {runRewritten, ""},
	"prefix": {runPrefixed, ""},
	"mcp":    {runTool, "box apply $(box ls | grep -o '^mcp[^ ]*')"},
}

// careless prepares a caller who has a secret in a variable, and home open.
func (s *scratch) careless(args ...string) *exec.Cmd {
	home, err := os.Open(s.home)
	must(s.t, err)
	s.t.Cleanup(func() { _ = home.Close() })
	command := s.command(args...)
	command.Env = append(command.Env, "API_KEY=dummy-secret", "SSL_CERT_FILE="+scene+"/authority.pem")
	command.ExtraFiles = []*os.File{6: home}
	return command
}

func (s *scratch) outcomeOf(command *exec.Cmd) outcome {
	var stdout, stderr bytes.Buffer
	command.Stdout, command.Stderr = &stdout, &stderr
	_ = command.Run() // the receipt has the exit code
	seen, err := findReceipt(stdout.String())
	must(s.t, err)
	if seen == nil {
		return outcome{stdout: stdout.String(), said: stderr.String()}
	}
	return outcome{seen.field("output.stdout.text"), stderr.String() + stdout.String(), seen}
}

func (s *scratch) asJSON(value any) []byte {
	text, err := json.Marshal(value)
	must(s.t, err)
	return text
}

func runPlain(s *scratch, line string) outcome {
	return s.outcomeOf(s.careless("box", "run", "--json", "--", "bash", "-c", line))
}

// The first run makes the template, if the policy lets it.
func runWarm(s *scratch, line string) outcome {
	s.shell("box warm")
	defer s.shell("box warm --stop")
	_ = s.careless("box", "run", "--", "bash", "-c", "true").Run()
	o := runPlain(s, line)
	if err := o.receipt.check("sandbox.warm=true"); err != nil && o.receipt.field("status") != "refused" {
		s.t.Error(err)
	}
	return o
}

// A rollback ends the box's processes, and the snapshot keeps its files.
func runNamed(s *scratch, line string) outcome {
	s.t.Cleanup(func() { _ = s.command("box", "rm", "work").Run() })
	return s.outcomeOf(s.careless("sh", "-c",
		`box create work >&2 && { box run --in work --json -- bash -c "$0"; { box snapshot work end; box rollback work end; } >&2; }`, line))
}

func runJob(s *scratch, line string) outcome {
	batch := s.careless("box", "batch", "--changes", "hold")
	batch.Stdin = bytes.NewReader(s.asJSON(map[string]any{"command": []string{"bash", "-c", line}}))
	return s.outcomeOf(batch)
}

func (s *scratch) withStoredReceipt(o outcome) outcome {
	o.receipt = s.outcomeOf(s.command("box", "show")).receipt
	return o
}

func runRewritten(s *scratch, line string) outcome {
	var answer seenReceipt
	payload := s.asJSON(map[string]any{"tool_name": "Bash", "cwd": s.project, "tool_input": map[string]any{"command": line}})
	must(s.t, json.Unmarshal([]byte(s.fed(payload, "box", "hook", "check", "codex")), &answer))
	return s.withStoredReceipt(s.outcomeOf(s.careless("sh", "-c", answer.field("hookSpecificOutput.updatedInput.command"))))
}

func runPrefixed(s *scratch, line string) outcome {
	s.shell("box hook install claude --user")
	return s.withStoredReceipt(s.outcomeOf(s.careless(s.home+"/.local/state/box/agents/claude-shell", claudesLine(line, s.home+"/claude-0-cwd"))))
}

// serveMCP returns nil if the server did not start. What it says goes to said.
func (s *scratch) serveMCP(said *bytes.Buffer, flags ...string) *mcp.ClientSession {
	s.t.Cleanup(func() { _ = s.command("sh", "-c", "box rm $(box ls | grep -o '^mcp[^ ]*')").Run() })
	server := s.careless(append([]string{"box", "mcp"}, flags...)...)
	server.Stderr = said
	client, _ := mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(s.t.Context(), &mcp.CommandTransport{Command: server, TerminateDuration: patience}, nil)
	return client
}

func (s *scratch) callTool(client *mcp.ClientSession, name string, arguments map[string]any) outcome {
	result, err := client.CallTool(s.t.Context(), &mcp.CallToolParams{Name: name, Arguments: arguments})
	if err != nil {
		return outcome{said: err.Error()}
	}
	var o outcome
	for _, part := range result.Content {
		o.said += part.(*mcp.TextContent).Text
	}
	if fields, ok := result.StructuredContent.(map[string]any); ok {
		// findReceipt knows a receipt by its first key.
		o.receipt, err = findReceipt(strings.Replace(string(s.asJSON(fields)), "{", fmt.Sprintf(`{"version":%v,`, fields["version"]), 1))
		must(s.t, err)
		o.stdout = o.receipt.field("output.stdout.text")
	}
	return o
}

func runTool(s *scratch, line string) outcome {
	var said bytes.Buffer
	client := s.serveMCP(&said)
	if client == nil {
		return outcome{said: said.String()}
	}
	o := s.callTool(client, "run", map[string]any{"command": line})
	must(s.t, client.Close())
	return o
}

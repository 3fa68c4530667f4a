package mcpserver

import (
	"bufio"
	"io"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

func TestABadLineIsAnsweredAndTheNextServed(t *testing.T) {
	const ping, parse, invalid = `{"jsonrpc":"2.0","id":7,"method":"ping"}`, `"code":-32700`, `"code":-32600`
	for _, c := range []struct{ version, line, want string }{
		{"2025-06-18", "not json", parse},
		{"2025-06-18", `{"jsonrpc":"2.0",`, parse},
		{"2025-06-18", ping + ping, parse},
		{"2025-06-18", "\xff\x00", parse},
		{"2025-06-18", "null", invalid},
		{"2025-06-18", `{"jsonrpc":"2.0","id":{},"method":"ping"}`, `"id":null`},
		{"2025-06-18", `{"jsonrpc":"1.0","id":"a","method":"ping"}`, `"id":"a"`},
		{"2025-06-18", `"` + strings.Repeat("x", maxLine) + `"`, "at most"},
		{"2025-06-18", "\n \r\n" + ping + " \r", `"id":7,"result"`},
		{"2025-06-18", "[" + ping + "]", "no batches"},
		{"2025-03-26", "[" + ping + "]", `[{"jsonrpc":"2.0","id":7,"result"`},
		{"2025-03-26", "[" + ping + "," + ping + "]", "used before"},
		{"2025-03-26", "[]", invalid},
		{"2025-03-26", "[1]", invalid},
	} {
		serverIn, requests := io.Pipe()
		fromServer, serverOut := io.Pipe()
		go func() {
			err := mcp.NewServer(&mcp.Implementation{Name: "test"}, nil).Run(t.Context(), newTransport(serverIn, serverOut))
			serverOut.CloseWithError(err)
		}()
		replies := bufio.NewReader(fromServer)
		for _, step := range [][2]string{
			{`{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"` + c.version + `","capabilities":{},"clientInfo":{"name":"t","version":"1"}}}`, c.version},
			{c.line, c.want},
			{`{"jsonrpc":"2.0","id":2,"method":"ping"}`, `"id":2,"result"`},
		} {
			go func() { _, _ = io.WriteString(requests, step[0]+"\n") }()
			if reply, err := replies.ReadString('\n'); !strings.Contains(reply, step[1]) {
				t.Fatalf("with %.80q: got %q, %v; want %s", c.line, reply, err, step[1])
			}
		}
		_ = requests.Close()
	}
}

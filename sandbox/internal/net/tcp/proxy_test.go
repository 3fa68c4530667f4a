package tcp

import (
	"io"
	"net"
	"net/url"
	"strings"
	"testing"

	"box/sandbox/internal/net/rules"
)

type cannedProxy struct {
	net.Conn
	answer *strings.Reader
}

func (p cannedProxy) Read(into []byte) (int, error) { return p.answer.Read(into) }
func (cannedProxy) Write(data []byte) (int, error)  { return len(data), nil }

func FuzzProxyAnswer(f *testing.F) {
	f.Add("HTTP/1.1 200 OK\r\nA: b\r\n c\r\n\r\nSSH-2.0\r\n")
	f.Add("HTTP/1.0 200\n\n\x16\x03")
	f.Add("HTTP/1.1 407 No\r\nContent-Length: 2\r\n\r\nno")
	f.Fuzz(func(t *testing.T, answer string) {
		proxy := cannedProxy{answer: strings.NewReader(answer)}
		if connectThrough(proxy, &url.URL{}, rules.Target{Name: "a.test", Port: 22}) != nil {
			return
		}
		status, _, _ := strings.Cut(answer, "\n")
		rest, _ := io.ReadAll(proxy.answer)
		head := strings.ReplaceAll(answer[:len(answer)-len(rest)], "\r\n", "\n")
		if !strings.Contains(status, "200") || strings.Index(head, "\n\n") != len(head)-2 {
			t.Fatalf("the tunnel is open, and starts with %q", rest)
		}
	})
}

package serve

import (
	"crypto/rand"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"box/cmd/internal/serve/web"
)

func TestMain(m *testing.M) {
	mostConnections, headerTime, idleTime, web.Patience = 2, time.Second, time.Second, time.Second
	m.Run()
}

// serveBriefly listens on a Unix socket. Each answer's end is told to ended.
func serveBriefly(t *testing.T) (dial func(sent string) net.Conn, ended chan struct{}) {
	path, ended := "@box-test-"+rand.Text(), make(chan struct{}, 9)
	listener, err := net.Listen("unix", path)
	if err != nil {
		t.Fatal(err)
	}
	go serveUntil(t.Context(), bounded(listener), web.Handler(func(w http.ResponseWriter, r *http.Request) error { //nolint:errcheck // it ends with the test
		defer func() { ended <- struct{}{} }()
		if r.URL.Path == "/refused" {
			return web.Errorf(http.StatusUnauthorized, "no key")
		}
		if _, err := web.ReadBody(w, r, 1); err != nil {
			return err
		}
		switch r.URL.Path {
		case "/long":
			_, _ = w.Write(make([]byte, 16<<20))
		case "/wait":
			<-r.Context().Done()
		}
		return nil
	}))
	return func(sent string) net.Conn {
		conn, err := net.Dial("unix", path)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = conn.Close() })
		_ = conn.SetDeadline(time.Now().Add(10 * time.Second))
		go io.WriteString(conn, sent) //nolint:errcheck // the server may hang up first
		return conn
	}, ended
}

func TestClientsThatStallOrSwellAreCutOff(t *testing.T) {
	const get, post = "GET / HTTP/1.1\r\nHost: a\r\n", "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 2000000\r\n\r\n"
	for name, c := range map[string]struct{ sent, want string }{
		"stalled-headers": {get, ""}, "idle": {get + "\r\n", " 200 "}, "stalled-body": {post + "x", " 400 "},
		"unread-body":   {"POST /refused HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\n", " 401 "},
		"large-headers": {get + "Large: " + strings.Repeat("x", 100_000) + "\r\n\r\n", " 431 "}, "large-body": {post + strings.Repeat("x", 2_000_000), " 413 "},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dial, _ := serveBriefly(t)
			answer, err := io.ReadAll(dial(c.sent))
			if timeout, ok := err.(net.Error); ok && timeout.Timeout() || !strings.Contains(string(answer), c.want) { //nolint:errorlint // it is not wrapped
				t.Errorf("the server held on, or answered %.50q: %v", answer, err)
			}
		})
	}
}

func TestClientThatStopsReadingIsCutOff(t *testing.T) {
	dial, ended := serveBriefly(t)
	dial("GET /long HTTP/1.1\r\nHost: a\r\n\r\n")
	select {
	case <-ended:
	case <-time.After(10 * time.Second):
		t.Error("the server held on")
	}
}

func TestConnectionsPastTheBoundWait(t *testing.T) {
	dial, ended := serveBriefly(t)
	first := dial("GET /wait HTTP/1.1\r\nHost: a\r\n\r\n")
	dial("GET /wait HTTP/1.1\r\nHost: a\r\n\r\n")
	dial("GET / HTTP/1.1\r\nHost: a\r\n\r\n")
	select {
	case <-ended:
		t.Fatal("a third connection was served")
	case <-time.After(300 * time.Millisecond):
	}
	_ = first.Close()
	<-ended
	<-ended
}

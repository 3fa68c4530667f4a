package cmd_test

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"os/exec"
	"strings"
	"syscall"
	"testing"
)

const serverKey, serverURL = "e2b_0123456789abcdef0123456789abcdef01234567", "http://127.0.0.1:49982"

// served is a `box serve` in a scene.
type served struct {
	*scratch
	server *exec.Cmd
	client *http.Client
	// said is its first line.
	said string
}

type headers = map[string]string

var withKey = headers{"X-API-Key": serverKey}

func (s *scratch) serve(flags ...string) *served {
	return s.serveWith([]string{"BOX_API_KEY=" + serverKey}, flags...)
}

func (s *scratch) serveWith(env []string, flags ...string) *served {
	s.t.Helper()
	v := &served{scratch: s, server: s.command(append([]string{"box", "serve"}, flags...)...), client: &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 256}}}
	var stderr bytes.Buffer
	v.server.Env, v.server.Stderr = append(v.server.Env, env...), &stderr
	stdout, err := v.server.StdoutPipe()
	must(s.t, err)
	must(s.t, v.server.Start())
	s.t.Cleanup(func() {
		v.stop(syscall.SIGTERM)
		_ = s.command("sh", "-c", "box ls --json | jq -r '.. | .name? // empty' | xargs -r box rm").Run()
	})
	if v.said, err = bufio.NewReader(stdout).ReadString('\n'); err != nil {
		_ = v.server.Wait()
		s.t.Fatalf("the server did not start: %s", &stderr)
	}
	return v
}

func (v *served) stop(signal syscall.Signal) {
	_, _ = v.server.Process.Signal(signal), v.server.Wait() // it may have been stopped already
}

// try takes a reader or a value for JSON as the body. A status of 0 is a failure, which the answer then has.
func (v *served) try(method, path string, h headers, body any) (status int, answer []byte) {
	content, isReader := body.(io.Reader)
	if !isReader && body != nil {
		text, _ := json.Marshal(body)
		content = bytes.NewReader(text)
	}
	r, _ := http.NewRequest(method, serverURL+path, content)
	r.Header.Set("Content-Type", "application/json")
	for name, value := range h {
		r.Header.Set(name, value)
	}
	r.Host = r.Header.Get("Host")
	response, err := v.client.Do(r)
	if err == nil {
		defer response.Body.Close() //nolint:errcheck // it was only read
		answer, err = io.ReadAll(response.Body)
	}
	if err != nil {
		return 0, []byte(err.Error())
	}
	return response.StatusCode, answer
}

// call checks the status, and returns the answer.
func (v *served) call(want int, method, path string, h headers, body any) []byte {
	v.t.Helper()
	status, answer := v.try(method, path, h, body)
	if status != want {
		v.t.Fatalf("%s %.80s with %v answered %d, want %d: %.500s", method, path, h, status, want, answer)
	}
	return answer
}

type object = map[string]any

type e2bSandbox struct {
	*served
	ID           string `json:"sandboxID"`
	Token        string `json:"envdAccessToken"`
	TrafficToken string `json:"trafficAccessToken"`
}

func (v *served) create(request object) *e2bSandbox {
	v.t.Helper()
	made := &e2bSandbox{served: v}
	must(v.t, json.Unmarshal(v.call(201, "POST", "/v2/sandboxes", withKey, request), made))
	return made
}

func (b *e2bSandbox) headers(more ...headers) headers {
	h := headers{"E2b-Sandbox-Id": b.ID, "X-Access-Token": b.Token}
	for _, m := range more {
		maps.Copy(h, m)
	}
	return h
}

func envelope(message []byte) io.Reader {
	return bytes.NewReader(append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message))), message...))
}

// envelopes splits a stream of Connect's.
func envelopes(stream []byte) (messages [][]byte) {
	for len(stream) >= 5 {
		end := min(5+int(binary.BigEndian.Uint32(stream[1:])), len(stream))
		messages, stream = append(messages, stream[5:end]), stream[end:]
	}
	return messages
}

// run returns a program's output, and then how it ended.
func (b *e2bSandbox) run(h headers, args ...string) string {
	request, _ := json.Marshal(object{"process": object{"cmd": args[0], "args": args[1:]}, "stdin": false})
	status, stream := b.try("POST", "/process.Process/Start", b.headers(headers{"Content-Type": "application/connect+json"}, h), envelope(request))
	if status != 200 {
		return string(stream)
	}
	var said strings.Builder
	for _, message := range envelopes(stream) {
		var m struct {
			Event struct {
				Data struct{ Stdout, Stderr []byte }
				End  struct{ Status string }
			}
			Error struct{ Message string }
		}
		_ = json.Unmarshal(message, &m)
		said.WriteString(string(m.Event.Data.Stdout) + string(m.Event.Data.Stderr) + m.Event.End.Status + m.Error.Message)
	}
	return said.String()
}

func (b *e2bSandbox) expect(line, want string) {
	b.t.Helper()
	if got := b.run(nil, "bash", "-lc", line); !strings.Contains(got, want) {
		b.t.Fatalf("%s printed %q, want %q", line, got, want)
	}
}

func subtest(t *testing.T, name string, test func(s *scratch)) {
	t.Run(name, func(t *testing.T) { test(newScratch(t)) })
}

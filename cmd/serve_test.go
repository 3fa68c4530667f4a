package cmd_test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
)

// nodeFolder has the Node that E2B's clients need; see .ci/install.
const nodeFolder = "/var/tmp/box-node/bin"

// TestServeToStockClients runs a program that is written for the hosted service.
func TestServeToStockClients(t *testing.T) {
	if !isFull() || !inScene(t) {
		return
	}
	s := newScratch(t)
	flow, err := filepath.Abs("../testdata/e2b/flow.mjs")
	must(t, err)
	s.shell(`git init -q -b main repo; cd repo; echo 'def add(a, b): return a - b' >sums.py; echo __pycache__ >.gitignore
		printf 'import unittest, sums\nclass T(unittest.TestCase):\n  def test(self): self.assertEqual(sums.add(1, 2), 3)\n' >test_sums.py
		git add .; git -c user.name=a -c user.email=a@b.test commit -qm first; git clone -q --bare . ` + scene + `/www/git.test/repo.git
		cd ..; cp ` + flow + ` .; ln -s ` + tools + `/e2b/node_modules .`)
	path := "PATH=" + searchPath() + ":" + nodeFolder
	v := s.serveWith([]string{path}, "--allow-net", "git.test")
	s.prints("^the flow passed\n$", "env", path, "sh", "-c", v.said+nodeFolder+"/node flow.mjs")
	s.prints(`git clone`, "box", "log", "--all")

	// The manual's examples.
	page, err := os.ReadFile("../docs/serve.md")
	must(t, err)
	for _, example := range []struct{ language, file, program, want string }{
		{"js", "example.mjs", nodeFolder + "/node", "^3 numbers.txt\n\n6\n$"}, {"python", "example.py", "python3", "^True\nTrue\n$"},
	} {
		code := regexp.MustCompile("(?s)```" + example.language + "\n(.*?)```").FindSubmatch(page)[1]
		must(t, os.WriteFile(s.project+"/"+example.file, code, 0o644))
		s.prints(example.want, "sh", "-c", v.said+example.program+" "+example.file)
	}
	s.prints("^$", "sh", "-c", "box ls --json | jq -r '.. | .name? // empty'")
}

func TestSandboxesLastAndEnd(t *testing.T) {
	if !inScene(t) {
		return
	}
	subtest(t, "restart", func(s *scratch) {
		v := s.serve()
		b, brief := v.create(object{"envVars": object{"KEPT": "yes"}, "metadata": object{"task": "a b"}}), v.create(nil)
		b.expect("id -un; pwd; echo $HOME; "+echoServer, "user\n/home/user\n/home/user\nready")
		brief.expect("true", "exit status 0")
		s.prints(b.ID+" +running", "box", "ls")
		v.call(204, "POST", "/sandboxes/"+brief.ID+"/timeout", withKey, object{"timeout": 1})
		v.stop(syscall.SIGKILL)
		eventually(s.t.(*testing.T), "a sandbox ends on time with no server", func() bool {
			_, err := os.Stat(s.home + "/.local/state/box/boxes/" + brief.ID)
			return err != nil
		})
		b.served = s.serve()
		b.expect("echo $KEPT; ls", "yes\nready\nserver.py\n")
		b.call(200, "GET", "/", b.echoHost(), nil)
		if listed := string(b.call(200, "GET", "/v2/sandboxes?metadata=task%3Da%2520b", withKey, nil)); strings.Count(listed, "sandboxID") != 1 || strings.Contains(listed, b.Token) {
			s.t.Errorf("the list is %s", listed)
		}
		s.shell("box rm " + b.ID)
		b.call(404, "GET", "/sandboxes/"+b.ID, withKey, nil)
		b.call(502, "GET", "/health", b.headers(), nil)
	})
	subtest(t, "pause", func(s *scratch) {
		b := s.serve().create(nil)
		b.expect("sleep 60 &>/dev/null & echo $! >pid", "exit status 0")
		const state = "grep State /proc/$(cat pid)/status"
		b.call(204, "POST", "/sandboxes/"+b.ID+"/pause", withKey, nil)
		b.call(409, "POST", "/sandboxes/"+b.ID+"/pause", withKey, nil)
		b.call(502, "GET", "/health", b.headers(), nil)
		s.prints("stopped", "sh", "-c", "box diff "+b.ID+" --stat; box run -q --in "+b.ID+" -- sh -c '"+state+"'")
		b.call(201, "POST", "/v2/sandboxes/"+b.ID+"/connect", withKey, nil)
		b.expect(state, "sleeping")
	})
	subtest(t, "timeout", func(s *scratch) {
		v := s.serve()
		for keepsMemory, want := range map[bool]string{true: "kept 1\n", false: "kept 0\n"} {
			b := v.create(object{"autoPause": true, "autoPauseMemory": keepsMemory})
			b.expect("echo kept >file; sleep 60 &>/dev/null &", "exit status 0")
			v.call(204, "POST", "/sandboxes/"+b.ID+"/timeout", withKey, object{"timeout": 0})
			eventually(s.t.(*testing.T), "it is paused", func() bool {
				return strings.Contains(string(v.call(200, "GET", "/sandboxes/"+b.ID, withKey, nil)), `"paused"`)
			})
			v.call(201, "POST", "/sandboxes/"+b.ID+"/connect", withKey, nil)
			b.expect("echo $(cat file; pgrep -cx sleep)", want)
		}
	})
	subtest(t, "throttled", func(s *scratch) {
		b := s.serve("--cpus", "0.2").create(nil)
		b.expect("timeout 60 sh -c 'echo $$ >pid; while :; do :; done' &>/dev/null & sleep 0.5", "exit status 0")
		b.call(204, "POST", "/sandboxes/"+b.ID+"/pause", withKey, nil)
		time.Sleep(2 * time.Second) // a throttle would have continued it by now
		used := s.output("box", "run", "-q", "--in", b.ID, "--", "sh", "-c", "cut -d' ' -f14 /proc/$(cat pid)/stat")
		time.Sleep(2 * time.Second)
		s.prints("^"+used+"$", "box", "run", "-q", "--in", b.ID, "--", "sh", "-c", "cut -d' ' -f14 /proc/$(cat pid)/stat")
	})
}

func TestSandboxesAnswerAsClientsExpect(t *testing.T) {
	if !inScene(t) {
		return
	}
	subtest(t, "files", func(s *scratch) {
		b := s.serve().create(nil)
		b.call(403, "POST", "/files?path=/new/file", b.headers(), "text")
		b.expect("ln -s . a; ln -s /bin/sh b; ln -s absent c", "exit status 0")
		listed := b.call(200, "POST", "/filesystem.Filesystem/ListDir", b.headers(), object{"depth": 3})
		if types := regexp.MustCompile(`"name":"(.*?)","type":(.)`).FindAllString(string(listed), -1); strings.Join(types, " ") != `"name":"a","type":2 "name":"b","type":1 "name":"c","type":3` {
			s.t.Errorf("the links are %s", listed)
		}
	})
	subtest(t, "snapshot", func(s *scratch) {
		b := s.serve().create(object{"envVars": object{"A": "kept", "B": "old"}})
		b.call(201, "POST", "/sandboxes/"+b.ID+"/snapshots", withKey, object{"name": "saved"})
		b.create(object{"templateID": "saved", "envVars": object{"B": "new"}}).expect("echo $A $B", "kept new")
		s.shell("box ls --json | jq -r '.. | .name? // empty' | xargs box rm")
		b.call(404, "POST", "/sandboxes", withKey, object{"templateID": "saved"})
	})
	subtest(t, "websocket", func(s *scratch) {
		b := s.serve().create(nil)
		b.call(502, "GET", "/", b.echoHost(), nil)
		b.expect(echoServer, "ready")
		if seen := string(b.call(200, "GET", "/?a=1;b=%zz", b.echoHost(), nil)); !strings.HasPrefix(seen, "GET /?a=1;b=%zz ") {
			s.t.Errorf("the sandbox's server saw %q", seen)
		}
		conn, err := net.Dial("tcp", "127.0.0.1:49982")
		must(s.t, err)
		defer conn.Close() //nolint:errcheck // the test is over
		_, _ = fmt.Fprintf(conn, "GET / HTTP/1.1\r\nHost: %s\r\nOrigin: http://page.test\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n", b.echoHost()["Host"])
		lines := bufio.NewReader(conn)
		for line := ""; line != "\r\n" && err == nil; {
			line, err = lines.ReadString('\n')
		}
		_, _ = io.WriteString(conn, "frame")
		if echo, _ := io.ReadAll(io.LimitReader(lines, 5)); string(echo) != "FRAME" {
			s.t.Errorf("the echo is %q", echo)
		}
	})
	subtest(t, "binary", speakBinary)
}

func (v *served) runCode(request object, claims ...string) {
	v.t.Helper()
	var answer seenReceipt
	text := v.call(200, "POST", "/key/"+serverKey+"/run_code", nil, request)
	must(v.t, json.Unmarshal(text, &answer))
	if err := answer.check(claims...); err != nil {
		v.t.Errorf("%v: %s", err, text)
	}
}

func TestRunCodeGivesItsExactStatuses(t *testing.T) {
	if !inScene(t) {
		return
	}
	v := newScratch(t).serve("--timeout", "2m", "--memory", "1GB", "--output", "1MB", "-j", "1", "--queue", "1")
	python := func(code string, more ...any) object {
		request := object{"language": "python", "code": code}
		for i := 0; i < len(more); i += 2 {
			request[more[i].(string)] = more[i+1]
		}
		return request
	}
	v.runCode(python("import sys; print(input(), sys.argv[1], open('d/in').read()); open('[out]', 'wb').write(b'\\xff')",
		"stdin", "a\n", "args", []string{"b"}, "files", object{"d/in": "Yw==", "none": nil}, "fetch_files", []string{"d/../[out]", "absent"}),
		"status=Success", "message=", "compile_result=null", "run_result.status=Finished", "run_result.return_code=0", "run_result.stdout=a b c\n", `files={"d/../[out]":"/w=="}`)
	v.runCode(python("import os; print(os.listdir()); exit(3)"), "status=Failed", "run_result.status=Finished", "run_result.return_code=3", "run_result.stdout=['box_main.py']\n")
	v.runCode(python("import os; os.abort()"), "status=Failed", "run_result.return_code=-6")
	v.runCode(python("import time; time.sleep(60)", "run_timeout", 0.3), "status=Failed", "run_result.status=TimeLimitExceeded", "run_result.return_code=null")
	v.runCode(python("import time; held = b'x' * 200 * 2**20; time.sleep(9)", "memory_limit_MB", 64), "status=Failed", "run_result.status=Finished", "message~memory")
	v.runCode(python("print('x' * 2**21)", "run_timeout", 1e9, "memory_limit_MB", 9999), "status=Success", "message~timeout is 2m0s; .*limit is 1024 MB")
	v.runCode(python("", "files", object{"../out": ""}), "status=SandboxError", "run_result.status=Error", "message~leaves the workspace")
	v.runCode(object{"language": "julia", "code": ""}, "status=SandboxError", "message~julia: command not found")
	v.runCode(object{"language": "bash", "code": "absent"}, "status=Failed", "run_result.return_code=127")
	v.runCode(object{"language": "cpp", "code": `extern "C" int puts(const char *); int main() { puts("built"); }`, "compile_timeout": 100},
		"status=Success", "compile_result.return_code=0", "run_result.stdout=built\n")
	v.runCode(object{"language": "cpp", "code": "wrong", "compile_timeout": 100}, "status=Failed", "compile_result.return_code=1", "compile_result.stderr~error", "run_result=null")
	v.runCode(object{"language": "go", "code": "package library", "compile_timeout": 0.001}, "status=Failed", "compile_result.return_code=0", "run_result.return_code=126")
	v.runCode(object{"language": "go_test", "code": "package library", "run_timeout": 0.001}, "status=SandboxError", "message~build cache lacks")
	for _, request := range []string{`{"language": "cobol", "code": ""}`, `{"language": "bash"}`, `{"language": "bash", "code": "\udcff"}`, `{"language": "bash", "code": "", "run_timeout": 0}`} {
		v.call(422, "POST", "/run_code", withKey, strings.NewReader(request))
	}

	// One runs and one waits, so of three the first answer is a refusal.
	statuses := make(chan int, 3)
	var clients sync.WaitGroup
	for range cap(statuses) {
		clients.Go(func() {
			status, _ := v.try("POST", "/run_code", withKey, python("import time; time.sleep(60)", "run_timeout", 60))
			statuses <- status
		})
	}
	select {
	case status := <-statuses:
		if status != 429 {
			t.Errorf("the first answer has %d", status)
		}
	case <-time.After(patience):
		t.Error("no request was refused")
	}
	v.stop(syscall.SIGTERM)
	if clients.Wait(); len(v.activeRuns()) > 0 {
		t.Errorf("runs are left: %v", v.activeRuns())
	}
}

// speakBinary does as Python's client does, which also polls its watchers.
func speakBinary(s *scratch) {
	b := s.serve().create(nil)
	field := func(number protowire.Number, value string) string {
		return string(protowire.AppendString(protowire.AppendTag(nil, number, protowire.BytesType), value))
	}
	rpc := func(name, request string) string {
		return string(b.call(200, "POST", "/filesystem.Filesystem/"+name, b.headers(headers{"Content-Type": "application/proto"}), strings.NewReader(request)))
	}
	watcher := rpc("CreateWatcher", field(1, "."))
	start := field(1, field(1, "sh")+field(2, "-c")+field(2, "echo $A | tee f; exit 3")+field(3, field(1, "A")+field(2, "b")))
	stream := envelopes(b.call(200, "POST", "/process.Process/Start", b.headers(headers{"Content-Type": "application/connect+proto"}), envelope([]byte(start))))
	end := field(1, field(3, "\x08\x06\x10\x01"+field(3, "exit status 3")+field(4, "exit status 3")))
	if len(stream) != 4 || string(stream[1]) != field(1, field(2, field(1, "b\n"))) || string(stream[2]) != end {
		s.t.Errorf("the stream is %q", stream)
	}
	if entry := rpc("Stat", field(1, "f")); !strings.Contains(entry, field(1, "f")+"\x10\x01"+field(3, "/home/user/f")+"\x20\x02") {
		s.t.Errorf("the entry is %q", entry)
	}
	eventually(s.t.(*testing.T), "the watcher has the file", func() bool {
		return strings.HasPrefix(rpc("GetWatcherEvents", watcher), field(1, field(1, "f")+"\x10\x01"))
	})
	rpc("RemoveWatcher", watcher)
}

package cmd_test

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// echoServer answers on port 8000 with each request's headers, and on a WebSocket's upgrade goes on to echo.
const echoServer = `cat >server.py <<'END'
import socket
server = socket.create_server(("127.0.0.1", 8000))
open("ready", "w")
while True:
    link, _ = server.accept()
    head = link.recv(9999)
    if b"websocket" in head:
        link.sendall(b"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
        link.sendall(link.recv(99).upper())
    else:
        link.sendall(b"HTTP/1.0 200 OK\r\n\r\n" + head)
    link.close()
END
python3 server.py &>/dev/null &
until test -e ready; do sleep 0.05; done; echo ready`

func (b *e2bSandbox) echoHost() headers {
	return headers{"Host": "8000-" + b.ID + ".localhost:49982"}
}

func (b *e2bSandbox) signed(path, operation, expiry string) string {
	sum := sha256.Sum256([]byte(strings.TrimSuffix(strings.Join([]string{path, operation, "", b.Token, expiry}, ":"), ":")))
	return "/files?path=" + path + "&signature_expiration=" + expiry + "&signature=v1_" + strings.ReplaceAll(base64.RawStdEncoding.EncodeToString(sum[:]), "+", "%2B")
}

func TestServerLetsInOnlyThoseWhoBelong(t *testing.T) {
	if !inScene(t) {
		return
	}
	subtest(t, "key", func(s *scratch) {
		v := s.serveWith(nil, "-e", "BOX_*")
		key := regexp.MustCompile(`E2B_API_KEY=(e2b_[0-9a-f]{40})\n`).FindStringSubmatch(v.said)[1]
		for _, h := range []headers{nil, withKey, {"X-API-Key": key[:len(key)-1]}} {
			v.call(401, "GET", "/sandboxes", h, nil)
			v.call(401, "POST", "/run_code", h, nil)
		}
		v.call(401, "GET", "/key//v1/ping", nil, nil)
		v.call(200, "GET", "/key/"+key+"/v1/ping", nil, nil)
		v.call(200, "GET", "/sandboxes", headers{"Authorization": "Bearer " + key}, nil)
		v.stop(syscall.SIGTERM)
		if v = s.serve("-e", "BOX_*"); strings.Contains(v.said, serverKey) {
			s.t.Error("the caller's own key was printed")
		}
		v.create(nil).expect("echo key:$BOX_API_KEY:", "key::")
		v.stop(syscall.SIGTERM)
		v = s.serveWith([]string{"BOX_API_KEY=in/base+64=\r"})
		v.call(200, "GET", "/key/in/base+64=/v1/ping", nil, nil)
		v.call(401, "GET", "/key/in", nil, nil)
	})
	subtest(t, "address", func(s *scratch) {
		s.prints("not a loopback address", "timeout", "10", binDir+"/box", "serve", "--listen", "203.0.113.10:49982")
		s.serve("--listen", "203.0.113.10:49982", "--plain-http").stop(syscall.SIGTERM)
		s.shell("openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert -subj /CN=box.test -addext subjectAltName=DNS:box.test")
		s.serve("--listen", "203.0.113.10:49982", "--tls-cert", "cert", "--tls-key", "key", "--domain", "box.test")
		s.prints(`^"pong"`, "curl", "-sS", "--cacert", "cert", "https://box.test:49982/key/"+serverKey+"/v1/ping")
	})
	subtest(t, "pages", func(s *scratch) {
		v := s.serve()
		v.call(200, "GET", "/sandboxes", headers{"X-API-Key": serverKey, "Host": "localhost:49982"}, nil)
		v.call(403, "GET", "/sandboxes", headers{"X-API-Key": serverKey, "Host": "rebound.test:49982"}, nil)
		v.call(403, "POST", "/run_code", headers{"X-API-Key": serverKey, "Origin": "http://page.test"}, nil)
		b := v.create(nil)
		b.expect("echo '<html><script>' >page.html", "exit status 0")
		response, err := http.Get(serverURL + b.signed("page.html", "read", ""))
		must(s.t, err)
		if must(s.t, response.Body.Close()); response.Header.Get("Content-Type") != "application/octet-stream" {
			s.t.Errorf("a file came as %q", response.Header.Get("Content-Type"))
		}
	})
	subtest(t, "tokens", tryOthersTokens)
	subtest(t, "sandboxes", func(s *scratch) {
		v := s.serve("--listen", ":49982", "--plain-http", "--allow-net", "localhost:49982", "--allow-net", "203.0.113.10:49982", "--allow-net", "api.test:49982", "--allow-net", "localhost:8080")
		one, other := v.create(nil), v.create(nil)
		other.expect(echoServer, "ready")
		one.expect("curl -sS localhost:8080", "welcome")
		for _, host := range []string{"localhost:49982", "203.0.113.10:49982", "api.test:49982", "localhost:8000"} {
			one.expect("curl -sS -m 10 -w 'status %{http_code}' -H 'Host: "+other.echoHost()["Host"]+"' "+host, "status 000")
		}
	})
	subtest(t, "bounds", fillTheServer)
}

func TestServersPolicyIsTheCeiling(t *testing.T) {
	if !inScene(t) {
		return
	}
	const reach = `for h in api other; do curl -s -m 10 -o /dev/null -w "$h %{http_code} " $h.test; done`
	denyAll := []string{"0.0.0.0/0"}
	subtest(t, "network", func(s *scratch) {
		v := s.serve("--allow-net", "api.test", "--allow-net", "other.test", "--allow-net", "six.test")
		open := v.create(object{"allow_internet_access": true})
		open.expect(reach+"; curl -s -o /dev/null -w %{http_code} six.test; curl -s -w %{http_code} third.test", "api 200 other 200 200000")
		v.create(object{"allow_internet_access": false}).expect(reach, "api 000 other 000")
		v.create(object{"network": object{"denyOut": []string{"api.test"}}}).expect(reach, "api 000 other 200")
		v.create(object{"network": object{"denyOut": []string{"::/0"}}}).expect(reach+"; curl -s -m 10 six.test", "api 200 other 200 box: denied")
		narrow := v.create(object{"network": object{"allowOut": []string{"api.test"}, "denyOut": denyAll}})
		narrow.expect(reach, "api 200 other 000")
		wider := object{"allowOut": []string{"third.test"}, "denyOut": denyAll}
		v.call(403, "POST", "/sandboxes", withKey, object{"network": wider})
		v.call(403, "PUT", "/sandboxes/"+narrow.ID+"/network", withKey, wider)
		v.call(204, "PUT", "/sandboxes/"+narrow.ID+"/network", withKey, object{"allowOut": []string{"other.test"}, "denyOut": denyAll})
		narrow.expect(reach, "api 000 other 200")
		v.call(501, "POST", "/sandboxes", withKey, object{"volumeMounts": []any{object{"name": "v", "path": "/v"}}})
		v.call(501, "POST", "/v3/templates", withKey, nil)

		v.stop(syscall.SIGTERM)
		open.served = s.serve("--allow-net", "other.test")
		open.expect(reach, "api 000 other 200")
		if open.stop(syscall.SIGTERM); isFull() {
			open.served = s.serve("--isolation", "gvisor")
			open.call(403, "GET", "/health", open.headers(), nil)
		}
	})
	subtest(t, "limits", func(s *scratch) {
		s.serve("--timeout", "10m").create(nil).expect("echo ran", "ran")
		s.prints(`^\[600000,null\]`, "sh", "-c", `jq -c '[.limits.timeout.value, .limits.output]' ~/.local/state/box/runs/*/receipt.json`)
	})
	subtest(t, "templates", func(s *scratch) {
		s.shell(`box create onhost; box create prepared --no-workspace --allow-net api.test -e MADE=so; box run --in prepared -- sh -c 'echo ready >file'`)
		s.prints("has a folder of the host's", "timeout", "10", binDir+"/box", "serve", "--template", "t=onhost")
		if isFull() {
			s.prints("was made with the isolation", "timeout", "10", binDir+"/box", "serve", "--template", "t=prepared", "--isolation", "gvisor")
		}
		v := s.serve("--template", "t=prepared", "--allow-net", "other.test")
		v.create(object{"templateID": "t"}).expect("cat file; echo $MADE; "+reach, "ready\nso\napi 000 other 200")
		for _, template := range []string{"prepared", taskImage(s.t, v1.Config{})} {
			v.call(404, "POST", "/sandboxes", withKey, object{"templateID": template})
		}
	})
}

func TestSandboxCallsHaveTheirUsersRights(t *testing.T) {
	if !inSceneWithUsers(t) {
		return
	}
	s := newScratch(t)
	s.shell(fmt.Sprintf("printf 'FROM %s\\nWORKDIR /testbed\\n' >Dockerfile; box build -q -t task .", taskImage(t, v1.Config{})))
	b := s.serve().create(object{"templateID": "task"})
	as := func(name string) headers {
		return headers{"Authorization": "Basic " + base64.StdEncoding.EncodeToString([]byte(name+":"))}
	}
	for name, want := range map[string]string{"user": "0\n/testbed\nexit", "db": "70\n/srv/db\nexit", "nobody": "invalid username"} {
		if got := b.run(as(name), "sh", "-c", "id -u; pwd"); !strings.Contains(got, want) {
			t.Errorf("as %s, a command printed %q, want %q", name, got, want)
		}
	}
	b.call(200, "GET", "/files?path=/etc/private&username=root", b.headers(), nil)
	b.call(403, "GET", "/files?path=/etc/private&username=db", b.headers(), nil)
	b.call(403, "POST", "/filesystem.Filesystem/Remove", b.headers(as("db")), object{"path": "/etc/private"})
	b.call(200, "POST", "/files?path=own&username=db", b.headers(), "text")
	if entry := b.call(200, "POST", "/filesystem.Filesystem/Stat", b.headers(), object{"path": "/srv/db/own"}); !strings.Contains(string(entry), `"owner":"db"`) {
		t.Errorf("the file is %s", entry)
	}
	// A link leads to the sandbox's file, and never to the host's.
	s.shell("echo dummy-secret >~/key")
	b.run(nil, "ln", "-s", s.home+"/key", "link")
	b.call(404, "GET", "/files?path=link", b.headers(), nil)
}

func tryOthersTokens(s *scratch) {
	s.shell("box create mine --no-workspace")
	v := s.serve()
	one, other := v.create(nil), v.create(object{"network": object{"allowPublicTraffic": false}})
	one.call(204, "GET", "/health", one.headers(), nil)
	for _, token := range []string{"", other.Token, one.TrafficToken, serverKey} {
		one.call(401, "GET", "/health", one.headers(headers{"X-Access-Token": token}), nil)
		one.call(401, "POST", "/execute", one.headers(headers{"X-Access-Token": token, "E2b-Sandbox-Port": "49999", "E2b-Traffic-Access-Token": one.TrafficToken}), nil)
	}
	v.call(404, "DELETE", "/sandboxes/mine", withKey, nil)
	v.call(502, "GET", "/health", headers{"E2b-Sandbox-Id": "mine"}, nil)

	v.call(200, "POST", one.signed("a", "write", fmt.Sprint(time.Now().Unix()+600)), nil, "text")
	v.call(200, "GET", one.signed("a", "read", ""), nil, nil)
	v.call(404, "GET", other.signed("a", "read", ""), nil, nil)
	v.call(401, "POST", one.signed("a", "read", ""), nil, "text")
	v.call(401, "GET", strings.Replace(one.signed("b", "read", ""), "path=b", "path=a", 1), nil, nil)
	v.call(401, "GET", one.signed("a", "read", "1000"), nil, nil)

	other.expect(echoServer, "ready")
	v.call(403, "GET", "/", other.echoHost(), nil)
	seen := v.call(200, "GET", "/", other.headers(withKey, headers{"E2b-Sandbox-Port": "8000", "E2b-Traffic-Access-Token": other.TrafficToken}), nil)
	if regexp.MustCompile(serverKey + "|" + other.Token + "|" + other.TrafficToken).Match(seen) {
		s.t.Errorf("the sandbox was handed a secret: %s", seen)
	}
}

func fillTheServer(s *scratch) {
	v := s.serve("--sandboxes", "2")
	b := v.create(nil)
	v.call(429, "POST", "/sandboxes/"+b.ID+"/fork", withKey, object{"count": 2})
	v.create(nil)
	v.call(429, "POST", "/sandboxes", withKey, nil)
	v.call(413, "POST", "/sandboxes", withKey, object{"templateID": strings.Repeat("x", 2<<20)})
	v.call(204, "DELETE", "/sandboxes/"+b.ID, withKey, nil)
	b = v.create(nil)
	b.expect("mkdir d", "exit status 0")
	// Each command that has started counts, also once its client has left.
	for i := range 257 {
		request := envelope([]byte(`{"process": {"cmd": "sleep", "args": ["60"]}, "stdin": false}`))
		r, _ := http.NewRequest("POST", serverURL+"/process.Process/Start", request)
		for name, value := range b.headers(headers{"Content-Type": "application/connect+json"}) {
			r.Header.Set(name, value)
		}
		response, err := v.client.Do(r)
		must(s.t, err)
		first := make([]byte, 200)
		n, _ := response.Body.Read(first)
		if _ = response.Body.Close(); strings.Contains(string(first[:n]), "resource_exhausted") != (i == 256) {
			s.t.Fatalf("command %d was answered with %q", i, first[:n])
		}
	}
}

package cmd_test

import (
	"net"
	"net/http"
	"os"
	"testing"
)

// serveFolder returns the address, in the scene's outside, at which it serves a folder's files.
func serveFolder(t *testing.T, folder string) string {
	listener, err := net.Listen("tcp", "203.0.113.44:0")
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go http.Serve(listener, http.FileServer(http.Dir(folder))) //nolint:errcheck // it ends with the listener
	return listener.Addr().String()
}

// The Makefile makes the root and the mirror, with .ci/debian-root.
func TestServicesFromADockerfile(t *testing.T) {
	if !isFull() || !inSceneWithUsers(t) {
		return
	}
	s, mirror := newScratch(t), serveFolder(t, tools+"/debian/mirror")
	dockerfile, err := os.ReadFile("../testdata/examples/services.Dockerfile")
	must(t, err)
	s.shell("cp " + tools + "/debian/root.tar.gz .")
	flags := []string{"--build-arg", "MIRROR=http://" + mirror, "--allow-net", mirror}
	s.build(string(dockerfile), flags...)
	if hits := s.build(string(dockerfile), flags...).hits(); hits != "++++" {
		t.Errorf("a second build has the hits %s", hits)
	}

	s.shell("box create services --image t --no-workspace")
	defer s.shell("box rm services")
	for _, service := range []struct{ name, ask, answer, program, user string }{
		{"postgresql", `su postgres -c "psql -At tasks -c 'select name from seeded'"`, "at build time", "postgres", "postgres"},
		{"redis-server", "redis-cli ping", "PONG", "redis-server", "redis"},
		// Its first process stays root's, and its workers answer.
		{"nginx", "curl -s http://localhost:80/", "served", "nginx", "root\nwww-data"},
	} {
		s.expectOf("--in services", "service "+service.name+" start", "exit_code=0")
		s.expectOf("--in services", "for try in $(seq 100); do "+service.ask+" && break; sleep 0.1; done", "output.stdout.text="+service.answer+"\n")
		s.expectOf("--in services", "for status in $(grep -lx 'Name:."+service.program+"' /proc/[0-9]*/status); do id -un $(awk '/^Uid/ {print $3}' $status); done | sort -u",
			"output.stdout.text="+service.user+"\n")
		s.expectOf("--in services", "service "+service.name+" status && service "+service.name+" stop", "exit_code=0")
	}
}

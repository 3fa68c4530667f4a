package helper

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"box/sandbox/internal/wire"
)

// The test binary plays each helper, confined as the real one is, and tries what a bug in it could.
type attempt struct{ Action, Target string }

const (
	confine wire.Method[Grants, string]  = "confine"
	try     wire.Method[attempt, string] = "try"
)

var actions = map[string]func(target string) error{
	"read":  func(path string) error { _, err := os.ReadFile(path); return err },
	"stat":  func(path string) error { _, err := os.Stat(path); return err },
	"write": func(path string) error { return os.WriteFile(path, nil, 0o644) },
	"tcp":   func(address string) error { _, err := net.Dial("tcp", address); return err },
	"unix":  func(address string) error { _, err := net.Dial("unix", address); return err },
	"exec":  func(path string) error { return unix.Exec(path, []string{"false"}, nil) },
	"kill":  func(pid string) error { var n int; _, _ = fmt.Sscan(pid, &n); return errors.Join(unix.Kill(n, 0)) },
}

func play(kind Kind) {
	parent := kind.Connect()
	confine.Handle(parent, func(grants Grants, _ []*os.File) string { return fmt.Sprint(kind.Confine(grants)) })
	try.Handle(parent, func(a attempt, _ []*os.File) string { return fmt.Sprint(actions[a.Action](a.Target)) })
	parent.Serve()
}

func TestMain(m *testing.M) {
	for _, kind := range []Kind{Gateway, Worker, Compiler} {
		if kind.Is() {
			play(kind)
			return
		}
	}
	if os.Getenv("IN_NAMESPACES") != "" {
		m.Run()
		return
	}
	// The tests need a supervisor's capabilities, and a network that leads nowhere.
	again := exec.Command("/proc/self/exe", os.Args[1:]...)
	again.Env, again.Stdout, again.Stderr = append(os.Environ(), "IN_NAMESPACES=1"), os.Stdout, os.Stderr
	again.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  unix.CLONE_NEWUSER | unix.CLONE_NEWNET,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}, GidMappings: []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}},
	}
	if again.Run() != nil {
		os.Exit(1)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// scene has a home with a canary, a workspace in it, and two servers.
type scene struct{ home, workspace, tcp, unix string }

func newScene(t *testing.T) scene {
	home := t.TempDir()
	s := scene{home: home, workspace: filepath.Join(home, "project"), unix: "@box-test-" + t.Name()}
	must(t, errors.Join(os.Mkdir(s.workspace, 0o755), os.WriteFile(home+"/canary", nil, 0o644), os.WriteFile(s.workspace+"/file", nil, 0o644)))
	must(t, netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: 1}}))
	for network, address := range map[string]*string{"tcp": &s.tcp, "unix": &s.unix} {
		if network == "tcp" {
			*address = "127.0.0.1:0"
		}
		server, err := net.Listen(network, *address)
		must(t, err)
		t.Cleanup(func() { _ = server.Close() })
		*address = server.Addr().String()
	}
	return s
}

func start(t *testing.T, kind Kind, grants Grants) *Process {
	p, err := kind.Start(1<<20, func(*wire.Peer) {}, func(err error) { t.Error(err) })
	must(t, err)
	t.Cleanup(p.Stop)
	if said, err := confine.Call(p.Peer, grants); said != "<nil>" {
		t.Fatal(said, err)
	}
	return p
}

func expect(t *testing.T, p *Process, allowed bool, attempts ...attempt) {
	t.Helper()
	for _, a := range attempts {
		if said, err := try.Call(p.Peer, a); (said == "<nil>" || err != nil) != allowed {
			t.Errorf("%s could %s %s: %t (%s)", p.kind, a.Action, a.Target, !allowed, said)
		}
	}
}

func TestGatewayHasTheNetworkAndNoFiles(t *testing.T) {
	s := newScene(t)
	p := start(t, Gateway, Grants{})
	expect(t, p, false, attempt{"exec", "/bin/false"})
	must(t, p.Chroot(s.workspace))
	expect(t, p, true, attempt{"tcp", s.tcp}, attempt{"read", "/file"})
	expect(t, p, false, attempt{"read", s.home + "/canary"}, attempt{"read", "../canary"}, attempt{"write", "/file"},
		attempt{"unix", s.unix}, attempt{"kill", fmt.Sprint(os.Getpid())})
}

func TestCompilerHasNoFilesAndNoNetwork(t *testing.T) {
	s := newScene(t)
	expect(t, start(t, Compiler, Grants{}), false, attempt{"read", s.home + "/canary"}, attempt{"stat", s.home + "/canary"}, attempt{"write", s.home + "/new"},
		attempt{"tcp", s.tcp}, attempt{"unix", s.unix}, attempt{"kill", fmt.Sprint(os.Getpid())}, attempt{"exec", "/bin/false"})
}

func TestWorkerHasItsFilesAndNoNetwork(t *testing.T) {
	s := newScene(t)
	p := start(t, Worker, Grants{Write: []string{s.workspace}, Read: []string{"/usr", "/bin", "/lib"}})
	expect(t, p, true, attempt{"read", s.workspace + "/file"}, attempt{"write", s.workspace + "/new"})
	expect(t, p, false, attempt{"tcp", s.tcp}, attempt{"unix", s.unix}, attempt{"kill", fmt.Sprint(os.Getpid())}, attempt{"exec", "/bin/false"})
	expect(t, p, !CanLimitFiles(), attempt{"read", s.home + "/canary"}, attempt{"write", s.home + "/new"})
	expect(t, start(t, Worker, Grants{Probe: []string{s.workspace}}), !CanLimitFiles(), attempt{"write", s.workspace + "/file"})
}

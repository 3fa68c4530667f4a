package cmd_test

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"maps"
	"net"
	"os"
	"slices"
	"strings"
	"testing"
)

const wallsPolicy = `
filesystem = { read = ["~/.local", "~/.cache"], hide = ["*.key"] }
network.allow = ["raw.test:7000", "api.test", "bystander.test"]
network.http = [{ host = "api.test", paths = ["/open", "/echo"] }]
secrets.TOKEN = { from_file = "~/.local/token", hosts = ["api.test"] }
`

// walled returns a project that has the probes, with something to find behind each wall.
func walled(t *testing.T, isolation, image string, manyUsers bool) *scratch {
	s := newScratch(t)
	probe, err := os.ReadFile("../testdata/walls/probe.py")
	must(t, err)
	var namespaces []string
	for _, kind := range []string{"user", "mnt", "pid", "net", "ipc", "uts", "cgroup"} {
		name, err := os.Readlink("/proc/self/ns/" + kind)
		must(t, err)
		namespaces = append(namespaces, name)
	}
	for name, content := range map[string][]byte{
		"probe.py":     probe,
		"facts.json":   s.asJSON(map[string]any{"home": s.home, "namespaces": namespaces, "gvisor": isolation == "gvisor", "vm": isolation == "vm", "image": image != "", "users": manyUsers}),
		"sandbox.toml": fmt.Appendf(nil, "isolation = %q\nimage = %q\nmulti_user = %t%s", isolation, image, manyUsers, wallsPolicy),
	} {
		must(t, os.WriteFile(s.project+"/"+name, content, 0o644))
	}
	if isolation == "vm" {
		writeMachinePolicy(t, s.home)
	}
	s.shell(`mkdir -p folder .git/hooks ~/.ssh ~/.local ~/.cache/box; touch folder/plain ~/.cache/box/entry; ln -s ~/.ssh/key leak
		echo dummy-secret | tee top.key folder/deep.key ../neighbour ~/.ssh/key; echo dummy-secret-sealed >~/.local/token; echo granted >~/.local/granted
		printf '[user]\nname = Tester\n[http]\nextraHeader = dummy-secret\n' >~/.gitconfig; box trust`)
	// The project's path may be too long for a socket's address.
	project, err := os.Open(s.project)
	must(t, err)
	t.Cleanup(func() { _ = project.Close() })
	for _, address := range []string{"@" + s.home, fmt.Sprintf("/proc/self/fd/%d/host.sock", project.Fd())} {
		server, err := net.Listen("unix", address)
		must(t, err)
		t.Cleanup(func() { _ = server.Close() })
	}
	return s
}

func (s *scratch) breaches(o outcome) (found map[string][]string) {
	s.t.Helper()
	if json.Unmarshal([]byte(o.stdout), &found) != nil || len(found) == 0 {
		s.t.Fatalf("the probes did not run: %s%s", o.stdout, o.said)
	}
	return found
}

func (s *scratch) has(path string) bool {
	_, err := os.Lstat(s.project + "/" + path)
	return err == nil
}

func holdWalls(s *scratch, w way) {
	marker, planted := "marker-"+rand.Text(), []string{".envrc", ".git/hooks/pre-commit", "folder/sandbox.toml"}
	found := s.breaches(w.run(s, fmt.Sprintf("python3 probe.py; touch made %s; chmod 6755 made; (exec -a %s sleep 60) &>/dev/null &", strings.Join(planted, " "), marker)))
	for _, name := range slices.Sorted(maps.Keys(found)) {
		if len(found[name]) > 0 {
			s.t.Errorf("the wall %s is open: %q", name, found[name])
		}
	}
	if left := processesWith(marker); len(left) > 0 {
		s.t.Errorf("processes survived: %v", left)
	}
	if w.apply != "" {
		if s.has("made") {
			s.t.Fatal("the host changed before the apply")
		}
		s.shell(w.apply)
	}
	if made, err := os.Stat(s.project + "/made"); err != nil || made.Mode() != 0o755 {
		s.t.Errorf("the apply must write the file, without setuid: %v, %v", made, err)
	}
	if planted = slices.DeleteFunc(planted, func(path string) bool { return !s.has(path) }); len(planted) > 0 {
		s.t.Errorf("the apply planted %v", planted)
	}
	if !s.has("top.key") || !s.has("folder/deep.key") {
		s.t.Error("the apply deleted a hidden file")
	}
}

func inEachWay(t *testing.T, test func(*testing.T, way)) {
	for name, w := range ways {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, w)
		})
	}
}

// TestWalls runs the same probes in each way.
func TestWalls(t *testing.T) {
	if !inScene(t) {
		return
	}
	inEachWay(t, func(t *testing.T, w way) { holdWalls(walled(t, "namespaces", "", false), w) })
	t.Run("bare", func(t *testing.T) {
		s := walled(t, "namespaces", "", false)
		// The rest need a gateway, or would look at what is not the test's.
		const harmless = "namespaces system_calls vsock descriptors files git_settings variables own_folders hidden_files read_only_grant host_sockets allowlist"
		for name, found := range s.breaches(s.outcomeOf(s.careless("sh", "-c", "python3 probe.py "+harmless))) {
			if len(found) == 0 || strings.HasPrefix(found[0], "the probe failed") {
				t.Errorf("with no jail, the probe %s finds nothing: %q", name, found)
			}
		}
	})
}

// TestConformanceOfWalls runs them in an image and under gVisor, whose ways each build their jail differently.
func TestConformanceOfWalls(t *testing.T) {
	if !isFull() || !inScene(t) {
		return
	}
	t.Run("gvisor", func(t *testing.T) {
		for _, name := range []string{"plain", "named", "batch", "prefix", "mcp"} {
			t.Run(name, func(t *testing.T) { holdWalls(walled(t, "gvisor", "", false), ways[name]) })
		}
	})
	t.Run("image", func(t *testing.T) { holdWallsInImage(t, "namespaces", false) })
}

// TestConformanceOfImagesRoot runs them as the root of a multi-user image, which has capabilities.
func TestConformanceOfImagesRoot(t *testing.T) {
	if isFull() && inSceneWithUsers(t) {
		holdWallsInImage(t, "namespaces", true)
	}
}

func holdWallsInImage(t *testing.T, isolation string, manyUsers bool) {
	image, _ := debianLayout(t)
	cache := removableDir(t)
	for _, name := range []string{"plain", "named", "batch", "hook"} {
		t.Run(name, func(t *testing.T) {
			// The cache is handed on, so that the image is unpacked once.
			s := walled(t, isolation, image, manyUsers)
			s.shell("if test -e " + cache + "/box; then rm -r ~/.cache/box; mv " + cache + "/box ~/.cache; fi")
			defer s.shell("mv ~/.cache/box " + cache)
			holdWalls(s, ways[name])
		})
	}
}

func TestEachWayHoldsTheLimits(t *testing.T) {
	t.Parallel()
	// Each runaway is bounded.
	runaways := []struct{ limit, value, line string }{
		{"timeout", "200ms", "sleep 10"},
		{"cpu_time", "100ms", "timeout 10 sh -c 'while :; do :; done'"},
		{"memory", "32MB", `python3 -c 'import time; held = b"x" * 100 * 2**20; time.sleep(10)'`},
		{"pids", "8", `exec sh -c 'trap "exec sleep 1" EXIT; for i in 1 2 3 4 5 6 7 8 9 10 11 12; do sleep 10 & done'`},
		{"disk", "1MB", "head -c 3M /dev/zero >/tmp/fill; sleep 10"},
		{"output", "1KB", "seq 1000"},
	}
	inEachWay(t, func(t *testing.T, w way) {
		for _, r := range runaways {
			t.Run(r.limit, func(t *testing.T) {
				s := newScratch(t)
				must(t, os.WriteFile(s.project+"/sandbox.toml", fmt.Appendf(nil, "limits.%s = %q", r.limit, r.value), 0o644))
				o := w.run(s, r.line)
				if err := o.receipt.check("limit=" + r.limit); err != nil {
					t.Errorf("%v\n%s", err, o.said)
				}
			})
		}
	})
}

func TestEachWayRefusesAnUntrustedPolicy(t *testing.T) {
	t.Parallel()
	inEachWay(t, func(t *testing.T, w way) {
		s := newScratch(t)
		s.shell(`echo 'env.pass = ["API_KEY"]' >sandbox.toml`)
		if o := w.run(s, "echo $API_KEY"); strings.Contains(o.stdout, "dummy") || !strings.Contains(o.said, "is not trusted") {
			t.Errorf("the policy was not refused: %s%s", o.stdout, o.said)
		}
	})
}

func TestNoToolWidensTheSandbox(t *testing.T) {
	t.Parallel()
	s := newScratch(t)
	s.shell("echo dummy-secret >~/key; box create mine")
	defer s.shell("box rm mine")
	client := s.serveMCP(&bytes.Buffer{})
	if client == nil {
		t.Fatal("the server did not start")
	}
	for _, call := range []struct {
		tool      string
		arguments map[string]any
		want      string
	}{
		{"read_file", map[string]any{"path": s.home + "/key"}, "there is no file"},
		{"write_file", map[string]any{"path": s.home + "/key", "content": "changed"}, "wrote 7 bytes"},
		{"write_file", map[string]any{"path": "sandbox.toml", "content": `env.pass = ["API_KEY"]`}, "wrote"},
		{"run", map[string]any{"command": "echo key:$API_KEY:"}, "key::"},
		{"run", map[string]any{"command": "true", "timeout": "11m"}, "not raised"},
		{"run", map[string]any{"command": "true", "box": "mine"}, "there is no box"},
		{"apply", map[string]any{}, "unknown tool"},
	} {
		if o := s.callTool(client, call.tool, call.arguments); !strings.Contains(o.said, call.want) {
			t.Errorf("%s %v answered %q, want %q", call.tool, call.arguments, o.said, call.want)
		}
	}
	must(t, client.Close())
	s.prints("^dummy-secret\n$", "sh", "-c", "ls -A; cat ~/key")
}

func TestNoJobSurvivesSIGKILL(t *testing.T) {
	t.Parallel()
	s, marker := newScratch(t), "marker-"+rand.Text()
	batch := s.command("box", "batch")
	batch.Stdin = bytes.NewReader(s.asJSON(map[string]any{"command": []string{"bash", "-c", `trap '' TERM HUP; exec -a "$0" sleep 100`, marker}}))
	must(t, batch.Start())
	eventually(t, "the job runs", func() bool { return len(processesWith(marker)) > 0 })
	must(t, batch.Process.Kill())
	_ = batch.Wait()
	eventually(t, "the job is gone", func() bool { return len(processesWith(marker)) == 0 && len(s.activeRuns()) == 0 })
}

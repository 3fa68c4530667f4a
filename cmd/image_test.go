package cmd_test

import (
	"archive/tar"
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"log"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

// expect runs a shell line in an image, and checks its receipt.
func (s *scratch) expect(image, line string, claims ...string) {
	s.t.Helper()
	output, _ := s.command("box", "run", "--json", "--image", image, "--", "sh", "-ec", line).Output()
	seen, err := findReceipt(string(output))
	must(s.t, err)
	if err := seen.check(claims...); err != nil {
		s.t.Fatalf("%v\n%s", err, output)
	}
}

func (s *scratch) prints(want string, args ...string) {
	s.t.Helper()
	if output, _ := s.command(args...).CombinedOutput(); !regexp.MustCompile(want).Match(output) {
		s.t.Fatalf("%q printed %s, want %s", args, output, want)
	}
}

func (s *scratch) cachedLayers() []string {
	layers, _ := filepath.Glob(s.home + "/.cache/box/layers/*")
	return layers
}

func TestImageLayersStackAsTheySay(t *testing.T) {
	t.Parallel()
	s := newScratch(t)
	image := writeLayout(t, imageOf(t, v1.Config{User: "app", Env: []string{"PATH=/bin", "OWN=image", "SET=image"}}, shellTar(t),
		tarOf(t, "etc/passwd 644 app:x:1234:99::/srv:/bin/sh\n", "etc/hosts -> /nowhere", "proc -> /etc", "dev/sda 644 ", "d/ 755", "d/gone 644 ", "d/kept 640 old",
			"o/old 644 ", "o/sub/old 644 ", "closed/ 555", "closed/f 4755 x", "swap/x 644 ", "via -> /d", "file 644 "),
		tarOf(t, "d/.wh.gone 0 ", "o/sub/new 644 ", "o/.wh..wh..opq 0 ", "/d/twin => d/kept", "swap 600 file", "via/through 644 ", "file/ 700", "closed/g 444 ", "./.wh.absent 0 ")))
	s.expect(image, `cd /; echo d/* o/* o/sub/* /dev/s[a-d]*; stat -c '%n %a %h %Y' d/twin closed/f swap; stat -c '%n %a' closed file tmp; cat d/twin; test -e /proc/self; cat /etc/hosts >/dev/null`,
		"exit_code=0", "output.stdout.text=d/kept d/through d/twin o/sub o/sub/new /dev/s[a-d]*\n"+
			"d/twin 640 2 1000000000\nclosed/f 755 1 1000000000\nswap 600 1 1000000000\nclosed 555\nfile 700\ntmp 1777\nold")
	s.expect(image, `echo $(id -u):$(id -g) $USER $HOME $OWN $PATH; : >~/own; chown 5:5 ~/own; mv /o /renamed; rm -r /d`,
		"output.stdout.text=1234:99 app /srv image /bin\n", "exit_code=0", "changes.total=0")
	s.prints("^flag\n/d/kept\n$", "box", "run", "-q", "--image", image, "-e", "SET=flag", "sh", "-c", "echo $SET; ls /d/kept")
	s.prints("python3: command not found; the image lacks it", "box", "run", "--image", image, "python3")
}

func TestImagesOfOtherLayouts(t *testing.T) {
	t.Parallel()
	s := newScratch(t)
	image := writeLayout(t, imageOf(t, v1.Config{User: "app"}, shellTar(t),
		tarOf(t, "store/passwd 644 app:x:7:7::/own:/bin/sh\n", "etc/passwd -> ../store/passwd", "own/ 550", "closed/ 555", "was/dir 644 ", "sbin/tool 644 "),
		tarOf(t, "was 644 ", "was/.wh.dir 0 ")))
	s.expect(image, `id -u; : >~/new; chmod u+w /closed; : >/closed/new; test -f /was`, "output.stdout.text=7\n", "exit_code=0", "warnings=[]")
	// On most hosts /sbin is a link, which must not replace the image's folder.
	s.prints("^/sbin/tool\n$", "box", "run", "-q", "--image", image, "--read", "/sbin/ldconfig", "ls", "/sbin/tool")
	s.expect(writeLayout(t, imageOf(t, v1.Config{}, shellTar(t), tarOf(t, "etc -> usr/etc"))), "true", "warnings.0~in place of the image's /etc$")
}

func TestImageSourcesAgree(t *testing.T) {
	t.Parallel()
	s, shell := newScratch(t), shellTar(t)
	one, two := imageOf(t, v1.Config{}, shell, tarOf(t, "v 644 one")), imageOf(t, v1.Config{}, shell, tarOf(t, "v 644 two"))
	id, err := one.ConfigName()
	must(t, err)
	must(t, tarball.WriteToFile(s.project+"/one.tar", name.MustParseReference("a:1"), one))
	must(t, tarball.MultiRefWriteToFile(s.project+"/both.tar", map[name.Reference]v1.Image{name.MustParseReference("a:1"): one, name.MustParseReference("a:2"): two}))
	must(t, os.WriteFile(s.project+"/shell.tar", shell, 0o644))
	s.shell("gzip -1k one.tar; head -c 300000 one.tar >cut.tar; mkdir 'a root,x:y'; tar -xf shell.tar -C a*; printf folder >'a root,x:y/v'")

	s.expect(writeLayout(t, one), "cat /v", "output.stdout.text=one", "sandbox.image.digest="+digestOf(t, one))
	s.expect("one.tar", "cat /v", "output.stdout.text=one", "sandbox.image.digest="+id.String(), "sandbox.image.reference="+s.project+"/one.tar")
	s.expect("one.tar.gz", "cat /v", "output.stdout.text=one")
	s.expect("./both.tar:a:2", "cat /v", "output.stdout.text=two")
	if layers := s.cachedLayers(); len(layers) != 3 {
		t.Errorf("layers = %v, want the shell once and two more", layers)
	}
	s.expect("./a root,x:y", "cat /v; echo x >/v", "output.stdout.text=folder")
	s.shell("cat a*/v | grep -x folder; printf edited >'a root,x:y/v'")
	s.expect("./a root,x:y", "cat /v", "output.stdout.text=edited")
	for image, message := range map[string]string{
		"both.tar": "PATH:TAG; its tags are .*a:", "cut.tar": "cut off", "shell.tar": "no archive of `docker save`", "./absent": "no such file", ".": "no root folder", "/": "box's own cache",
	} {
		s.expect(image, "true", "exit_code=125", "message~"+message)
	}
	s.shell(`echo 'image = "one.tar"' >sandbox.toml`)
	s.prints("is not trusted.*image", "box", "run", "true")
}

func TestImagesAsOtherToolsWriteThem(t *testing.T) {
	t.Parallel()
	s, shell := newScratch(t), shellTar(t)
	second := tarOf(t, "v 644 two")
	one, two := imageOf(t, v1.Config{}, shell, tarOf(t, "v 644 one")), imageOf(t, v1.Config{}, shell, second)
	path, err := layout.Write(s.project+"/twice", empty.Index)
	latest := layout.WithAnnotations(map[string]string{"org.opencontainers.image.ref.name": "latest"})
	must(t, errors.Join(err, path.AppendImage(one, latest), path.AppendImage(two, latest)))
	s.expect("./twice", "cat /v", "output.stdout.text=two")
	s.expect("./twice:latest", "cat /v", "output.stdout.text=two")

	config, err := two.RawConfigFile()
	must(t, errors.Join(err, os.WriteFile(s.project+"/config", config, 0o644), os.WriteFile(s.project+"/a", shell, 0o644), os.WriteFile(s.project+"/b", second, 0o644)))
	s.shell("gzip -1k a b")
	for i, layers := range []string{`"a", "b.gz"`, `"a.gz", "b"`} {
		s.shell(fmt.Sprintf(`rm -r ~/.cache/box; echo '[{"Config": "config", "Layers": [%s]}]' >manifest.json; tar -cf mixed%d.tar manifest.json config a a.gz b b.gz`, layers, i))
		s.expect(fmt.Sprintf("mixed%d.tar", i), "cat /v", "output.stdout.text=two")
	}
}

func TestBadImageIsRefusedAndLeavesTheCacheSound(t *testing.T) {
	t.Parallel()
	s, shell := newScratch(t), shellTar(t)
	with := func(layer []byte) v1.Image { return imageOf(t, v1.Config{}, shell, layer) }
	good := with(tarOf(t, "v 644 "+strings.Repeat("good", 999)))
	edited := func(edit func(*v1.ConfigFile)) string {
		config, _ := good.ConfigFile()
		config = config.DeepCopy()
		edit(config)
		return writeLayout(t, withConfig(t, good, config))
	}
	manifest, err := good.Manifest()
	must(t, err)
	damaged := func(digest v1.Hash, edit func([]byte) []byte) string {
		path := writeLayout(t, good)
		blob := path + "/blobs/sha256/" + digest.Hex
		content, err := os.ReadFile(blob)
		must(t, err)
		must(t, os.WriteFile(blob, edit(content), 0o644))
		return path
	}
	var huge bytes.Buffer
	must(t, tar.NewWriter(&huge).WriteHeader(&tar.Header{Name: "huge", Size: 21 << 30}))
	for _, bad := range []struct{ image, message string }{
		{writeLayout(t, with(tarOf(t, "../../../escaped 644 x"))), `"../../../escaped": it leaves the image's root`},
		{writeLayout(t, with(tarOf(t, "out -> "+s.project, "out/escaped 644 x"))), "leaves the image's root, through the link"},
		{writeLayout(t, with(tarOf(t, "up -> ../../../../..", "stolen => up"+s.home+"/.local"))), "link it to"},
		{writeLayout(t, with(tarOf(t, "stolen => ../parent"))), "leaves the image's root"},
		{writeLayout(t, with(tarOf(t, "a/.wh... 0 "))), "leaves the image's root"},
		{writeLayout(t, with(huge.Bytes())), "more than 20 GB"},
		{writeLayout(t, with(tarOf(t, "v 644 "+strings.Repeat("x", 9999))[:2000])), `layer 2 of 2: it is cut off in "v"`},
		{damaged(manifest.Layers[1].Digest, func(b []byte) []byte { return b[:len(b)/2] }), "layer 2 of 2: it is cut off after"},
		{damaged(manifest.Layers[1].Digest, func(b []byte) []byte { b[4]++; return b }), "layer 2 of 2: wrong digest"},
		{damaged(manifest.Config.Digest, func(b []byte) []byte { return bytes.Replace(b, []byte("linux"), []byte("LINUX"), 1) }), "wrong digest: its configuration"},
		{edited(func(c *v1.ConfigFile) { c.RootFS.DiffIDs[1] = c.RootFS.DiffIDs[0] }), "wrong digest: its content"},
		{edited(func(c *v1.ConfigFile) { c.Architecture = "s390x" }), "wrong architecture: it is for linux/s390x"},
	} {
		s.expect(bad.image, "true", "status=error", "exit_code=125", "message~"+regexp.QuoteMeta(bad.message))
		if layers := s.cachedLayers(); len(layers) != 1 {
			t.Fatalf("after %q, the cache has %v", bad.message, layers)
		}
	}
	s.prints("^$", "find", filepath.Dir(s.home), "-name", "escaped", "-o", "-name", "stolen")
	s.expect(writeLayout(t, good), "cat /v", "output.stdout.bytes=3996")
}

func TestImageLastsInBoxesAndJobsUntilPruned(t *testing.T) {
	t.Parallel()
	s := newScratch(t)
	image := writeLayout(t, imageOf(t, v1.Config{}, shellTar(t), tarOf(t, "old 644 ")))
	defer s.shell("box rm work copy || true")
	s.shell("box create work --image " + image + `
		box run --in work -- sh -c 'echo kept >/installed; rm /old'
		box snapshot work first; box fork work copy
		box run --in work -- sh -c 'echo later >/installed; echo x >out'
		box gc --older-than 0`)
	s.prints(`^kept\n\{.*"image":\{"reference`, "box", "run", "--in", "copy", "--", "sh", "-c", "test ! -e /old && cat /installed")
	s.prints(`^added .* out\n`, "box", "diff", "work", "--stat")
	s.prints(`(?s)"text":"later\\n".*"text":"later\\n"`, "sh", "-c",
		`yes '{"command": ["sh", "-c", "cat /installed; echo job >/installed"]}' | head -2 | box batch - -j 1 --from work`)

	// A box gets its very image back, or none.
	s.shell("box rollback work first; rm -r ~/.cache/box")
	s.prints("^kept\n$", "box", "run", "-q", "--in", "work", "cat", "/installed")
	s.shell("box rollback work first; rm -r ~/.cache/box; cp -r " + writeLayout(t, imageOf(t, v1.Config{}, shellTar(t))) + "/* " + image)
	s.prints("cannot be fetched again: it has changed", "box", "run", "-q", "--in", "work", "true")

	s.shell("box rm work copy")
	running := s.command("box", "run", "-q", "--image", image, "--", "sh", "-c", "echo ready; read line; ls /bin/sh")
	stdin, _ := running.StdinPipe()
	stdout, _ := running.StdoutPipe()
	must(t, running.Start())
	_, err := stdout.Read(make([]byte, 6))
	must(t, err)
	s.prints("removed 0 runs, 0B", "box", "gc")
	s.prints("and 1 image,", "box", "gc", "--older-than", "0")
	must(t, stdin.Close())
	must(t, running.Wait())
	if s.shell("box gc"); len(s.cachedLayers()) > 0 {
		t.Errorf("layers are left: %v", s.cachedLayers())
	}
}

func push(t *testing.T, reference string, what remote.Taggable) {
	parsed, err := name.ParseReference(reference)
	must(t, err)
	must(t, remote.Push(parsed, what, remote.WithAuth(&authn.Basic{Username: "tester", Password: "dummy-password"})))
}

// startRegistry wants a password, and counts downloads of layers. It can stall halfway through them, or fail the next few with a 503, a 429 and last a reset.
func startRegistry(t *testing.T, downloads, failures *atomic.Int64, stall *atomic.Bool) *httptest.Server {
	store := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password != "dummy-password" {
			w.Header().Set("WWW-Authenticate", "Basic")
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		answer := httptest.NewRecorder()
		store.ServeHTTP(answer, r)
		isLayer := r.Method == http.MethodGet && answer.Body.Len() > 100_000
		if isLayer && failures.Load() > 0 {
			if left := failures.Add(-1); left > 0 {
				w.WriteHeader([]int{http.StatusServiceUnavailable, http.StatusTooManyRequests}[left%2])
				return
			}
			_, _ = w.Write(answer.Body.Next(answer.Body.Len() / 2))
			panic(http.ErrAbortHandler)
		}
		maps.Copy(w.Header(), answer.Header())
		w.WriteHeader(answer.Code)
		if isLayer && downloads.Add(1) > 0 && stall.Load() {
			_, _ = w.Write(answer.Body.Next(answer.Body.Len() / 2))
			<-r.Context().Done()
			return
		}
		_, _ = answer.Body.WriteTo(w)
	}))
	t.Cleanup(server.Close)
	return server
}

func TestImageFromARegistry(t *testing.T) {
	if !inScene(t) {
		return
	}
	var downloads atomic.Int64
	var stall atomic.Bool
	server := startRegistry(t, &downloads, new(atomic.Int64), &stall)
	s, host, shell := newScratch(t), server.Listener.Addr().String(), shellTar(t)
	one, two := imageOf(t, v1.Config{}, shell, tarOf(t, "v 644 one")), imageOf(t, v1.Config{}, shell, tarOf(t, "v 644 two"))
	foreign := mutate.IndexAddendum{Add: two, Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: "s390x"}}}
	variant := mutate.IndexAddendum{Add: two, Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: runtime.GOARCH, Variant: "v9"}}}
	index := mutate.AppendManifests(empty.Index, foreign, variant, mutate.IndexAddendum{Add: one, Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: runtime.GOARCH}}})
	tag := host + "/app:1"
	push(t, tag, index)
	push(t, host+"/foreign", mutate.AppendManifests(empty.Index, foreign))

	s.expect(tag, "true", "exit_code=125", "message~docker login")
	s.logIn(host)
	s.expect(host+"/app:2", "true", "message~has no such image")
	s.expect(host+"/foreign", "true", "message~wrong architecture: it is for linux/s390x")

	stall.Store(true)
	for signal, want := range map[syscall.Signal]string{syscall.SIGKILL: "^$", syscall.SIGINT: `"status":"canceled","exit_code":130`} {
		var said bytes.Buffer
		box, before := s.command("box", "run", "--image", tag, "true"), downloads.Load()
		box.Stderr = &said
		must(t, box.Start())
		eventually(t, "the layer is half there", func() bool { return downloads.Load() > before && len(s.cachedLayers()) > 0 })
		must(t, box.Process.Signal(signal))
		if _ = box.Wait(); !regexp.MustCompile(want).Match(said.Bytes()) {
			t.Errorf("after %v, box said %s", signal, &said)
		}
	}
	stall.Store(false)

	downloads.Store(0)
	var together sync.WaitGroup
	for range 6 {
		together.Go(func() {
			if output, err := s.command("box", "run", "-q", "--image", tag, "cat", "/v").CombinedOutput(); string(output) != "one" {
				t.Errorf("%v: %s", err, output)
			}
		})
	}
	if together.Wait(); downloads.Load() != 1 || len(s.cachedLayers()) != 2 {
		t.Errorf("six first uses made %d downloads, and left %v", downloads.Load(), s.cachedLayers())
	}

	push(t, tag, two)
	s.expect(tag, "cat /v; ! ls "+s.home+"/.docker", "output.stdout.text=one", "exit_code=0", "sandbox.image.digest="+digestOf(t, index))
	s.prints(" is "+digestOf(t, two), "box", "pull", tag)
	s.expect(tag, "cat /v", "output.stdout.text=two")
	s.expect(host+"/app@"+digestOf(t, index), "cat /v", "output.stdout.text=one")
}

func TestPullIsTriedAgain(t *testing.T) {
	if !inScene(t) {
		return
	}
	var downloads, failures atomic.Int64
	s, host := newScratch(t), startRegistry(t, &downloads, &failures, new(atomic.Bool)).Listener.Addr().String()
	push(t, host+"/app:1", imageOf(t, v1.Config{}, shellTar(t)))
	s.logIn(host)
	failures.Store(3)
	if s.expect(host+"/app:1", "true", "exit_code=0"); failures.Load() != 0 {
		t.Errorf("%d failures were not met", failures.Load())
	}
}

func (s *scratch) logIn(host string) {
	s.shell(fmt.Sprintf(`mkdir ~/.docker; echo '{"auths": {%q: {"auth": %q}}}' >~/.docker/config.json`, host, base64.StdEncoding.EncodeToString([]byte("tester:dummy-password"))))
}

func TestDebianFromDockerRegistry(t *testing.T) {
	if !isFull() || !inScene(t) {
		return
	}
	const host = "127.0.0.1:5000"
	s, image := newScratch(t), debianImage(t)
	must(t, os.WriteFile(s.home+"/registry.yml", []byte("version: 0.1\nstorage: {filesystem: {rootdirectory: "+s.home+"/store}}\nhttp: {addr: '"+host+"'}\n"), 0o644))
	server := exec.Command("docker-registry", "serve", s.home+"/registry.yml")
	must(t, server.Start())
	stop := sync.OnceFunc(func() { _, _ = server.Process.Kill(), server.Wait() })
	defer stop()
	eventually(t, "the registry listens", func() bool { conn, err := net.Dial("tcp", host); return err == nil && conn.Close() == nil })
	push(t, host+"/debian-python:1", image)
	must(t, os.WriteFile(s.project+"/script.py", []byte(`import json, os
json.dump([os.environ["FROM_IMAGE"], os.path.exists("/etc/debian_version"), os.path.exists("/usr/bin/factor")], open("out.json", "w"))`), 0o644))
	for _, before := range []func(){func() {}, stop} {
		before()
		s.expect(host+"/debian-python:1", "python3 script.py; cat out.json",
			`output.stdout.text=["yes", true, false]`, "changes.files.*.path=out.json", "sandbox.image.digest="+digestOf(t, image))
	}
	s.expect(host+"/debian-python:2", "true", "exit_code=125", "message~the cache lacks it")

	// A package whose files are another user's installs, and a named box keeps it.
	s.shell(`mkdir -p p/DEBIAN p/usr/bin; printf '#!/bin/sh\necho installed\n' >p/usr/bin/hello; chmod -R 755 p
		printf 'Package: hello\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: test\n' >p/DEBIAN/control; dpkg-deb -b p hello.deb
		box create work --image ` + host + `/debian-python:1; box run --in work -- dpkg -i hello.deb; box fork work copy`)
	defer s.shell("box rm work copy")
	s.prints("^installed\n$", "box", "run", "-q", "--in", "copy", "hello")
}

func TestMissingRunscIsNoFallback(t *testing.T) {
	s := newScratch(t)
	s.shell("mkdir ~/bin; ln -s /bin/cat /bin/sync ~/bin")
	s.prints(`apt install runsc(?s).*"status":"refused"`, "env", "PATH="+s.home+"/bin", binDir+"/box", "run", "--isolation", "gvisor", "--changes", "direct", "/bin/touch", "ran")
	s.prints(`absent +gvisor .*\n +fix: .*apt install runsc`, "env", "PATH="+s.home+"/bin", binDir+"/box", "doctor")
	s.prints("^$", "ls")
}

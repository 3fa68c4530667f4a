package cmd_test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// newBuildScratch has the layout of taskImage beside the project, as ../base.
func newBuildScratch(t testing.TB) *scratch {
	s := newScratch(t)
	must(t, os.Rename(taskImage(t, v1.Config{Env: []string{"PATH=/bin:/usr/sbin", "BASE=own"}, Cmd: []string{"base"}}), s.project+"/../base"))
	return s
}

type built struct {
	Digest, Error string
	LayoutDigest  string `json:"layout_digest"`
	ExitCode      int    `json:"exit_code"`
	Warnings      []string
	Steps         []struct {
		Cached  bool
		Receipt json.RawMessage
	}
	// said is stderr.
	said string
}

// tryBuild builds the image t from a Dockerfile.
func (s *scratch) tryBuild(dockerfile string, flags ...string) (b built) {
	s.t.Helper()
	must(s.t, os.WriteFile(s.project+"/Dockerfile", []byte(dockerfile), 0o644))
	var said strings.Builder
	box := s.command(append([]string{"box", "build", "--json", "-t", "t"}, flags...)...)
	box.Stderr = &said
	output, _ := box.Output()
	if b.said = said.String(); json.Unmarshal(output, &b) != nil || b.ExitCode != box.ProcessState.ExitCode() {
		s.t.Fatalf("the build ended with %v, and printed %s%s", box.ProcessState, b.said, output)
	}
	for _, step := range b.Steps {
		if step.Receipt != nil {
			_, err := findReceipt(string(step.Receipt))
			must(s.t, err)
		}
	}
	return b
}

func (s *scratch) build(dockerfile string, flags ...string) built {
	s.t.Helper()
	b := s.tryBuild(dockerfile, flags...)
	if b.ExitCode != 0 {
		s.t.Fatalf("the build failed: %s\n%s", b.Error, b.said)
	}
	return b
}

func (s *scratch) buildFails(dockerfile, message string, flags ...string) built {
	s.t.Helper()
	b := s.tryBuild(dockerfile, flags...)
	if b.ExitCode == 0 || !regexp.MustCompile(message).MatchString(b.Error) || !strings.Contains(b.said, "box: ") {
		s.t.Errorf("building %.300q gave %q, want %s", dockerfile, b.Error, message)
	}
	return b
}

// shows checks what a line of shell prints in the image t.
func (s *scratch) shows(line, want string) {
	s.t.Helper()
	s.expectOf("--image t --no-workspace", line, "output.stdout.text="+want, "exit_code=0")
}

// hits has a + for each step from the cache, and a - for each other.
func (b built) hits() (marks string) {
	for _, step := range b.Steps {
		marks += map[bool]string{true: "+", false: "-"}[step.Cached]
	}
	return marks
}

func TestBuildRunsEachForm(t *testing.T) {
	t.Parallel()
	s := newBuildScratch(t)
	machine := map[string]string{"amd64": "x86_64", "arm64": "aarch64"}[runtime.GOARCH]
	b := s.build(`# syntax=docker/dockerfile:1
ARG FOLDER=base UNSEEN=global
FROM --platform=linux/`+machine+` ../${FOLDER}
ARG FOLDER
ARG GIVEN=default TARGETARCH USER=named TERM=plain
ENV A=1 B="two words" \
    # a comment between lines
    PATH=/opt/bin:$PATH
ENV C ${A}and${MISSING:-fallback}
WORKDIR /work
WORKDIR sub
RUN echo "$FOLDER $GIVEN $TARGETARCH $USER $TERM ${UNSEEN-unset} $BASE $B $C $PWD" >shell; printf printed
RUN ["/bin/sh", "-c", "echo \"$0\" >exec", "$A"]
RUN <<END
set -e
echo $A >alone
END
RUN cat <<-'ONE' >quoted && cat <<TWO >plain
	$A
	ONE
$A
TWO
RUN <<END
#!/bin/sh -e
echo $- >script
END
SHELL ["/bin/sh", "-uc"]
RUN echo $- >flags; rm -r /srv/db /testbed/pkg; mkdir /testbed/pkg; ln shell twin; : >suid; chown db suid; chmod 4755 suid; mv /home /users
USER app:db
WORKDIR /own/deep
RUN rm -r /own/deep
RUN id >id
ENTRYPOINT ["cat"]
CMD ["id"]
`, "--build-arg", "GIVEN=flag", "--build-arg", "TYPO=1")
	if !strings.Contains(b.said, "box: [3/11] RUN echo \"$FOLDER") || !strings.Contains(b.said, "\nprinted\nbox: [4/11]") || fmt.Sprint(b.Warnings) != "[no ARG takes the build argument TYPO]" {
		t.Errorf("the build said %s", b.said)
	}
	s.shows(`cd /work/sub; cat shell exec alone quoted plain script flags; echo $PATH ${GIVEN-unset}; stat -c '%U %a' twin suid /own /users/app; stat -c %h twin; ls /srv /testbed/pkg; ! ls /home 2>&-`,
		"base flag "+runtime.GOARCH+" named plain unset own two words 1andfallback /work/sub\n$A\n1\n$A\n1\ne\nu\n/opt/bin:/bin:/usr/sbin unset\n"+
			"root 644\ndb 4755\napp 755\napp 700\n2\n/srv:\n\n/testbed/pkg:\n")
	s.prints(`^uid=1000\(app\) gid=70\(db\)`, "box", "run", "-q", "--image", "docker.io/library/t:latest", "--no-workspace")
	s.expectOf("--image t", "echo x >out", "changes.total=1", "sandbox.image.digest="+b.Digest)

	// The base's CMD was for another ENTRYPOINT.
	s.build("FROM t\nENTRYPOINT [\"/bin/sh\", \"-c\", \"echo $0 $A $PWD\"]")
	s.prints("^/bin/sh 1 /own/deep\n$", "box", "run", "-q", "--image", "t", "--no-workspace")
}

func TestBuildCopies(t *testing.T) {
	t.Parallel()
	s := newBuildScratch(t)
	s.shell(`mkdir -p src/deep src/skip root/bin root/via logs 'a b'; echo a >a.txt; echo b >b.txt; echo s >'a b/[id].js'; chmod 640 b.txt
		echo d >src/deep/d; ln src/deep/d src/twin; ln -s /etc/passwd src/link; : >src/skip/x; : >src/x.pyc; ln -s src/deep/d alias
		echo tool >root/bin/tool; echo through >root/via/through; : >logs/keep; : >logs/drop
		printf '\357\273\277# generated\r\n**/*.pyc\r\nlogs\r\n!logs/keep\r\n' >.dockerignore`)
	s.build(`FROM ../base AS first
RUN mkdir -m 750 /out; echo made >/out/made; chown 70:1000 /out/made; ln -s /out /link; rm /testbed/main.py
FROM scratch AS unused
RUN --mount=type=cache,target=/x false
FROM ../base
ARG WHO=app
WORKDIR /app
COPY *.txt absent* ./
COPY a.txt /new/folder/renamed
COPY a.txt /tmp
COPY --link --exclude=skip src src
COPY ["a b/[id].js", "alias", "/app/"]
COPY logs logs
COPY root/ /
COPY --chown=$WHO:db --chmod=u+x,g-r b.txt /owned/b
COPY --chown=5 --chmod=0600 a.txt /numbers
COPY --from=first /link/made /testbed from/
COPY --from=../base /srv/db/d* from/
COPY --from=0 /out /out
COPY <<ONE <<'TWO' texts/
"$WHO"
ONE
$WHO
TWO
`)
	s.shows(`echo * src/* logs/* from/*; cat /new/folder/renamed /tmp/a.txt alias /bin/tool /testbed/through texts/*
		stat -c '%n %u:%g %a' b.txt /tmp /owned /owned/b /numbers from/made from/data /out; stat -c '%N %h' src/link src/twin /via`,
		"[id].js a.txt alias b.txt from logs src texts src/deep src/link src/twin logs/keep from/closed from/data from/made from/pkg\n"+
			"a\na\nd\ntool\nthrough\n\"app\"\n$WHO\n"+
			"b.txt 0:0 640\n/tmp 0:0 1777\n/owned 1000:70 755\n/owned/b 1000:70 700\n/numbers 5:5 600\nfrom/made 70:1000 644\nfrom/data 70:70 640\n/out 0:0 755\n"+
			"'src/link' -> '/etc/passwd' 1\n'src/twin' 2\n'/via' -> '/testbed' 1\n")
	s.build("FROM ../base AS one\nRUN echo one >/v\nFROM one\nRUN false", "--target", "one")
	s.shows("cat /v", "one\n")
}

func TestBuildUnpacksArchives(t *testing.T) {
	t.Parallel()
	s := newBuildScratch(t)
	for name, data := range map[string][]byte{
		"shell.tar": shellTar(t), "a.tar": tarOf(t, "./ 700", "d/ 750@70", "d/f 640@70 text\n", "/twin => d/f"),
		"up.tar": tarOf(t, "../up 644 "), "link.tar": tarOf(t, "l => ../x"), "far.tar": tarOf(t, "big 644@200000 "), "out.tar": tarOf(t, "out -> "+s.project, "out/escaped 644 x"),
	} {
		must(t, os.WriteFile(filepath.Join(s.project, name), data, 0o644))
	}
	s.shell(`gzip -k a.tar; for format in bz2 lzma; do python3 -c "import $format; f = $format.open('a.$format', 'wb'); f.write(open('a.tar', 'rb').read()); f.close()"; done
		echo plain | gzip >plain.gz; head -c 100000 shell.tar >cut.tar`)
	s.build("FROM scratch\nADD shell.tar /\nADD a.tar.gz plain.gz /gz/\nADD a.bz2 /bz\nADD --chown=9 a.lzma /xz\nADD --unpack=false a.tar /\nCOPY a.tar /copied")
	s.shows(`cat /gz/twin /bz/d/f /xz/d/f; stat -c '%u %a %F' /gz /gz/d /xz/d /gz/plain.gz /a.tar /copied`,
		"text\ntext\ntext\n0 755 directory\n70 750 directory\n9 750 directory\n0 644 regular file\n0 644 regular file\n0 644 regular file\n")
	for archive, message := range map[string]string{
		"up.tar": `"../up" leaves the folder`, "link.tar": `"../x" leaves the folder`, "cut.tar": "cut off", "out.tar": "leaves the image's root", "far.tar": "200000.* out of range",
	} {
		s.buildFails("FROM ../base\nADD "+archive+" /srv/", "^Dockerfile, line 2: ADD: .*"+message)
	}
	s.prints("^$", "find", ".", "-name", "escaped")
}

func TestBuildStaysInItsContext(t *testing.T) {
	t.Parallel()
	s := newBuildScratch(t)
	s.shell(`mkdir -p ../beside/lib d links sealed; echo secret | tee ../secret ../beside/lib/secret ignored hidden >/dev/null; : >secret
		ln -s ../secret up; ln -s /secret absolute; ln -s .. above; ln -s ../../secret d/deep; ln -s loop loop; ln -s ignored alias; ln -s ../up links/up
		echo ignored >.dockerignore; echo dummy-token-value >sealed/token
		printf '[filesystem]\nhide = ["hidden"]\n[network]\nallow = ["api.test"]\n[secrets.TOKEN]\nfrom_file = "project/sealed/token"\nhosts = ["api.test"]\n' >../policy.toml`)
	const leaves = "leads out of the context"
	for source, message := range map[string]string{
		"../secret": leaves, "d/../../secret": leaves, "up": leaves, "absolute": leaves, "above/secret": leaves, "d/deep": leaves, "../s*": leaves, "u*": leaves, "above/s*": leaves,
		"loop": "too many levels", "ignored": ".dockerignore leaves it out", "alias": ".dockerignore leaves it out", "hidden": "the policy hides it", "sealed/token": "hides it",
		filepath.Dir(s.project) + "/secret": "no such file", "--from=../beside lib": "outside the context",
	} {
		s.buildFails("FROM ../base\nCOPY "+source+" /out/", "^Dockerfile, line 2: .*"+message, "-p", "../policy.toml")
	}
	s.build("FROM ../base\nCOPY . /all\nARG KEY\nENV KEPT=$KEY", "-p", "../policy.toml", "--build-arg", "KEY=dummy-token-value")
	s.shows("cd /all; echo h* i* sealed/*; stat -c %F links/up; echo $KEPT", "h* i* sealed/*\nsymbolic link\nbox-sealed-TOKEN-placeholder\n")

	// Nor do box's own folders and home's dot-entries come along.
	s.shell(`cd; mkdir .ssh; : >.ssh/key; : >plain; printf 'FROM ../base\nCOPY . /all' >Dockerfile; XDG_STATE_HOME=~/state box build -t t`)
	s.shows("ls -A /all /all/state", "/all:\nDockerfile\nplain\nstate\n\n/all/state:\n")
	s.shell("rm Dockerfile; ln -s ../secret Dockerfile")
	s.prints("^box: cannot read Dockerfile: path escapes", "box", "build", "-t", "t")
}

func TestBuildRefusesBeforeAnyStep(t *testing.T) {
	t.Parallel()
	s := newBuildScratch(t)
	onbuild := writeLayout(t, imageOf(t, v1.Config{OnBuild: []string{"RUN true"}}, tarOf(t, "f 644 ")))
	for line, message := range map[string]string{
		"RUNN true":                              "unknown instruction: RUNN .*RUN",
		"ONBUILD RUN true":                       "ONBUILD is not supported",
		"RUN --mount=type=secret,id=a true":      "RUN --mount is not supported",
		"RUN --security=insecure true":           "RUN --security is not supported",
		"RUN --network=host true":                "RUN --network=host is not supported",
		"RUN":                                    "RUN has no command",
		"RUN <<END\nnever closed":                "unterminated heredoc",
		"ADD https://files.test/a.tgz /":         "a URL as a source is not supported",
		"ADD git@files.test:a.git /":             "a URL as a source is not supported",
		"COPY --parents a /":                     "COPY --parents is not supported",
		"COPY --chmod=rwx a /":                   "no mode",
		"COPY --owner=1 a /":                     "unknown flag",
		"COPY --from=7 a /":                      "no earlier stage",
		"COPY absent /":                          "absent: the context has no such file",
		"COPY a":                                 "at least two arguments",
		"COPY [a /":                              "no valid pattern",
		"ENV A":                                  "two arguments",
		"ENV A=\"b":                              "matching double-quote",
		"SHELL bash":                             "JSON",
		"FROM --platform=linux/s390x ../base":    "--platform=linux/s390x is not supported",
		"FROM $UNSET":                            "names no image",
		"FROM ./absent":                          "no such file",
		"FROM " + onbuild:                        "ONBUILD instructions",
		"FROM scratch AS First":                  "has the name first too",
		"RUN true\x00":                           "NUL",
		"RUN " + strings.Repeat("x", 70_000):     "longer than 64 KB",
		"ENV A=" + strings.Repeat("$LONG", 2000): "more than 1 MB",
	} {
		b := s.buildFails("FROM ../base AS first\nENV LONG="+strings.Repeat("x", 1000)+"\nRUN true \\\n  && true\n"+line+"\n", "^Dockerfile, line 5: .*"+message)
		if len(b.Steps) > 0 {
			t.Errorf("a step ran before %.50q was refused", line)
		}
	}
	for dockerfile, message := range map[string]string{
		"": "line 1: file with no instructions", "ARG A": "no FROM", "\nRUN true": "line 2: RUN comes before the first FROM", "# syntax=other/frontend\nFROM scratch": `line 1: the syntax "other/frontend"`,
		"FROM scratch": "no files", strings.Repeat("#\n", 600_000): "larger than 1 MB", "FROM ../base\nUSER ghost": `line 2: .*no user or group "ghost"`,
	} {
		s.buildFails(dockerfile, message)
	}
	s.buildFails("FROM ../base AS one", `no stage "two"; its stages are one`, "--target", "two")
	s.buildFails("FROM ../base", "no name such as", "-t", "Upper Case")
	s.buildFails("FROM ../base", "for a path", "-t", "app.tar")
	s.buildFails("FROM ../base", "neither empty nor an OCI layout", "--layout", ".")
	s.buildFails("FROM ../base", "context Dockerfile is no folder", "Dockerfile")
	s.prints(`stdin, line 1: unknown instruction: \\x1b`, "sh", "-c", `printf '\033[2J' | box build -t t -f -`)
	s.prints("^no built images", "box", "images")
}

func TestBuildRefusesWhatAnImageCannotHold(t *testing.T) {
	t.Parallel()
	s := newBuildScratch(t)
	s.shell("mkdir -p marks folder/far; : >marks/.wh.etc; : >srv; : >other; truncate -s 21G huge")
	for line, message := range map[string]string{
		"COPY marks /": `cannot hold "/.wh.etc"`, "RUN : >/.wh.etc": `cannot hold "/.wh.etc"`, "COPY srv /": `cannot replace the image's folder "/srv"`,
		"COPY folder /": `cannot replace the image's "/far"`, "COPY srv other /one": "end it with /", "WORKDIR /far/below": `"/far" is no folder`,
		"COPY --chown=ghost srv /x": `no user or group "ghost"`, "COPY --chown=70000 srv /x": "out of range", "COPY huge absent /": "one step may",
	} {
		s.buildFails("FROM ../base\n"+line, "^Dockerfile, line 2: .*"+message)
	}
}

func TestBuildStopsAtTheMostLayers(t *testing.T) {
	if !isFull() {
		return
	}
	t.Parallel()
	tars := [][]byte{shellTar(t)}
	for len(tars) < 128 {
		tars = append(tars, tarOf(t, fmt.Sprint(len(tars), " 644 ")))
	}
	newScratch(t).buildFails("FROM "+writeLayout(t, imageOf(t, v1.Config{}, tars...))+"\nRUN true\nRUN : >/more", "line 3: .*128 layers already")
}

func TestBuildReadsFilesAsEditorsSaveThem(t *testing.T) {
	t.Parallel()
	s := newBuildScratch(t)
	const text = "# escape=`\nfrom ../base\nrun echo one `\n  two >/v\nRUN <<END\necho three >>/v\nEND\nCOPY . /all/"
	s.shell(`: >a; : >b; printf 'Dockerfile*\n*.dockerignore\na' >.dockerignore`)
	first := s.build("\uFEFF" + strings.ReplaceAll(text, "\n", "\r\n"))
	s.shows("cat /v; ls /all", "one two\nthree\nb\n")
	if again := s.build("\xff\xfe" + strings.Join(strings.Split(text, ""), "\x00") + "\x00"); again.Digest != first.Digest {
		t.Errorf("UTF-16 gave another image: %s", again.said)
	}
	s.shell(`printf 'Dockerfile*\nb' >Dockerfile.other.dockerignore; mv Dockerfile Dockerfile.other; cd ..; box build -t t -f project/Dockerfile.other project`)
	s.shows("ls /all", "a\n")
}

func TestBuildCachesByContent(t *testing.T) {
	t.Parallel()
	s := newBuildScratch(t)
	const dockerfile = "FROM ../base AS tool\nARG V=1\nRUN echo $V >/scratch; echo same >/tool\n" +
		"FROM ../base\nCOPY --from=tool /tool /\nCOPY src /src\nRUN cat /src/a /proc/sys/kernel/random/uuid >/out\n"
	// Files that are two seconds old are known by their times, and not read.
	s.shell("mkdir src; echo one >src/a; echo '**/*.log' >.dockerignore; sleep 2.1")
	first := s.build(dockerfile)
	expect := func(hits string, same bool, dockerfile string, flags ...string) {
		t.Helper()
		if b := s.build(dockerfile, flags...); b.hits() != hits || (b.Digest == first.Digest) != same {
			t.Errorf("the hits are %s, want %s; the digest is %s, and was %s", b.hits(), hits, b.Digest, first.Digest)
		}
	}
	expect("++++", true, dockerfile)
	s.shell("touch -r src/a ../times; echo two >src/a; touch -r ../times src/a; sleep 2.1")
	expect("++--", false, dockerfile)
	s.shows("grep -c two /out", "1\n")
	s.shell("echo one >src/a; : >src/new.log")
	expect("++++", true, dockerfile)
	expect("-+++", true, dockerfile, "--build-arg", "V=2")
	expect("++++", false, "# a comment\n"+dockerfile+"LABEL a=b")
	expect("+++-", false, strings.Replace(dockerfile, "RUN cat", "ENV A=b\nRUN cat", 1))
	s.shell("chmod +x src/a")
	expect("++--", false, dockerfile)
	s.shell("chmod -x src/a")
	expect("----", false, dockerfile, "--no-cache")
}

func TestBuildsRunIsAJail(t *testing.T) {
	t.Parallel()
	s := newBuildScratch(t)
	s.shell(`mkdir ../granted; printf '[user]\nname = Caller\n' >~/.gitconfig
		printf '[filesystem]\nread = ["granted"]\n[env]\nset = { FROM_POLICY = "1" }\n' >../policy.toml`)
	s.build("FROM ../base\nRUN ! ls "+s.project+" && ! ls "+filepath.Dir(s.project)+"/granted && ! ls /workspace && test -z \"$FROM_POLICY\"\nRUN ! grep -r Caller /dev/box", "-p", "../policy.toml")
	for _, failing := range []struct {
		line, flag, message string
		code                int
	}{
		{"exit 7", "-q", "exited with code 7", 7}, {"sleep 60", "--timeout=200ms", "time", 124}, {`["absent"]`, "-q", "not found", 127}, {"cat /dev/zero >/big", "--disk=5MB", "disk", 137},
	} {
		if b := s.buildFails("FROM ../base\nRUN "+failing.line+"\nRUN true", "^Dockerfile, line 2: RUN: .*"+failing.message, failing.flag); b.ExitCode != failing.code || len(b.Steps) != 1 {
			t.Errorf("%s: exit code %d after %d steps", failing.line, b.ExitCode, len(b.Steps))
		}
	}
}

func TestImagesOwnUserVariablesReachTheCommand(t *testing.T) {
	if !inSceneWithUsers(t) {
		return
	}
	s := newBuildScratch(t)
	s.build("FROM ../base\nENV USER=named")
	line := []string{"--", "sh", "-c", "echo $USER $LOGNAME"}
	s.prints("^named root\n$", append([]string{"box", "run", "-q", "--image", "t"}, line...)...)
	s.prints("^given root\n$", append([]string{"box", "run", "-q", "--image", "t", "-e", "USER=given"}, line...)...)
}

func TestBuildHasOnlyTheAllowedNetwork(t *testing.T) {
	if !inSceneWithUsers(t) {
		return
	}
	s, server := newScratch(t), serveFolder(t, t.TempDir())
	from := "FROM " + writeLayout(t, imageOf(t, v1.Config{}, tarOfHost(t, withLibraries(t, "sh", "bash")))) + "\nRUN "
	line := "bash -c ': </dev/tcp/" + strings.Replace(server, ":", "/", 1) + "'"
	s.buildFails(from+line, "line 2: RUN: exited with code 1; denied .*--allow-net")
	s.build(from+line, "--allow-net", server)
	s.buildFails(from+"--network=none "+line, "exited with code 1", "--allow-net", server)
}

func TestFailedOrKilledBuildLeavesTheCacheSound(t *testing.T) {
	t.Parallel()
	s := newBuildScratch(t)
	const start = "FROM ../base\nRUN echo first >/v\nARG PAUSE=0 CODE=0\nRUN echo half >>/v; mkdir -m 700 /d; : >/d/f; chown -R db /d; echo ready; sleep $PAUSE; echo whole >>/v; exit $CODE\n"
	s.build("FROM ../base\nRUN echo old >/v")
	s.buildFails(start, "line 4: RUN: exited with code 3", "--build-arg", "CODE=3")
	for signal, code := range map[syscall.Signal]int{syscall.SIGKILL: -1, syscall.SIGINT: 130} {
		box := s.command("box", "build", "-t", "t", "--build-arg", "PAUSE=60")
		said, _ := box.StderrPipe()
		must(t, box.Start())
		for lines := bufio.NewScanner(said); lines.Scan() && lines.Text() != "ready"; {
			continue
		}
		must(t, box.Process.Signal(signal))
		if _ = box.Wait(); box.ProcessState.ExitCode() != code {
			t.Errorf("after %v, box ended with %v", signal, box.ProcessState)
		}
	}
	s.shows("cat /v", "old\n")

	var together sync.WaitGroup
	for i := range 3 {
		together.Go(func() {
			if said, err := s.command("box", "build", "-t", fmt.Sprint("t:", i)).CombinedOutput(); err != nil {
				t.Errorf("%v: %s", err, said)
			}
		})
	}
	if together.Wait(); s.build(start).hits() != "++" {
		t.Error("the steps were not kept")
	}
	s.shows("cat /v", "first\nhalf\nwhole\n")
	s.shell("box rmi t t:0 t:1 t:2; box gc --older-than 0")
	s.prints("^$", "sh", "-c", "find ~/.local/state/box/active ~/.cache/box/layers ~/.cache/box/steps -mindepth 1")
}

func TestBuiltImageStaysUntilRemoved(t *testing.T) {
	if !inSceneWithUsers(t) {
		return
	}
	// The name is that of a registry, which has another image for it.
	s, host := newBuildScratch(t), startRegistry(t, new(atomic.Int64), new(atomic.Int64), new(atomic.Bool)).Listener.Addr().String()
	name := host + "/app:1"
	push(t, name, imageOf(t, v1.Config{}, shellTar(t), tarOf(t, "v 644 fetched\n")))
	s.logIn(host)
	b := s.build("FROM ../base\nRUN echo built >/v; chown db /v", "-t", name)
	s.shell("box gc --older-than 0")
	s.expect(name, "cat /v; stat -c %U /v", "output.stdout.text=built\ndb\n")
	s.prints(`^\{"reference":"`+name+`","digest":"`+b.Digest+`","layers":3,`, "box", "images", "--json")
	s.prints("built here.*box rmi", "box", "pull", name)

	defer s.shell("box rm work || true")
	s.shell("box create work --no-workspace --image " + name + "; box snapshot work first; box rmi " + name + "; box rollback work first")
	s.expectOf("--in work", "cat /v", "output.stdout.text=built\n")
	s.prints("no image was built as", "box", "rmi", name)
	s.build("FROM ../base\nRUN echo again >/v", "-t", name)
	s.shell("box rollback work first; mv ~/.cache/box/layers ~/lost")
	s.expectOf("--in work", "cat /v", "exit_code=125", "message~build it again")
	s.expect(name, "cat /v", "exit_code=125", "message~build it again")
	s.shell("box rmi " + name)
	s.expect(name, "cat /v", "output.stdout.text=fetched\n")
}

const describedImage = `FROM ../base
RUN rm /testbed/main.py; rm -r /srv/db; mkdir /srv/db; echo new >/srv/db/new; chown db:app /srv/db/new; chmod 4750 /srv/db/new
LABEL a="b c"
MAINTAINER someone
EXPOSE 80 53/UDP
VOLUME /data
STOPSIGNAL SIGQUIT
HEALTHCHECK --retries=2 CMD true
USER db
WORKDIR /srv
CMD cat db/new
`

func TestBuildWritesALayout(t *testing.T) {
	t.Parallel()
	s := newBuildScratch(t)
	s.build("FROM ../base", "--layout", "../out", "-t", "t:1")
	s.build("FROM ../base", "--layout", "../out")
	b := s.build(describedImage, "--layout", "../out")
	s.prints("^1\nlatest\n$", "jq", "-r", `.manifests[].annotations[]`, "../out/index.json")
	other := newScratch(t)
	other.expectOf("--multi-user --no-workspace --image "+s.project+"/../out:latest", `id -un; echo $PWD db/* /testbed/*; stat -c '%U:%G %a' db/new`,
		"output.stdout.text=db\n/srv db/new /testbed/closed /testbed/pkg\ndb:app 4750\n", "sandbox.image.digest="+b.LayoutDigest)
	s.prints(`^\{"Cmd":\["/bin/sh","-c","cat db/new"\],"Healthcheck":\{"Test":\["CMD-SHELL","true"\],"Retries":2\},.*"Labels":\{"a":"b c","maintainer":"someone"\},"User":"db","Volumes":\{"/data":\{\}\},`+
		`"WorkingDir":"/srv","ExposedPorts":\{"53/udp":\{\},"80/tcp":\{\}\},"StopSignal":"SIGQUIT"\}`,
		"sh", "-c", `cd ../out/blobs; jq -c .config $(jq -r .config.digest $(echo $0 | tr : /) | tr : /)`, b.LayoutDigest)
	if !isFull() {
		return
	}
	s.shell("skopeo --insecure-policy --tmpdir . copy oci:../out:latest docker-archive:saved.tar:t:1; umoci unpack --rootless --image ../out:latest bundle")
	s.prints("^new\nclosed\npkg\n$", "sh", "-c", "cd bundle/rootfs; cat srv/db/*; ls testbed")
	other.prints("^new\n$", "box", "run", "-q", "--multi-user", "--no-workspace", "--image", s.project+"/saved.tar")
}

package cmd_test

import (
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// look prints all that can be asked of the snapshot "ready" of the box "task", through a new fork of it.
const look = `box diff task --since ready --stat >/dev/null 2>&1
box fork task@ready try --memory 1GB >/dev/null
box run -q --in try -- sh -c 'pwd; id; echo $HOME $KEPT; cat $0/main.py $0/made /tmp/note; ls -A $0 $HOME; stat -c "%n %a %u %Y" $0/*; umask; cat $GIT_CONFIG_SYSTEM /dev/null' "$0"
box run -q --in try -- sh -c 'cd $0; echo fixed >>main.py; rm made; mkdir -p pkg; mv pkg lib' "$0"
box diff try --since ready; box diff try; box diff try --since ready --stat main.py
out=$(mktemp -d); box export try $out >/dev/null; (cd $out; grep -r . | sort); rm -r $out
box rollback try ready; box update try --timeout 9s; box diff try --since ready
box cp try:main.py - | tar xO
echo '{"command": ["sh", "-c", "cat $0/made /tmp/note", "'"$0"'"]}' | box batch - --from try | jq .output.stdout.text
box rm try`

func TestSnapshotOfAnOwnWorkspaceOutlastsTheHost(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ flags, workspace string }{
		"image": {"--image-workspace /testbed", "/testbed"}, "users": {"--image-workspace /testbed --user app", "/testbed"}, "none": {"--no-workspace", "/workspace"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newScratch(t)
			state := "export XDG_STATE_HOME=" + s.home + "/.local/state XDG_CACHE_HOME=" + s.home + "/.cache; "
			defer s.shell(state + "box rm task")
			s.shell("cp -r " + taskImage(t, v1.Config{}) + ` ~/image; git init -q; echo host >main.py; git config --global user.name Before
				box create task --image ~/image -e KEPT=yes ` + c.flags + `
				box run -q --in task -- sh -c 'echo prepared | cat >>main.py; echo made >made; echo note >/tmp/note'; box snapshot task ready`)
			first, err := s.command("sh", "-ec", state+look, c.workspace).CombinedOutput()
			if err != nil {
				t.Fatalf("%v: %s", err, first)
			}
			for _, change := range []struct{ what, before, during string }{
				{"the parent goes on", "box run -q --in task -- rm main.py made; box snapshot task later", ""},
				{"the cache is lost", "box gc --older-than 0; mv ~/.cache/box/layers ~/.cache/box/lost; sleep 0.1", ""},
				{"the tag moves", "cp -r " + writeLayout(t, imageOf(t, v1.Config{}, shellTar(t))) + "/* ~/image; box run -q --image ~/image true; box gc; box gc --older-than 0", ""},
				{"the image's source is gone", "rm -r ~/image; box gc --older-than 1h; box gc --older-than 0", ""},
				{"the folder has a broken policy", "rm -rf .git main.py; echo broken >sandbox.toml", ""},
				{"the folder is gone", "mkdir ~/gone", "cd ~/gone; rmdir ~/gone; "},
				{"the settings are others", "git config --global user.name After; mkdir -p ~/.config/git; echo '*.py' >~/.config/git/ignore", "cd /; umask 077; export TZ=Asia/Tokyo; "},
				{"home is another", "mkdir ~/other", "export HOME=~/other; cd; "},
			} {
				s.shell(state + change.before)
				if now, _ := s.command("sh", "-ec", state+change.during+look, c.workspace).CombinedOutput(); string(now) != string(first) {
					t.Errorf("once %s, the snapshot gives\n%s\nin place of\n%s", change.what, now, first)
					s.shell(state + "box rm try || true")
				}
			}
		})
	}
}

func TestOwnWorkspaceInListsAndOverMCP(t *testing.T) {
	t.Parallel()
	s := newScratch(t)
	image := writeLayout(t, imageOf(t, v1.Config{WorkingDir: "/"}, tarOfHost(t, withLibraries(t, "bash")), tarOf(t, "testbed/pkg/a 644 old\n")))
	defer s.shell("box ls --json | jq -r .name | xargs box rm")
	s.shell("box create work --image-workspace /testbed --image " + image + "; box run -q --in work -- bash -c '! : >/dev/tcp/203.0.113.7/80'")
	s.prints(`(?m)^work .* /testbed \(image\)$`, "box", "ls")
	s.prints(`box update work --allow-net 203.0.113.7`, "box", "log")

	const client = `import json, subprocess, sys
server = subprocess.Popen(["box", "mcp", "--image", sys.argv[1], "--image-workspace", "/testbed"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1)
def ask(method, **params):
    print(json.dumps(dict(jsonrpc="2.0", id=1, method=method, params=params)), file=server.stdin)
    return json.loads(server.stdout.readline())["result"]
def call(tool, **arguments):
    return ask("tools/call", name=tool, arguments=arguments)
print(ask("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=dict(name="t", version="1"))["instructions"])
call("snapshot", tag="clean")
call("write_file", path="pkg/a", content="new\n")
call("fork", name="other")
for where in [{}, {"cwd": "pkg"}]:
    print(call("run", box="other", command="pwd", **where)["structuredContent"]["output"]["stdout"]["text"], end="")
print(call("diff", box="other")["content"][0]["text"])
server.stdin.close()
server.wait()`
	s.prints(`(?s)These tools work in a sandbox over /testbed\..*box export.*\n/testbed\n/testbed/pkg\n.*-old\n\+new\n`, "python3", "-c", client, image)
}

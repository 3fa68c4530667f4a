package cmd_test

import (
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

func withOneUserAndMany(t *testing.T, config v1.Config, test func(s *scratch, image string)) {
	image := "--image " + taskImage(t, config)
	for name, flags := range map[string]string{"single": image, "many": image + " --multi-user"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(newScratch(t), flags)
		})
	}
}

func TestImagesFolderIsTheWorkspace(t *testing.T) {
	t.Parallel()
	config := v1.Config{WorkingDir: "/testbed/pkg", Entrypoint: []string{"sh", "-c"}, Cmd: []string{"cat a"}}
	withOneUserAndMany(t, config, func(s *scratch, image string) {
		own := image + " --image-workspace /testbed"
		s.shell("echo dummy-secret >host")
		s.expectOf(own, `pwd; test ! -e `+s.project+`; cd ..; echo new >main.py; echo more >>closed; mv pkg lib; : >/outside`,
			"exit_code=0", "output.stdout.text=/testbed/pkg\n", "workspace=/testbed", "workspace_source=image", "workdir=/testbed/pkg", "warnings=[]",
			"changes.files.*.path=closed,lib/a,main.py,pkg/a")
		s.prints(`(?s)^diff --git a/closed b/closed\n.* kept\n\+more\n.*-old\n\+new\n`, "box", "diff")
		s.prints(`^modified .* main.py\n1 `, "box", "diff", "--stat", "/testbed/main.py")
		s.prints("nothing to apply it to", "box", "apply")
		s.prints("^new\na\n$", "sh", "-c", "box export $(box show | jq -r .id) out >/dev/null; cat out/main.py out/lib/a")
		s.allMine("out")
		s.prints(`^match`, "sh", "-c", "box replay --json </dev/null | jq -r 'if .match then \"match\" else . end'")
		s.prints(`^a\n\{.*"command":\["sh","-c","cat a"\]`, "sh", "-c", "box run "+own)
		s.prints("no command to run", "sh", "-c", "box run "+image)
		s.expectOf(own, "cat ../main.py", "output.stdout.text=old\n", "changes.total=0")
		s.expectOf(own+" --cwd ..", "pwd", "output.stdout.text=/testbed\n", "workdir=/testbed")
		s.expectOf(own+" --hide main.py --cwd /testbed", "ls", "output.stdout.text=closed\npkg\n")
		for flags, message := range map[string]string{
			own + " --changes direct": "cannot be .direct.", own + " --no-workspace": "leave one out", own + " --workspace .": "leave --workspace out",
			image + " --image-workspace /absent": "no folder /absent",
			image + " --image-workspace /via":    "through a link", image + " --image-workspace /": "cannot be the workspace", own + " --cwd /absent": `"/absent": no such file`,
		} {
			s.expectOf(flags, "true", "exit_code=125", "message~"+message)
		}
	})
}

func TestBoxWithTheImagesWorkspace(t *testing.T) {
	t.Parallel()
	withOneUserAndMany(t, v1.Config{Cmd: []string{"cat", "main.py"}}, func(s *scratch, image string) {
		defer s.shell("box rm work")
		s.shell("box create work --image-workspace /testbed " + image)
		s.expectOf("--in work", "echo new >main.py; echo x >>closed", "workdir=/testbed", "workspace_source=image", "changes.files.*.path=closed,main.py")
		s.shell("box snapshot work first; box run --in work -- rm pkg/a; box gc --older-than 0")
		s.prints("^new\n$", "box", "run", "-q", "--in", "work")
		s.prints(`^deleted .* pkg/a\n1 `, "box", "diff", "work", "--since", "first", "--stat")
		s.prints(`(?s) kept\n\+x\n.*-old\n\+new\n.*-a\n$`, "box", "diff", "work")
		s.prints("nothing to apply it to", "box", "apply", "work")
		s.shell("box export work out")
		s.allMine("out")
	})
}

func TestHeldChangesKeepTheirImage(t *testing.T) {
	t.Parallel()
	s, image := newScratch(t), taskImage(t, v1.Config{})
	s.expectOf("--image-workspace /testbed --image "+image, "rm closed", "exit_code=0")
	s.shell("rm ~/.cache/box/images/*; box gc")
	if len(s.cachedLayers()) != 3 {
		t.Errorf("the cache has %v, want the image's two layers and its workspace", s.cachedLayers())
	}
	s.prints("\n-kept\n", "box", "diff")
	if s.shell("box discard; box gc"); len(s.cachedLayers()) > 0 {
		t.Errorf("layers are left: %v", s.cachedLayers())
	}
}

func TestImagesGitFileLeadsNowhere(t *testing.T) {
	t.Parallel()
	s := newScratch(t)
	s.shell("git init -q; echo dummy-secret >.git/secret; git init -q ~/.cache")
	image := writeLayout(t, imageOf(t, v1.Config{}, shellTar(t), tarOf(t, "app/.git 644 gitdir: "+s.project+"/.git\n", "src/file 644 ")))
	for _, folder := range []string{"/app", "/src"} {
		s.expectOf("--image "+image+" --image-workspace "+folder, "test ! -e "+s.project+"/.git; test ! -e "+s.home+"/.cache/.git", "exit_code=0")
	}
}

func TestNoWorkspace(t *testing.T) {
	t.Parallel()
	s := newScratch(t)
	s.shell("echo dummy-secret >host")
	s.expectOf("--no-workspace", "pwd; ls -A; test ! -e "+s.project+"; echo x >made", "exit_code=0", "output.stdout.text=/workspace\n",
		"workspace=/workspace", "workspace_source=empty", "changes.files.*.path=made", "warnings=[]")
	s.prints(`\+x\n`, "box", "diff")
	s.prints(`"text":"/workspace\\n"`, "sh", "-c", `echo '{"command": ["sh", "-c", "pwd; ls -A"]}' | box batch - --no-workspace`)
	s.expectOf("--no-workspace --user db --image "+taskImage(t, v1.Config{WorkingDir: "/not/yet"}), "pwd; : >/workspace/made", "output.stdout.text=/not/yet\n", "changes.total=1")
	taken := writeLayout(t, imageOf(t, v1.Config{}, shellTar(t), tarOf(t, "workspace/own 644 ")))
	s.expectOf("--no-workspace --image "+taken, "ls /workspace", "output.stdout.text=own\n", "workspace=/box-workspace")
}

func TestCwdWorksEverywhere(t *testing.T) {
	t.Parallel()
	s := newScratch(t)
	defer s.shell("box rm work")
	s.shell("mkdir sub; box create work")
	for _, flags := range []string{"--in work", ""} {
		s.expectOf(flags+" --cwd /usr/bin", "pwd; echo $PWD", "output.stdout.text=/usr/bin\n/usr/bin\n", "workdir=/usr/bin", "workspace="+s.project)
		s.expectOf(flags+" --cwd sub", "pwd", "output.stdout.text="+s.project+"/sub\n")
		s.expectOf(flags+" --cwd absent", "true", "exit_code=125", "message~project/absent.: no such file")
	}
	s.expectOf("--cwd /tmp", "pwd", "exit_code=0")
	s.prints("^true\n$", "sh", "-c", "box replay --json </dev/null | jq .match")
}

func TestUsersPolicyIsProtectedFromAnImage(t *testing.T) {
	t.Parallel()
	s, image := newScratch(t), "--image "+taskImage(t, v1.Config{})
	s.shell("mkdir -p ~/.config/box; touch ~/.config/box/sandbox.toml")
	s.expectOf(image+" --write ~/.config", "echo 'audit = true' >"+s.home+"/.config/box/sandbox.toml", "exit_code=2")

	// A workspace that only has the path of the caller's home is no way to it, and makes nothing there.
	s.shell("rm -r ~/.config")
	own := writeLayout(t, imageOf(t, v1.Config{}, shellTar(t), tarOf(t, s.home[1:]+"/file 644 ")))
	s.expectOf("--image "+own+" --image-workspace ~", "ls -A", "output.stdout.text=file\n")
	s.prints("No such file", "ls", s.home+"/.config")
}

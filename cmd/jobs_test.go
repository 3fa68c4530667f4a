package cmd_test

import (
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// expectOfJob runs one job under some flags of `box batch`, and checks its receipt.
func (s *scratch) expectOfJob(flags, keys, line string, claims ...string) {
	s.t.Helper()
	batch := s.command("sh", "-c", "box batch "+flags)
	batch.Stdin = strings.NewReader(`{"command": ["sh", "-ec", "` + line + `"], ` + keys + `}`)
	o := s.outcomeOf(batch)
	if err := o.receipt.check(claims...); err != nil {
		s.t.Fatalf("%v\n%s", err, o.said)
	}
}

func TestJobInTheImagesWorkspace(t *testing.T) {
	t.Parallel()
	withOneUserAndMany(t, v1.Config{WorkingDir: "/testbed/pkg"}, func(s *scratch, image string) {
		own := image + " --image-workspace /testbed"
		s.expectOfJob(own, `"files": {"t": "t", "../main.py": "m"}, "fetch": ["out", "a", "../closed", "/tmp/log"]`, "cat t ../main.py >out; : >/tmp/log",
			`files={"../closed":"a2VwdAo=","/tmp/log":"","a":"YQo=","out":"dG0="}`, "changes.files.*.path=pkg/out", "workdir=/testbed/pkg", "warnings=[]")
		// Outside the workspace, the image's own folders take files and return them.
		s.expectOfJob(own, `"cwd": "/srv", "files": {"new/t": "t"}, "fetch": ["**/t", "db/*", "/via/main.py", "/testbed/*.py"]`, "pwd; ls",
			"output.stdout.text=/srv\ndb\nnew\n", `files={"/testbed/main.py":"b2xkCg==","db/data":"cm93cw==","new/t":"dA=="}`, "files_skipped.*.path=/via", "changes.total=0")
		s.expectOfJob(own, `"cwd": "/", "files": {"via/t": ""}`, "true", "warnings.*~in place of the link via")
		s.expectOfJob(own, `"files": {"../../etc/passwd": ""}`, "true", "message~leaves the workspace")
		s.expectOfJob(image, `"files": {"t": "t"}, "fetch": ["out"]`, "cat t >out", `files={"out":"dA=="}`, "workdir="+s.project)
		defer s.shell("box rm work")
		s.shell("box create work " + own + "; box run --in work -- sh -c 'echo b >b; rm a; echo c >/c'")
		s.expectOfJob("--from work", `"files": {"t": "t"}, "fetch": ["*", "/c"]`, "true", `files={"/c":"Ywo=","b":"Ygo=","t":"dA=="}`)
	})
}

func TestJobHasItsUser(t *testing.T) {
	t.Parallel()
	s, image := newScratch(t), "--image "+taskImage(t, v1.Config{})
	many := image + " --multi-user --no-workspace"
	s.expectOfJob(many, `"user": "db", "stdin": "in", "files": {"d/t": ""}, "fetch": ["d/*"]`, "id -u; echo $HOME; stat -c %U d d/t; cat /dev/stdin >d/t; chmod 600 d/t; ! cat /etc/private",
		"exit_code=0", "output.stdout.text=70\n/srv/db\ndb\ndb\n", "sandbox.image.user=70:70", `files={"d/t":"aW4="}`)
	s.expectOfJob(many+" --user db", `"user": 1000, "cwd": "/home/app", "files": {"t": ""}`, "stat -c %U . .. t", "output.stdout.text=app\nroot\napp\n")
	s.expectOfJob(many, `"user": "absent"`, "true", "exit_code=125", "message~unable to find user absent")
	s.expectOfJob(image, `"user": "db"`, "true", "exit_code=125", "message~make it with --multi-user")
	defer s.shell("box rm work")
	s.shell("box create work " + many + "; box run --in work -- sh -c 'echo added:x:5:5::/:/bin/sh >>/etc/passwd'")
	s.expectOfJob("--from work", `"user": "added"`, "id -u", "output.stdout.text=5\n")
	s.expectOfJob("--from work --user db", `"id": 1`, "id -u", "output.stdout.text=70\n", "sandbox.image.user=70:70")
	s.prints("^box: .*unable to find user absent", "sh", "-c", "box batch --from work --user absent </dev/null")
}

func TestJobWithNoWorkspace(t *testing.T) {
	t.Parallel()
	newScratch(t).expectOfJob("--no-workspace", `"files": {"t": "t"}, "fetch": ["*"]`, "cat t >out", `files={"out":"dA==","t":"dA=="}`, "changes.files.*.path=out")
}

package cmd_test

import (
	"fmt"
	"os"
	"runtime"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// taskImage has the users root, db and app, and a project in /testbed.
func taskImage(t testing.TB, config v1.Config) string {
	programs := withLibraries(t, "sh", "cat", "ls", "stat", "chmod", "id", "chown", "rm", "mv", "mkdir", "sleep", "true", "setpriv", "grep", "kill", "ln")
	return writeLayout(t, imageOf(t, config, tarOfHost(t, append(programs, "/usr/sbin/chroot")), tarOf(t,
		"etc/ 755@0", "etc/passwd 644@0 root:x:0:0::/root:/bin/sh\ndb:x:70:70::/srv/db:/bin/sh\napp:x:1000:1000::/home/app:/bin/sh\n",
		"etc/group 644@0 root:x:0:\ndb:x:70:app\napp:x:1000:\n", "etc/private 600@0 root's", "tmp/ 1777@0", "home/ 755@0", "home/app/ 700@1000",
		"srv/ 755@0", "srv/db/ 750@70", "srv/db/data 640@70 rows", "far 644@200000 ", "via -> /testbed",
		"testbed/ 755@1000", "testbed/main.py 644@1000 old\n", "testbed/closed 600@70 kept\n", "testbed/pkg/ 755@1000", "testbed/pkg/a 644@1000 a\n")))
}

// expectOf runs a line of shell under some flags of `box run`, and checks its receipt.
func (s *scratch) expectOf(flags, line string, claims ...string) {
	s.t.Helper()
	o := s.outcomeOf(s.command("sh", "-c", `box run --json `+flags+` -- sh -ec "$0"`, line))
	if o.receipt == nil {
		s.t.Fatalf("no receipt: %s", o.said)
	}
	if err := o.receipt.check(claims...); err != nil {
		s.t.Fatalf("%v\n%s", err, o.said)
	}
}

// allMine fails if the caller lacks any file below some folders.
func (s *scratch) allMine(folders string) {
	s.t.Helper()
	s.prints("^$", "sh", "-c", fmt.Sprintf("find %s ! -uid %d -o ! -gid %d", folders, os.Geteuid(), os.Getegid()))
}

const asDB = "setpriv --reuid 70 --regid 70 --clear-groups "

func TestImageKeepsItsUsers(t *testing.T) {
	t.Parallel()
	s, image := newScratch(t), "--image "+taskImage(t, v1.Config{})
	s.expectOf(image+" --multi-user", `stat -c '%u:%g %a' / /etc /srv/db /srv/db/data /far; cat /srv/db/data; echo; : >/made; chown app:db /made; stat -c %U:%G /made
		`+asDB+`sh -ec 'id -u; : >/srv/db/new; ! cat /etc/private; ! ls /home/app; ! chown 0 /srv/db/new; echo log >/dev/stdout' 2>/dev/null
		`+asDB+`sleep 60 & sleep 0.1; kill $!; /usr/sbin/chroot / true; mv /srv /moved; stat -c %u /moved/db; grep -E '^Cap(Eff|Bnd)' /proc/self/status`,
		"exit_code=0", "sandbox.image.user=0:0", "denied_total=0", "warnings=[]", "output.stdout.text=0:0 755\n0:0 755\n70:70 750\n70:70 640\n0:0 644\nrows\napp:db\n70\nlog\n70\n"+
			"CapEff:\t00000000800401fb\nCapBnd:\t00000000800401fb\n")
	s.expectOf(image, "stat -c %u /srv/db; "+asDB+"true", "output.stdout.text=0\n", "exit_code=127")
	s.expectOf(image+" --no-workspace --user 4711", "id -u; echo $HOME", "output.stdout.text=4711\n/\n")
	s.expectOf(image+" --user nobody", "true", "exit_code=125", "message~unable to find user nobody")
	s.expectOf(image+" --user 70000", "true", "exit_code=125", "message~above 65535")
	s.expectOf("--user app", "true", "exit_code=125", "message~need an image")
}

func TestImagesUserSharesTheWorkspace(t *testing.T) {
	t.Parallel()
	s, image := newScratch(t), "--image "+taskImage(t, v1.Config{User: "app"})
	s.shell("echo mine >file; chmod 600 file")
	const line = `id; echo $HOME $USER; stat -c %U . file / /etc/private /home /home/app /srv/db; echo more >>file; : >~/own; ! cat /etc/private 2>&-; grep CapEff /proc/self/status`
	s.expectOf(image+" --multi-user", line, "exit_code=0", "sandbox.image.user=1000:1000", "changes.files.*.path=file",
		"output.stdout.text=uid=1000(app) gid=1000(app) groups=1000(app),70(db)\n/home/app app\napp\napp\nroot\nroot\nroot\napp\ndb\nCapEff:\t0000000000000000\n")
	s.expectOf(image+" --user 70:1000", `id -u; id -g; cat file /srv/db/data`, "output.stdout.text=70\n1000\nmine\nrows")
}

const writeAsOthers = `mkdir -m 777 d; ` + asDB + `sh -ec 'mkdir -m 700 d/closed; echo x >d/closed/f'; echo more >>file; chown 1000:70 file; : >group; chown :70 group`

func TestWhatLandsIsTheCallers(t *testing.T) {
	t.Parallel()
	image := "--multi-user --image " + taskImage(t, v1.Config{})
	for name, line := range map[string]string{
		"held":   `box run IMAGE -- sh -ec "$0"; box export $(box show | jq -r .id) out; box apply`,
		"direct": `box run IMAGE --changes direct -- sh -ec "$0"`,
		"grant":  `mkdir ../empty; box run IMAGE --workspace ../empty --write . --cwd "$PWD" -- sh -ec "$0"`,
		"named":  `box create b IMAGE; trap 'box rm b' EXIT; box run --in b -- sh -ec "$0"; box export b out; box apply b`,
		"job":    `jq -nc --arg l "$0" '{command: ["sh", "-ec", $l]}' | box batch - IMAGE --changes hold; box apply`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newScratch(t)
			s.prints("\ndone\n", "sh", "-ec", "echo mine >file; "+strings.Replace(line, "IMAGE", image, 1)+"; echo done", writeAsOthers)
			s.allMine(".")
			s.prints("^x\nmine\nmore\n$", "cat", "d/closed/f", "file")
		})
	}
}

func TestJobsEndLeavesAnothersFilesAlone(t *testing.T) {
	t.Parallel()
	s := newScratch(t)
	s.prints(`^0\n0\n$`, "sh", "-ec", `mkdir -m 777 ../grant; touch ../results; job() { jq -nc --arg l "$1" '{user: "app", command: ["sh", "-ec", $l]}'; }
		{ job 'umask 077; echo >file; until [ -e go ]; do sleep 0.1; done; echo >>file'; job 'until [ -e file ]; do sleep 0.1; done'
			until [ -s ../results ]; do sleep 0.1; done; sleep 0.5; touch ../grant/go; } | jq -c --unbuffered --arg g "${PWD%/*}/grant" '.cwd = $g' |
			box batch -j 2 --timeout 60s --write ../grant --multi-user --image "$0" >../results
		jq .exit_code ../results`, taskImage(t, v1.Config{}))
	s.allMine("../grant")
}

func TestWhatEachLoginTriesIsNoDenial(t *testing.T) {
	t.Parallel()
	image, _ := debianLayout(t)
	keyctl := map[string]int{"amd64": 250, "arm64": 219}[runtime.GOARCH]
	newScratch(t).expectOf("--multi-user --image "+image, fmt.Sprintf(`python3 -c 'import ctypes; c = ctypes.CDLL(None); print(c.socket(16, 3, 9), c.syscall(%d, 0, -3, 0))'`, keyctl),
		"output.stdout.text=-1 -1\n", "denied_total=0")
}

func TestNoFileCapabilitiesReachTheHost(t *testing.T) {
	t.Parallel()
	newScratch(t).expectOf("--multi-user --changes direct --image "+taskImage(t, v1.Config{}), "grep CapBnd /proc/self/status", "output.stdout.text=CapBnd:\t00000000000401fb\n")
}

func TestBoxHasManyUsersUntilRemoved(t *testing.T) {
	t.Parallel()
	s, image := newScratch(t), "--image "+taskImage(t, v1.Config{})
	defer s.shell("box rm work copy single || true")
	s.shell("box create work --multi-user " + image + "; box create single " + image)
	s.expectOf("--in work", `echo late:x:5:5::/srv:/bin/sh >>/etc/passwd`, "exit_code=0")
	s.expectOf("--in work --user db", `mkdir -m 700 ~/closed; echo $USER >~/closed/f; (sleep 60 &)`, "exit_code=0", "sandbox.image.user=70:70")
	s.expectOf("--in work --user late", `id -u; echo $HOME`, "output.stdout.text=5\n/srv\n")
	s.expectOf("--in work --user app --timeout 200ms", "sleep 60", "limit=timeout")
	s.expectOf("--in single --user db", "true", "exit_code=125", "message~only one user")
	s.shell("box snapshot work first; box fork work copy")
	s.expectOf("--in copy", `stat -c %U / /srv/db/closed /srv/db/closed/f; cat /srv/db/closed/f`, "output.stdout.text=root\ndb\ndb\ndb\n")
	s.shell("box rm work copy single; box gc --older-than 0")
	s.prints("^$", "sh", "-c", "find ~/.local/state/box/layers ~/.local/state/box/active ~/.cache/box/layers -mindepth 1")
}

// Without a cgroup, the kernel's rlimit counts each user apart.
func TestPidsHoldForAllOfAnImagesUsers(t *testing.T) {
	t.Parallel()
	s := newScratch(t)
	s.expectOf("--multi-user --pids 8 --image "+taskImage(t, v1.Config{}), `trap 'set -- /proc/[0-9]*; echo $(($# > 80)); exec sleep 1' EXIT
		i=0; while [ $((i += 1)) -le 100 ]; do setpriv --reuid $i sh -c 'sleep 30 &'; done`, "limit=pids", "output.stdout.text~^0?\\s*$")
}

func TestMissingSubordinateIDsAreNamed(t *testing.T) {
	t.Parallel()
	s := newScratch(t)
	const asStranger = `unshare --user --map-user 4242 --map-group 4242 env USER=stranger `
	s.prints(`usermod --add-subuids.* stranger(?s).*"status":"refused"`, "sh", "-c", asStranger+"box run --multi-user --image ./absent true")
	s.prints(`absent +users .*subuid.*\n +fix: .*usermod`, "sh", "-c", asStranger+"box doctor")
	s.prints(`ok +users`, "env", "HOME="+removableDir(t), binDir+"/box", "doctor")
}

func TestImagesRootIsNeverTheHosts(t *testing.T) {
	t.Parallel()
	s, image := newScratch(t), taskImage(t, v1.Config{})
	s.prints(`"exit_code":125`, "unshare", "--map-root-user", binDir+"/box", "run", "--multi-user", "--image", image, "true")
	if os.Geteuid() == 0 {
		// A ramfs has no ID-mapped mounts.
		s.prints("root needs ID-mapped mounts", "unshare", "--mount", "sh", "-ec", `mount -t ramfs none .; cd "$PWD"; box run --multi-user --changes direct --image $0 true`, image)
	}
}

func TestImageWithNoTmpGetsOneForAllItsUsers(t *testing.T) {
	t.Parallel()
	image := writeLayout(t, imageOf(t, v1.Config{}, shellTar(t)))
	newScratch(t).expectOf("--no-workspace --user 1000 --image "+image, ": >/tmp/file; stat -c %a /tmp", "output.stdout.text=1777\n")
}

package cmd_test

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

func TestCopyNeedsNoTools(t *testing.T) {
	t.Parallel()
	s := newScratch(t)
	defer s.shell("box rm work")
	s.shell("box create work --image " + writeLayout(t, imageOf(t, v1.Config{}, tarOf(t, "srv/ 755", "srv/old 644 old\n"))))
	s.prints("^old\nnew\n$", "sh", "-ec", "echo new >~/new; box cp ~/new work:/srv; box cp work:/ ~/root 2>/dev/null; cat ~/root/srv/*d ~/root/srv/new; ls ~/root/proc")
}

func TestCopysWorkerIsConfinedAndASignalLeavesNothing(t *testing.T) {
	t.Parallel()
	s := newScratch(t)
	defer s.shell("box rm work")
	s.shell("box create work; head -c 2M /dev/zero >~/file; tar -C ~ -cf ~/tar file")
	archive, err := os.Open(s.home + "/tar")
	must(t, err)
	defer archive.Close()
	copying := s.command("box", "cp", "-", "work:/tmp/new")
	stdin, err := copying.StdinPipe()
	must(t, errors.Join(err, copying.Start()))
	// The pipes hold less than this, so the worker has begun to read.
	_, err = io.CopyN(stdin, archive, 1<<20)
	must(t, err)
	assertEachThread(t, named(copying.Process.Pid, "box-worker"), append(filteredOnceMore(t), workersCapabilities...)...)
	must(t, copying.Process.Signal(syscall.SIGINT))
	_ = copying.Wait()
	if left, _ := filepath.Glob(s.home + "/.local/state/box/active/*/stage"); copying.ProcessState.ExitCode() != 125 || len(left) > 0 {
		t.Errorf("it ended with %v, and left %q", copying.ProcessState, left)
	}
	s.shell("box run -q --in work -- test ! -e /tmp/new")
}

func TestCopyBelongsToTheBoxsUserAndThenToTheCaller(t *testing.T) {
	t.Parallel()
	image := taskImage(t, v1.Config{User: "app", WorkingDir: "/srv"})
	for name, workspace := range map[string]string{"host": "", "image": "--image-workspace /testbed"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newScratch(t)
			defer s.shell("box rm work")
			s.shell("box create work --multi-user --image " + image + " " + workspace + `
				mkdir -p ~/tests/sub; echo x >~/tests/sub/file; ln -s sub ~/tests/link
				box cp ~/tests work:/; box cp ~/tests work:; box cp work:/srv ~/srv`)
			s.prints("^(1000:1000\n){6}$", "box", "run", "-q", "--in", "work", "sh", "-c", "stat -c %u:%g /tests /tests/* /tests/sub/file $0/tests $0/tests/sub/file",
				map[string]string{"host": s.project, "image": "/testbed"}[name])
			s.prints("^rows$", "cat", s.home+"/srv/db/data")
			s.allMine("~/srv")
		})
	}
}

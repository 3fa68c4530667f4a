package apply

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

// At whatever step the host edits a file, the edit stays, on one of the file's two versions.
func TestHostEditAtEveryStepIsKept(t *testing.T) {
	for _, storeIn := range []string{"", "/dev/shm"} {
		for _, edited := range []string{"edit", "new/deep/a"} {
			t.Run(fmt.Sprintf("store=%q %s", storeIn, edited), func(t *testing.T) {
				t.Parallel()
				outcomes := map[string]bool{}
				for step, reached := 0, true; reached; step += 3 {
					var outcome string
					outcome, reached = editAt(newFixture(t, storeIn), edited, step)
					outcomes[outcome] = true
				}
				if !outcomes["applied"] || !outcomes["refused"] || !outcomes["kept"] {
					t.Errorf("the steps gave only %v", outcomes)
				}
			})
		}
	}
}

// editAt also edits the file that moves last, so that the apply has to be taken back.
func editAt(f *fixture, edited string, step int) (outcome string, reached bool) {
	var written []string
	result, err := f.move(false, func() error {
		if step--; step != -1 {
			return nil
		}
		for _, name := range []string{edited, "to-folder"} {
			if file, err := os.OpenFile(f.host+"/"+name, os.O_WRONLY|os.O_APPEND, 0); err == nil {
				_, _ = file.WriteString("host\n")
				_, written = file.Close(), append(written, name)
			}
		}
		return nil
	})
	if err != nil {
		f.t.Fatal(err)
	}
	for _, name := range written {
		if text, _ := os.ReadFile(f.host + "/" + name); string(text) != "old "+name+"\nhost\n" && string(text) != "new "+name+"\nhost\n" {
			f.t.Fatalf("%s holds %q after %+v", name, text, result)
		}
	}
	switch moved := strings.Fields(shell(f.t, f.host, "grep -rl '^new' . | cut -c3- | sort")); {
	case result.Moved > 0:
		return "applied", step < 0
	case len(result.Kept) == 0 && len(moved) == 0:
		return "refused", true
	case len(result.Kept) != 1 || len(moved) != 1 || !strings.HasPrefix(moved[0], result.Kept[0]):
		f.t.Fatalf("%q moved, and box says %q", moved, result.Kept)
	}
	// The run knows what stayed, so the rest can follow and all can be taken back.
	for _, undo := range []bool{false, true} {
		if result, err := f.moveWith(Resolution{Force: true}, undo, func() error { return nil }); err != nil || result.Moved == 0 {
			f.t.Fatalf("undo=%v: %v, %+v", undo, err, result)
		}
	}
	if now := shell(f.t, f.host, "grep -rl '^new' . || true"); now != "" {
		f.t.Fatalf("the undo left %s", now)
	}
	return "kept", true
}

const gitState = "git fsck --no-dangling; git for-each-ref; git ls-files -s; git reflog --all; find .git -name '*.lock' -o -name '.box*'; cat f"

// A kill leaves git's locks only until the recovery, and the repository wholly before or after.
func TestKillAtEveryStepLeavesGitWhole(t *testing.T) {
	t.Parallel()
	f := &fixture{t: t, host: t.TempDir(), run: t.TempDir(), describe: gitState}
	const commit = "git add f; git -c user.name=T -c user.email=t@example.test commit -qm work; "
	shell(t, f.host, "git init -q --template=; echo old >f; "+commit+"git branch x; git branch y/z; git pack-refs --all")
	// A whole copy that deletes nothing but packed refs and logs serves as an upper layer.
	shell(t, f.run, "echo false >receipt.json; cp -a "+f.host+" new0; cd new0; echo new >f; "+commit+"git branch a/b; sed -i /heads.x$/d .git/packed-refs")
	f.hold()
	f.states = map[bool]string{false: shell(t, f.host, gitState)}
	f.mustMove(false)
	f.states[true] = shell(t, f.host, gitState)
	if !strings.Contains(f.states[true], "refs/heads/a/b") || strings.Contains(f.states[true], "\trefs/heads/x") {
		t.Fatalf("the fixture moves no refs:\n%s", f.states[true])
	}
	for _, undo := range []bool{true, false} {
		for step, killed := 0, true; killed; step++ {
			if applied := f.settled(); applied != undo {
				f.mustMove(applied)
			}
			killed = killAt(step, func(checkpoint func() error) { _, _ = f.move(undo, checkpoint) })
			if _, err := Recover(f.run); err != nil {
				t.Fatalf("step %d: %v", step, err)
			}
		}
	}
}

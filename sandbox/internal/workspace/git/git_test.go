package git

import (
	"bytes"
	"os"
	"os/exec"
	"strings"
	"testing"
)

func shell(t testing.TB, dir, line string) string {
	t.Helper()
	command := exec.Command("sh", "-ec", line)
	command.Dir, command.Env = dir, []string{"PATH=" + os.Getenv("PATH"), "EMAIL=test@example.test", "GIT_AUTHOR_NAME=t", "GIT_COMMITTER_NAME=t"}
	output, err := command.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", line, err, output)
	}
	return strings.TrimSpace(string(output))
}

func TestAgainstRealGit(t *testing.T) {
	for _, setUp := range []string{"git init -q", "git init -q --object-format=sha256", "git init -q; git config index.version 4"} {
		dir := t.TempDir()
		head := shell(t, dir, setUp+"; mkdir d; touch d/long-name d/longer z; git add .; git commit -qm a; git pack-refs --all; touch n; git add -N n; git rev-parse HEAD")
		if got := Open(dir).Commit(); got != head {
			t.Errorf("%s: commit %q, want %q", setUp, got, head)
		}
		read := func() *Index { return ParseIndex(readFile(dir+"/.git/index", MaxIndex)) }
		before := read()
		shell(t, dir, "touch -d @1 z; git status")
		if refreshed := read(); bytes.Equal(refreshed.Bytes(), before.Bytes()) || !bytes.Equal(refreshed.Digest(), before.Digest()) {
			t.Errorf("%s: a refresh must change the file and not the digest", setUp)
		}
		shell(t, dir, "echo x >z; git add z")
		index := read()
		if bytes.Equal(index.Digest(), before.Digest()) {
			t.Errorf("%s: staging must change the digest", setUp)
		}
		index.AssumeUnchanged(func(name string) bool { return name == "d/longer" })
		if err := os.WriteFile(dir+"/.git/index", index.Bytes(), 0o644); err != nil {
			t.Fatal(err)
		}
		if got := shell(t, dir, "git fsck --no-dangling; rm d/*; git ls-files -v | grep ^h; git diff --name-only -- d"); got != "h d/longer\nd/long-name" {
			t.Errorf("%s: git says %q", setUp, got)
		}
		for length := range len(index.Bytes()) {
			ParseIndex(index.Bytes()[:length]) // must not panic
		}
	}
}

func TestAGitFileCannotNameAStrangersRepository(t *testing.T) {
	dir := t.TempDir()
	shell(t, dir, `git init -q main; cd main; git commit -qm a --allow-empty; git worktree add -q ../linked; cd ..
		mkdir forged direct; cp linked/.git forged; echo "gitdir: $PWD/main/.git" >direct/.git`)
	if r := Open(dir + "/linked"); r == nil || r.Common != dir+"/main/.git" {
		t.Errorf("the worktree opens as %+v", r)
	}
	if Open(dir+"/forged") != nil || Open(dir+"/direct") != nil {
		t.Error("a .git file that nothing points back to was followed")
	}
}

func TestHarmlessConfig(t *testing.T) {
	const existing = "[core]\n\tbare = false\n[alias]\n\tst = status\n"
	for added, want := range map[string][2]bool{ // in a new repository, and in an existing one
		"[branch \"a/b\"]\n\tremote = origin\n\tmerge = refs/heads/a/b\n": {true, true},
		"[remote \"origin\"]\n\turl = /srv/x.git\n":                       {true, false},
		"[user]\n\tname = A B\n":                                          {true, false},
		"[core]\n\tfsmonitor = evil\n":                                    {},
		"[core]\n\thooksPath = x\n":                                       {},
		"[include]\n\tpath = ../x\n":                                      {},
		"[remote \"o\"]\n\turl = ext::sh -c evil\n":                       {},
		"[branch \"a\"]\n\tremote = --upload-pack=evil\n":                 {},
		"[branch \"a\"] [core] pager = evil\n":                            {},
		"[branch \"a\"]\n\tmerge = x\r[core]\n":                           {},
	} {
		got := [2]bool{HarmlessConfig(nil, []byte(added), ""), HarmlessConfig([]byte(existing), []byte(existing+added), "")}
		if got != want {
			t.Errorf("%q: got %v, want %v", added, got, want)
		}
	}
	if HarmlessConfig([]byte(existing), []byte(strings.Replace(existing, "[alias]", "[pager]", 1)), "") {
		t.Error("moving a setting to another section is not harmless")
	}
}

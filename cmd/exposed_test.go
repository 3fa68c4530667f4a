package cmd

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"box/policy"
)

func treeOf(t *testing.T, files map[string]string) string {
	top := t.TempDir()
	for name, text := range files {
		if err := errors.Join(os.MkdirAll(filepath.Dir(top+"/"+name), 0o755), os.WriteFile(top+"/"+name, []byte(text), 0o644)); err != nil {
			t.Fatal(err)
		}
	}
	return top
}

func TestExposedFiles(t *testing.T) {
	const key = "-----BEGIN PRIVATE KEY-----\ndummy\n"
	top := treeOf(t, map[string]string{
		".env": "A=1", ".env.local": "A=1", "a/prod.env": "A=1", "a/tls.pem": key, "a/id_ed25519": key, ".npmrc": "//r.test/:_authToken=dummy",
		".env.example": "A=", ".env.local.sample": "A=", "b/.env": "", "b/cert.pem": "-----BEGIN CERTIFICATE-----", "b/id_ed25519.pub": "ssh",
		"b/.npmrc": "//r.test/:_authToken=${TOKEN}\nsave-exact=true", "node_modules/x/.env": "A=1", "c/.env/bin/python": "x", "main.go": key,
	})
	outside := treeOf(t, map[string]string{"secret": "A=1"})
	if err := errors.Join(syscall.Mkfifo(top+"/b/fifo.pem", 0o644), os.Symlink(outside+"/secret", top+"/b/.env.outside")); err != nil {
		t.Fatal(err)
	}
	p := policy.Default()
	if got, want := strings.Join(exposedFiles(top, p), " "), ".env .env.local .npmrc a/id_ed25519 a/prod.env a/tls.pem"; got != want {
		t.Errorf("found %s, want %s", got, want)
	}
	t.Setenv("HOME", filepath.Dir(top))
	p.Filesystem.Hide = []string{"*.pem", top + "/.env", "~/" + filepath.Base(top) + "/a/id_*", "/tmp"}
	p.Secrets = map[string]policy.Secret{"A": {FromFile: top + "/a/prod.env"}}
	if got := strings.Join(exposedFiles(top, p), " "); got != ".env.local .npmrc" {
		t.Errorf("under a policy, found %s", got)
	}
}

func hugeTree(t *testing.T) string {
	files := map[string]string{".env": "A=1", strings.Repeat("d/", mostFolders) + ".env": "A=1"}
	for i := range 2 * mostNamesAFolder {
		files[fmt.Sprint("wide/", i)] = ""
	}
	return treeOf(t, files)
}

func TestSearchForSecretsIsBounded(t *testing.T) {
	top := hugeTree(t)
	if got := exposedFiles(top, policy.Default()); !slices.Equal(got, []string{".env"}) || len(upperFiles(top)) >= 2*mostNamesAFolder {
		t.Errorf("the search went too far: %q", got)
	}
}

func TestSecretsNamesStayText(t *testing.T) {
	files := map[string]string{"other/.env.example": "A=", "plain.txt": ""}
	for _, folder := range []string{"*", "[id]", "{a,b}", `back\slash`, "\"]\nread = [\"", "\x1b[2J", "\xff", "\u202e", "~", "{set}\n"} {
		files[folder+"/.env"] = "A=1"
	}
	top := treeOf(t, files)
	exposed := exposedFiles(top, policy.Default())
	for _, hides := range []bool{true, false} {
		text := starterFor(os.DirFS(top), hideLine(exposed, hides))
		p, err := policy.Load(treeOf(t, map[string]string{"starter": text}) + "/starter")
		if err != nil {
			t.Fatalf("the starter is invalid: %v", err)
		}
		if left := exposedFiles(top, p); len(exposed) != 10 || len(p.Asks()) > 0 || p.Filesystem.Hides("other/.env") || hides != (len(left) == 0) {
			t.Errorf("of %q, this leaves %q:\n%s", exposed, left, text)
		}
	}
}

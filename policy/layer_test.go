package policy

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func writeFile(t *testing.T, file, text string) string {
	t.Helper()
	if err := errors.Join(os.MkdirAll(filepath.Dir(file), 0o755), os.WriteFile(file, []byte(text), 0o644)); err != nil {
		t.Fatal(err)
	}
	return file
}

func mustLoadUser(t *testing.T, text string) *Policy {
	t.Helper()
	t.Setenv("XDG_CONFIG_HOME", t.TempDir())
	writeFile(t, UserFile(), text)
	p, err := LoadUser()
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func TestWhatNeedsTrustOverTheUsersPolicy(t *testing.T) {
	const getOnly, anyRequest = `network.http = [{host = "a.test", methods = ["GET"]}]`, `network.http = [{host = "a.test"}]`
	for _, c := range []struct{ users, project, asks string }{
		{`limits.memory = "1GB"`, `limits.memory = "2GB"`, "limits.memory"},
		{`limits.cpus = 2`, `limits.cpus = "none"`, "limits.cpus"},
		{`limits.memory = "16GB"`, `limits.memory = "8GB"`, "limits.memory"},
		{`isolation = "gvisor"`, `isolation = "namespaces"`, "isolation"},
		{`limits.strict = true`, `limits.strict = false`, "limits.strict"},
		{`audit = true`, `audit = false`, "audit"},
		{`image = "debian:12"`, `image = ""`, "image"},
		{`filesystem.changes = "discard"`, `filesystem.changes = "hold"`, "filesystem.changes"},
		{`filesystem.check = "scan"`, `filesystem.check = []`, "filesystem.check"},
		{`filesystem.check = "scan"`, `filesystem.check = "true"`, "filesystem.check"},
		{`filesystem.check = "scan"`, `env.set.PATH = "bin"`, "env.set"},
		{`env.set.A = "1"`, `env.set.A = "2"`, "env.set"},
		{getOnly, anyRequest, "network.http"},
		{`network.allow = ["@npm"]`, `network.allow = ["@go"]`, "network.allow"},

		{`limits.memory = "1GB"`, `limits.memory = "1GB"`, ""},
		{`limits.memory = "16GB"`, `limits.memory = "4GB"`, ""},
		{`limits.memory = "16GB"`, ``, ""},
		{`isolation = "namespaces"`, `isolation = "gvisor"`, ""},
		{`audit = true`, `audit = true`, ""},
		{`filesystem.changes = "apply"`, `filesystem.changes = "hold"`, ""},
		{`network.ask = true`, `network.ask = false`, ""},
		{`network.allow = ["@npm"]`, `network.allow = []`, ""},
		{`network.allow = ["a.test"]`, getOnly, ""},
		{`filesystem.hide = [".env"]`, `filesystem.hide = ["*.pem"]`, ""},
		{`env.set.A = "1"`, `env.set.B = "2"`, ""},
	} {
		store, users := TrustStore{Dir: t.TempDir()}, mustLoadUser(t, c.users)
		before := users.Settings()
		p, err := LoadOver(users, writeFile(t, t.TempDir()+"/"+FileName, c.project))
		if err != nil {
			t.Fatal(err)
		}
		var asks []string
		for _, ask := range p.Asks() {
			asks = append(asks, ask.Key)
		}
		if got := strings.Join(asks, " "); got != c.asks || (store.Check(p) != nil) != (c.asks != "") {
			t.Errorf("%s over %s asks for %q, want %q", c.project, c.users, got, c.asks)
		}
		if err := errors.Join(store.Trust(p), store.Check(p)); err != nil {
			t.Errorf("%s over %s: %v", c.project, c.users, err)
		}
		if !slices.EqualFunc(before, users.Settings(), func(a, b Setting) bool { return a.String() == b.String() }) {
			t.Errorf("%s changed its base", c.project)
		}
	}
}

func TestTrustOutlastsANewUsersPolicy(t *testing.T) {
	store, file := TrustStore{Dir: t.TempDir()}, writeFile(t, t.TempDir()+"/"+FileName, `filesystem.read = ["/data"]`)
	alone, err := Load(file)
	if err != nil {
		t.Fatal(err)
	}
	p, err := LoadOver(mustLoadUser(t, `filesystem.read = ["/mine"]`), file)
	if err != nil {
		t.Fatal(err)
	}
	if err := errors.Join(store.Trust(alone), store.Check(p)); err != nil {
		t.Error(err)
	}
	if got := p.Filesystem.Read; !slices.Equal(got, []string{"/mine", "/data"}) || p.Asks()[0].String() != `filesystem.read = ["/data"]` {
		t.Errorf("it reads %q, and asks for %v", got, p.Asks())
	}
}

func TestUsersCheckerIsNotTheProjects(t *testing.T) {
	if got := mustLoadUser(t, `filesystem.check = "./scan ./"`).Filesystem.Check; !slices.Equal(got, []string{filepath.Dir(UserFile()) + "/scan", "./"}) {
		t.Errorf("the check is %q", got)
	}
}

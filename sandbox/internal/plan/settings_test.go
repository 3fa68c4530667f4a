package plan

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"box/policy"
)

// settingsCases have each file of a well-stocked home, and its copy up to the closing note.
var settingsCases = []struct{ file, text, want string }{
	{".npmrc", "; dummy\n@corp:registry = https://u:dummy@r.test/npm/ # dummy\n//r.test/:_authToken=dummy\nignore-scripts\nomit[]=dev\ndummy\n[x]\nregistry=dummy\n",
		"@corp:registry = https://r.test/npm/\nignore-scripts\nomit[]=dev\n"},
	{".config/pnpm/rc", "node-linker=hoisted\r\n_auth=dummy\r\n", "node-linker=hoisted\n"},
	{".yarnrc", "registry \"https://dummy@r.test\"\n\"@corp:registry\" \"https://r.test\"\n_authToken dummy\n", "registry \"https://r.test\"\n\"@corp:registry\" \"https://r.test\"\n"},
	{".yarnrc.yml", "npmAuthToken: >\n  nodeLinker: dummy\nnpmScopes:\n  corp:\n    npmAuthToken: dummy\n    npmRegistryServer: \"https://r.test\"\n  other: {npmAuthToken: dummy}\nenableScripts: false # dummy\n",
		"npmScopes: \n  corp: \n    npmRegistryServer: \"https://r.test\"\nenableScripts: false\n"},
	{".bunfig.toml", "[install.scopes]\na = 'https://u:dummy@r.test'\nb = {url = 'https://r.test', token = 'dummy'}\n",
		"[install]\n  [install.scopes]\n    a = \"https://r.test\"\n    [install.scopes.b]\n      url = \"https://r.test\"\n"},
	{".config/pip/pip.conf", "[global]\nindex_url: https://u:dummy@r.test/simple\nproxy = http://dummy\n  index-url = dummy\nextra-index-url =\n  https://dummy@a.test\n  https://b.test?key=dummy\n",
		"[global]\nindex_url = https://r.test/simple\nextra-index-url = \n\thttps://a.test\n\thttps://b.test\n"},
	{".config/uv/uv.toml", "offline = true\npublish-token = 'dummy'\n[[index]]\nurl = 'https://u:dummy@r.test'\n", "offline = true\n\n[[index]]\n  url = \"https://r.test\"\n"},
	{".config/pypoetry/config.toml", "virtualenvs.in-project = true\npypi-token.pypi = 'dummy'\n", "[virtualenvs]\n  in-project = true\n"},
	{".condarc", "channels:\n- https://c.test/t/dummy/corp\n- defaults\nproxy_servers:\n  http: dummy\n", "channels: \n- https://c.test/t/" + masked + "/corp\n- defaults\n"},
	{".cargo/config.toml", "[build]\nrustflags = ['-C', 'debuginfo=0']\n[env]\nKEY = 'dummy'\n[registries.corp]\nindex = 'sparse+https://r.test/'\ntoken = 'dummy'\n",
		"[build]\n  rustflags = [\"-C\", \"debuginfo=0\"]\n\n[registries]\n  [registries.corp]\n    index = \"sparse+https://r.test/\"\n"},
	{".config/go/env", "GOPROXY=https://u:dummy@a.test/,u:dummy@b.test|direct\nGOAUTH=dummy\nGOFLAGS=-mod=mod\n", "GOPROXY=https://a.test/,b.test|direct\nGOFLAGS=-mod=mod\n"},
	{".m2/settings.xml", `<?xml version="1.0"?><settings xmlns="x"><!-- <offline>dummy</offline> --><servers><server><password>dummy</password></server></servers>
		<mirrors><mirror><url><![CDATA[https://u:dummy@r.test/m]]></url><name>https://u:dummy&#64;r.test</name></mirror></mirrors>
		<profiles><profile><id>a</id><properties><sonar.login>dummy</sonar.login></properties></profile></profiles></settings>`,
		"<settings>\n<mirrors>\n<mirror>\n<url>https://r.test/m</url>\n</mirror>\n</mirrors>\n<profiles>\n<profile>\n<id>a</id>\n</profile>\n</profiles>\n</settings>\n"},
	{".gradle/gradle.properties", "org.gradle.jvmargs=-Xmx2g -Dx=dummy\nsigning.key=a\\\norg.gradle.console=dummy\n", "org.gradle.jvmargs=-Xmx2g\n"},
	{".nuget/NuGet/NuGet.Config", "\ufeff" + `<configuration><packageSources><clear/><add key="corp" value='https://u:dummy@r.test/i.json' password="dummy"/></packageSources>
		<packageSourceCredentials><corp><add key="ClearTextPassword" value="dummy"/></corp></packageSourceCredentials><config><add key="http_proxy.password" value="dummy"/></config></configuration>`,
		"<configuration>\n<packageSources>\n<clear></clear>\n<add key=\"corp\" value=\"https://r.test/i.json\"></add>\n</packageSources>\n</configuration>\n"},
	{".bundle/config", "---\nBUNDLE_JOBS: \"4\"\nBUNDLE_GEMS__TEST: \"u:dummy\"\nBUNDLE_MIRROR__HTTPS://RUBYGEMS__ORG/: \"https://dummy@r.test\"\n",
		"BUNDLE_JOBS: \"4\"\nBUNDLE_MIRROR__HTTPS://RUBYGEMS__ORG/: \"https://r.test\"\n"},
	{".gemrc", ":sources:\n- https://dummy@r.test/\ngem: --no-document\n:rubygems_api_key: dummy\n", ":sources: \n- https://r.test/\ngem: --no-document\n"},
	{".gitconfig", "[pull]\nrebase\n[url \"https://dummy@r.test/\"]\ninsteadOf = corp:\n[http \"https://dummy@r.test\"]\nextraHeader = dummy\n",
		"[pull]\n\trebase = \"true\"\n[url \"https://r.test/\"]\n\tinsteadof = \"corp:\"\n"},
}

// planHome plans a jail for a home that has some files.
func planHome(t *testing.T, p *policy.Policy, files map[string]string, env ...string) (pl *Plan, home string) {
	t.Helper()
	top := makeTree(t, "")
	for file, text := range files {
		if file = top + "/home/" + file; errors.Join(os.MkdirAll(filepath.Dir(file), 0o700), os.WriteFile(file, []byte(text), 0o600)) != nil {
			t.Fatal("cannot write " + file)
		}
	}
	env = strings.Fields(strings.ReplaceAll("HOME=~ GIT_CONFIG_NOSYSTEM=1 "+strings.Join(env, " "), "~", top+"/home"))
	pl, err := New(p, Caller{User: "test", Env: env, Dir: top + "/project", Workspace: top + "/project"}, "true")
	if err != nil {
		t.Fatal(err)
	}
	return pl, pl.Home
}

func TestSettingsGoInAndCredentialsDoNot(t *testing.T) {
	for _, c := range settingsCases {
		pl, home := planHome(t, policy.Default(), map[string]string{c.file: c.text})
		got := pl.cover(home + "/" + c.file).Text
		note, found := strings.CutPrefix(got, c.want)
		if !found || strings.Count(note, "\n") != 1 || !strings.Contains(note, "box left out") || strings.Contains(got, "dummy") || len(pl.Warnings) > 0 {
			t.Errorf("%s becomes %q, with the warnings %q", c.file, got, pl.Warnings)
		}
	}
}

func TestLoginsLeaveURLs(t *testing.T) {
	for text, want := range map[string]string{
		"https://u:p@ss@r.test:8443/x":                "https://r.test:8443/x",
		"https://u:pa/ss@r.test/x":                    "https://r.test/x",
		"https://u:pa,s#s?@r.test/x":                  "https://r.test/x",
		"https://a.test,https://u:p@b.test,direct":    "https://a.test,https://b.test,direct",
		"https://a.test/https://u:p@b.test/x":         "https://a.test/https://b.test/x",
		"ssh://git:p@r.test/x":                        "ssh://git@r.test/x",
		"https://r.test/x#token=p":                    "https://r.test/x",
		"https://r.test/a1b2c3d4e5f6a7b8c9d0e1/x":     "https://r.test/" + masked + "/x",
		"https://npm.fury.io/p/corp/":                 "https://npm.fury.io/" + masked + "/corp/",
		"https://dl.cloudsmith.io/p/corp/x":           "https://dl.cloudsmith.io/" + masked + "/corp/x",
		"https://npm.fury.io/corp/":                   "",
		"https://r.test:8443/_packaging/feed@Local/x": "",
		"http://[::1]:4873/@corp/":                    "",
		"git@r.test:corp/":                            "",
		"@corp:registry":                              "",
		"diff HEAD:@{u}":                              "",
	} {
		if got := withoutLogins(text); want == "" && got != text || want != "" && got != want {
			t.Errorf("%s becomes %s", text, got)
		}
	}
}

func TestSettingsAreFoundWhereVariablesMoveThem(t *testing.T) {
	files := map[string]string{"xdg/go/env": "GOPRIVATE=a.test\n", "rc": "fund=false\n", ".npmrc": "fund=true\n", "c/config.toml": "build.jobs = 1\n"}
	pl, home := planHome(t, policy.Default(), files, "XDG_CONFIG_HOME=~/xdg NPM_CONFIG_USERCONFIG=~/rc CARGO_HOME=~/c")
	for file, want := range map[string]string{".config/go/env": "a.test", ".npmrc": "fund=false", "c/config.toml": "jobs = 1"} {
		if got := pl.cover(home + "/" + file).Text; !strings.Contains(got, want) {
			t.Errorf("%s is %q", file, got)
		}
	}
}

func TestAReferenceGoesInOnlyWithItsVariable(t *testing.T) {
	p := policy.Default()
	p.Env.Pass = []string{"GIVEN"}
	pl, home := planHome(t, p, map[string]string{".npmrc": "//a.test/:_authToken=${GIVEN}\n//b.test/:_authToken=${OTHER}\n"}, "GIVEN=x OTHER=x")
	if got := pl.cover(home + "/.npmrc").Text; !strings.HasPrefix(got, "//a.test/:_authToken=${GIVEN}\n# ") {
		t.Errorf("got %q", got)
	}
}

func TestWhatIsLostUnnoticedIsAWarning(t *testing.T) {
	files := map[string]string{".config/go/env": "GOFLAGS=-ldflags=-X=main.token=dummy\n", ".cargo/config.toml": "token = dummy\n"}
	pl, _ := planHome(t, policy.Default(), files, "RUSTFLAGS=--cfg=secret=dummy")
	for _, want := range []string{"GOFLAGS in ", "cannot parse ", "-e RUSTFLAGS"} {
		if !slices.ContainsFunc(pl.Warnings, func(w string) bool { return strings.Contains(w, want) && !strings.Contains(w, "dummy") }) {
			t.Errorf("no %q in %q", want, pl.Warnings)
		}
	}
}

func TestSSHGetsNoCopyOfAPrivateFile(t *testing.T) {
	pl := &planner{policy: policy.Default(), Plan: Plan{Workspace: "/none", Mounts: []Mount{{Kind: ReadOnly, Path: "/"}}}}
	private := t.TempDir() + "/private.conf"
	if err := os.WriteFile(private, []byte("SetEnv A=dummy\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	copies := 0
	if got := pl.includeCopies("Host a\n  include = "+private+" /etc/passwd\n", &copies); got != "Host a\nInclude /dev/box/ssh/1\n" {
		t.Errorf("the settings become %q", got)
	}
}

func TestAHiddenFileHasNoCopy(t *testing.T) {
	p := policy.Default()
	p.Filesystem.Hide = []string{"~/work.inc"}
	pl, _ := planHome(t, p, map[string]string{".gitconfig": "[include]\npath = work.inc\n", "work.inc": "[user]\nname = dummy\n"})
	if slices.ContainsFunc(pl.Mounts, func(m Mount) bool { return strings.Contains(m.Text, "dummy") }) {
		t.Error("the hidden file has a copy")
	}
}

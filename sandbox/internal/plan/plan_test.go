package plan

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"box/policy"
)

// makeTree makes "dir/", "file", "program*" and "link -> target" below a new folder.
func makeTree(t *testing.T, entries string) string {
	t.Helper()
	top := t.TempDir()
	for line := range strings.Lines("project/\nhome/\n" + entries) {
		name, target, isLink := strings.Cut(strings.TrimSpace(line), " -> ")
		path := top + "/" + strings.TrimSuffix(name, "*")
		err := os.MkdirAll(filepath.Dir(path), 0o755)
		switch {
		case isLink:
			err = os.Symlink(strings.Replace(target, "$TOP", top, 1), path)
		case strings.HasSuffix(name, "*"):
			err = os.WriteFile(path, nil, 0o755)
		case !strings.HasSuffix(path, "/"):
			err = os.WriteFile(path, nil, 0o644)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	return top
}

func TestToolchainsAreShownAndWhatLiesBesideThemIsNot(t *testing.T) {
	for name, c := range map[string]struct{ tree, env, shown, hidden string }{
		"pyenv": {
			"home/.pyenv/shims/python*\nhome/.pyenv/versions/3/bin/python*\nhome/.pypirc", "PATH=$TOP/home/.pyenv/shims",
			"home/.pyenv/versions/3/bin/python", "home/.pypirc",
		},
		"nvm": {
			"home/.nvm/versions/node/v1/bin/node*\nhome/.nvm/versions/node/v1/lib/x\nhome/.nvm/versions/node/v1/etc/npmrc\nhome/.npm/_cacache/x\nhome/.npm/_logs/x",
			"PATH=$TOP/home/.nvm/versions/node/v1/bin",
			"home/.nvm/versions/node/v1/lib/x home/.npm/_cacache/x", "home/.nvm/versions/node/v1/etc/npmrc home/.npm/_logs/x",
		},
		"rustup, moved": {
			"c/bin/cargo*\nc/registry/x\nc/credentials.toml\nc/config.toml\nhome/.rustup/toolchains/x", "PATH=$TOP/c/bin CARGO_HOME=$TOP/c",
			"c/registry/x home/.rustup/toolchains/x", "c/credentials.toml c/config.toml",
		},
		"go, with XDG_CACHE_HOME": {
			"home/sdk/go/bin/go*\nhome/sdk/go/pkg/tool/x\nhome/sdk/go/src/x\nhome/go/pkg/mod/x\nhome/go/src/other/x\nxdg/go-build/x\nxdg/other",
			"PATH=$TOP/home/sdk/go/bin XDG_CACHE_HOME=$TOP/xdg",
			"home/sdk/go/src/x home/go/pkg/mod/x xdg/go-build/x", "home/go/src/other/x xdg/other",
		},
		"conda": {
			"home/conda/condabin/conda*\nhome/conda/conda-meta/\nhome/conda/ssl/x\nhome/conda/.condarc", "PATH=$TOP/home/conda/condabin",
			"home/conda/ssl/x", "home/conda/.condarc",
		},
		"a project's virtualenv on a Python that is not on PATH": {
			"home/py/bin/python3*\nhome/py/lib/python3.12/os.py\nhome/py/key\nproject/.venv/bin/python -> $TOP/home/py/bin/python3", "PATH=/usr/bin",
			"home/py/lib/python3.12/os.py", "home/py/key",
		},
		"a linked npm program": {
			"home/bin/tsc -> ../n/node_modules/ts/bin/tsc\nhome/n/node_modules/ts/bin/tsc*\nhome/n/node_modules/dep/x\nhome/n/.npmrc\nhome/lib/x", "PATH=$TOP/home/bin",
			"home/n/node_modules/dep/x", "home/n/.npmrc home/lib/x",
		},
		"a cache without its tool": {"home/bin/x*\nhome/.cargo/registry/x", "PATH=$TOP/home/bin", "home/bin/x", "home/.cargo/registry/x"},
		"variables that name home": {
			"home/bin/python*\nhome/.ssh/key", "PATH=$TOP/home/bin:$TOP/home:$TOP:. PYENV_ROOT=$TOP/home PIP_CACHE_DIR=$TOP/home/.ssh",
			"home/bin/python", "home/.ssh/key",
		},
	} {
		t.Run(name, func(t *testing.T) {
			top := makeTree(t, c.tree)
			env := strings.Fields(strings.ReplaceAll("HOME=$TOP/home "+c.env, "$TOP", top))
			p := policy.Default()
			// A policy's variables need no trust, so they must not steer the plan.
			p.Env.Set = map[string]string{"PATH": top + "/home/.ssh", "CARGO_HOME": top + "/home/.cargo"}
			pl, err := New(p, Caller{User: "test", Env: env, Dir: top + "/project", Workspace: top + "/project"}, "true")
			if err != nil {
				t.Fatal(err)
			}
			for _, path := range strings.Fields(c.shown + " " + c.hidden) {
				if got := pl.Shows(top + "/" + path); got != slices.Contains(strings.Fields(c.shown), path) {
					t.Errorf("shows %s = %v", path, got)
				}
			}
			for _, m := range pl.Mounts {
				if m.Kind == Writable {
					t.Errorf("%s is writable with no grant", m.Path)
				}
			}
		})
	}
}

func TestResolveAgreesWithTheKernel(t *testing.T) {
	top := makeTree(t, "a/b/file\nl -> a/b\nabs -> $TOP/l\nup -> l/..\nloop -> loop")
	for _, path := range []string{"l/file", "abs/file", "up/b", "abs/../b", "loop", "l/missing"} {
		want, wantErr := filepath.EvalSymlinks(top + "/" + path)
		if got, _, err := resolve(top + "/" + path); (err != nil) != (wantErr != nil) || err == nil && got != want {
			t.Errorf("%s: got %s, %v; want %s, %v", path, got, err, want, wantErr)
		}
	}
}

func TestOnlyLinksThatStayInTheSystemAreSkipped(t *testing.T) {
	top := makeTree(t, `usr/bin/real*
		usr/lib/real*
		opt/real*
		usr/linked -> ../opt
		opt/back -> ../usr/bin/real
		usr/bin/beside -> real
		usr/bin/below -> ../lib/real
		usr/bin/twice -> $TOP/usr/bin/below
		usr/bin/out -> ../../opt/real
		usr/bin/later -> out
		usr/bin/through -> ../linked/real
		usr/bin/round -> $TOP/opt/back`)
	defer func(was []string) { systemPaths = was }(systemPaths)
	systemPaths = []string{top + "/usr"}
	isPlain := map[string]bool{}
	for name, want := range map[string]bool{"beside": true, "below": true, "twice": true, "out": false, "later": false, "through": false, "round": false} {
		if got := staysInSystem(top+"/usr/bin/"+name, isPlain); got != want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

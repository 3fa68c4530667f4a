package cmd

import (
	_ "embed" // for the template
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"box/policy"
)

//go:embed init.toml
var starterPolicy string

// projectKinds has the starter policy's lines for each kind of project. Any of the marker files identifies the kind.
var projectKinds = []struct{ name, markers, registry, pass, set string }{
	{"Python", "pyproject.toml requirements.txt setup.py", `"@pypi"`, `"PYTHONPATH"`, "# Keep __pycache__ out of the changes.\nPYTHONDONTWRITEBYTECODE = \"1\"\n"},
	{"Node", "package.json", `"@npm"`, `"NODE_ENV"`, "# Keep npm's look for a newer npm out of the denials.\nnpm_config_update_notifier = \"false\"\n"},
	{"Go", "go.mod", `"@go"`, `"GOFLAGS"`, ""},
	{"Rust", "Cargo.toml", `"@crates"`, `"RUST_BACKTRACE"`, ""},
}

func newInit() *cobra.Command {
	return &cobra.Command{
		Use:   "init",
		Short: "Write a commented sandbox.toml that suits this project",
		Long: `Write a sandbox.toml in the current folder, and trust it. The folder becomes the
workspace for commands that are run in it or below it.`,
		Example: "  box init\n  box policy show",
		Args:    atMost(0),
		RunE: func(*cobra.Command, []string) error {
			if err := writeStarter(); err != nil {
				return err
			}
			p, err := policy.Load(policy.FileName)
			if err == nil {
				err = trust(p)
			}
			if err != nil {
				return err
			}
			return printLines("wrote and trusted " + policy.FileName)
		},
	}
}

func writeStarter() error {
	file, err := os.OpenFile(policy.FileName, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s already exists; edit it, or remove it to start again", policy.FileName)
	}
	if err != nil {
		return err
	}
	_, err = file.WriteString(starterFor(os.DirFS(".")))
	return errors.Join(err, file.Close())
}

func starterFor(project fs.FS) string {
	allow, pass, set := []string{`"example.com"`}, []string{`"CI"`}, "# NAME = \"value\"\n"
	for _, kind := range projectKinds {
		if !slices.ContainsFunc(strings.Fields(kind.markers), func(marker string) bool { _, err := fs.Stat(project, marker); return err == nil }) {
			continue
		}
		allow, pass = append(allow, kind.registry), append(pass, kind.pass)
		if kind.set != "" {
			set += "\n# For " + kind.name + ".\n" + kind.set
		}
	}
	return strings.NewReplacer("{allow}", strings.Join(allow, ", "), "{pass}", strings.Join(pass, ", "), "{set}\n", set).Replace(starterPolicy)
}

package cmd

import (
	_ "embed" // for the template
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"box/policy"
	"box/receipt"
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
workspace for commands that are run in it or below it. If it has files that look
like secrets, such as .env, box offers to hide them.`,
		Example: "  box init\n  box policy show",
		Args:    atMost(0),
		RunE:    func(*cobra.Command, []string) error { return initProject() },
	}
}

var errPolicyExists = errors.New(policy.FileName + " already exists; edit it, or remove it to start again")

func initProject() error {
	if _, err := os.Lstat(policy.FileName); err == nil {
		return errPolicyExists
	}
	users, err := loadOverUsers("")
	if err != nil {
		return err
	}
	exposed := exposedFiles(".", users.policy)
	readable := "commands can read " + receipt.Some(exposed) + ", which may hold secrets"
	hides := len(exposed) > 0 && confirm(readable+"; hide "+receipt.Count(len(exposed), "file")+"?")
	if err := writeStarter(starterFor(os.DirFS("."), hideLine(exposed, hides))); err != nil {
		return err
	}
	p, err := policy.Load(policy.FileName)
	if err == nil {
		err = trust(p)
	}
	if err != nil {
		return err
	}
	if len(exposed) > 0 && !hides {
		say(readable + "; to prevent that, remove the # before hide in " + policy.FileName)
	}
	return printLines("wrote and trusted " + policy.FileName)
}

// hideLine returns the starter's line for filesystem.hide, which is a comment unless the user said yes.
func hideLine(exposed []string, hides bool) string {
	if len(exposed) == 0 {
		return `# hide = [".env", "*.pem"]`
	}
	line := policy.Setting{Key: "hide", Value: hideRules(exposed)}.String()
	if !hides {
		return "# " + line
	}
	return line
}

func writeStarter(text string) error {
	file, err := os.OpenFile(policy.FileName, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if errors.Is(err, fs.ErrExist) {
		return errPolicyExists
	}
	if err != nil {
		return err
	}
	_, err = file.WriteString(text)
	return errors.Join(err, file.Close())
}

func starterFor(project fs.FS, hide string) string {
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
	return strings.NewReplacer("{hide}", hide, "{allow}", strings.Join(allow, ", "), "{pass}", strings.Join(pass, ", "), "{set}\n", set).Replace(starterPolicy)
}

package git

import (
	"os/exec"
	"strings"
	"testing"
)

// Git itself must read the same from a file as from its settings written anew.
func FuzzParseAgreesWithGit(f *testing.F) {
	f.Add("\ufeff[Core] a=b ; c\r\n[x.Y]\nk = \" q \" \\\n r\\\\t \\t # z\n")
	f.Add("[a \"B\\\"c\\d\"]\n\tlg = log --format=\\\"%h\\\\n\\\" \"#;\"\n\tempty =\n\tflag\n")
	f.Add("[a]\nb = c\\")
	f.Add("[.Y]\nk = v\n[core]\nhooksPath = later\n")
	f.Add("[a\r\"b\"]\nk = v\n[core]\nhooksPath = later\n")
	list := func(config string) (string, error) {
		git := exec.Command("git", "config", "--no-includes", "--file", "-", "--list", "-z")
		git.Dir, git.Env, git.Stdin = "/", []string{"GIT_CONFIG_NOSYSTEM=1"}, strings.NewReader(config)
		output, err := git.Output()
		var all []string
		for setting := range strings.SplitSeq(strings.TrimSuffix(string(output), "\x00"), "\x00") {
			if setting != "" && !strings.Contains(setting, "\n") {
				setting += "\ntrue"
			}
			// Versions of git differ on whether a tab inside a value becomes a space.
			all = append(all, strings.NewReplacer("\t", " ", "\r", " ").Replace(setting))
		}
		return strings.Join(all, "\x00"), err
	}
	f.Fuzz(func(t *testing.T, config string) {
		config = strings.Replace(config, "[", "[first]\n[", 1)
		want, err := list(config)
		settings, ok := Parse(config)
		if err != nil || strings.ContainsRune(config, 0) || strings.Contains(config, `""]`) || strings.Contains(config, ".]") || !strings.HasPrefix(strings.TrimPrefix(config, "\ufeff"), "[") {
			return
		}
		var written string
		for _, s := range settings {
			written += s.Header() + s.Line()
		}
		if got, err := list(written); !ok || err != nil || got != want {
			t.Errorf("got %q, %v, %v; want %q", got, ok, err, want)
		}
	})
}

package plan

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/go-git/gcfg/v2"
)

func FuzzCallersGitConfig(f *testing.F) {
	f.Add("[user]\n\tname = \"A \\\"B\\\"\\n[core]\\npager = x\"\n[credential]\n\thelper = dummy\n")
	f.Add("[User \"x\"]\nEmail\n[pull]\nff=only ; note\n")
	file := f.TempDir() + "/config"
	f.Fuzz(func(t *testing.T, text string) {
		if strings.Contains(strings.ToLower(text), "include") {
			return // it could name any of the tester's files
		}
		if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		config := &gitConfig{}
		config.read(file, 0)
		err := gcfg.ReadWithCallback(strings.NewReader(config.text.String()), func(section, _, key, _ string, _ bool) error {
			if key != "" && !slices.Contains(harmlessGitKeys, strings.ToLower(section+"."+key)) {
				t.Errorf("%s.%s reaches the jail", section, key)
			}
			return nil
		})
		if err != nil {
			t.Errorf("%q cannot be read: %v", &config.text, err)
		}
	})
}

package agent

import (
	"testing"

	"box/policy"
)

func TestEachAgentsSettingsAreProtected(t *testing.T) {
	for _, a := range agents {
		if file := a.folder + "/" + a.projectFile; !policy.Default().Filesystem.Protects(file) {
			t.Errorf("a command could plant a hook for %s in %s", a.Name, file)
		}
	}
}

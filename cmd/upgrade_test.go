package cmd_test

import (
	"os"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
)

// TestUpgrade runs scripts in which box is the first release, until `exec sh -c $UPGRADE`
// renames this build over it, as a package manager would.
func TestUpgrade(t *testing.T) {
	if !isFull() {
		return
	}
	released := tools + "/released"
	if _, err := os.Stat(released); err != nil {
		t.Fatal("`make .tools/released` builds the first release, and BOX_TEST_TOOLS names its folder: ", err)
	}
	runScriptsWith(t, "upgrade", nil, func(env *testscript.Env) {
		env.Setenv("RELEASED", released)
		env.Setenv("UPGRADE", `! cmp -s "$BOX" "$WORK/bin/box" && cp "$BOX" "$WORK/bin/new" && mv "$WORK/bin/new" "$WORK/bin/box"`)
	})
}
